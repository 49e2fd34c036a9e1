/* Calling built-ins; the global functions; and the methods of all but strings. */
#include "text/template/builtin.h"

#include "text/unicode.h"

#include <locale.h>
#include <string.h>
#include <time.h>

const wf_builtin *wf_builtin_find(const wf_builtin *table, wf_bytes name) {
    for (; table->name && name.length > 0; table++)
        if (table->name[0] == name.data[0] && wf_bytes_are(name, table->name))
            return table;
    return NULL;
}

static void bind_arguments(wf_call *call, const wf_builtin *row) {
    const wf_arguments *given = call->arguments;
    size_t bound = 0;
    for (size_t i = 0; i < WF_MOST_PARAMETERS && row->parameters[i]; i++) {
        const wf_value *value = i < given->positional.count
                                    ? &given->positional.items[i]
                                    : wf_map_find(call->work, &given->keywords,
                                                  wf_string(wf_bytes_of(row->parameters[i])));
        if (value)
            call->at[i] = *value;
        bound += value != NULL;
    }
    if (bound < given->positional.count + given->keywords.count)
        wf_work_unsupported(call->work, "set of arguments given to", wf_bytes_of(row->name));
}

wf_value wf_builtin_call(wf_work *work, const wf_builtin *row, wf_value self,
                         const wf_arguments *arguments) {
    wf_call call = {work, self, .arguments = arguments, .variant = row->variant};
    if (!row->parameters[0] || row->parameters[0][0] != '*')
        bind_arguments(&call, row);
    if (!wf_work_spend(work, self.kind == WF_STRING ? self.text.length / 16 : 1))
        return wf_undefined(wf_bytes_of(row->name));
    return row->run(&call);
}

wf_value wf_filter_apply(wf_work *work, wf_bytes name, wf_value self,
                         const wf_arguments *arguments) {
    const wf_builtin *row = wf_builtin_find(wf_filters, name);
    if (!row && !(row = wf_builtin_find(wf_list_filters, name)))
        return wf_work_unsupported(work, "filter", name);
    return wf_builtin_call(work, row, self, arguments);
}

bool wf_test_apply(wf_work *work, wf_bytes name, wf_value self, const wf_arguments *arguments) {
    const wf_builtin *row = wf_builtin_find(wf_tests, name);
    return wf_value_is_true(row ? wf_builtin_call(work, row, self, arguments)
                                : wf_work_unsupported(work, "test", name));
}

static wf_value raise_exception(const wf_call *call) {
    wf_bytes message = wf_value_to_string(call->work, call->at[0]).text;
    return wf_work_fail(call->work, "the template says: %.*s", (int)message.length, message.data);
}

/* Python's names of days and months are English unless a program asks otherwise. */
static wf_value strftime_now(const wf_call *call) {
    wf_work *work = call->work;
    size_t start = work->text.length;
    wf_work_write(work, wf_value_text(work, call->at[0]));
    const char *format = wf_work_take(work, start).text.data;
    time_t now = time(NULL);
    struct tm parts;
    char text[512];
    locale_t plain = newlocale(LC_TIME_MASK, "C", (locale_t)0);
    size_t length = plain && localtime_r(&now, &parts)
                        ? strftime_l(text, sizeof text, format, &parts, plain)
                        : 0;
    if (plain)
        freelocale(plain);
    if ((length == 0 && *format) || wf_utf8_valid_length((wf_bytes){text, length}) < length)
        return wf_work_fail(work, "cannot write the time as '%.100s'", format);
    wf_work_write(work, (wf_bytes){text, length});
    return wf_work_take(work, start);
}

static wf_value make_range(const wf_call *call) {
    wf_work *work = call->work;
    bool has_start = call->at[1].kind != WF_ABSENT;
    int64_t at = has_start ? wf_value_integer(work, call->at[0]) : 0;
    int64_t end = wf_value_integer(work, call->at[has_start]);
    int64_t step = call->at[2].kind != WF_ABSENT ? wf_value_integer(work, call->at[2]) : 1;
    if (step == 0)
        return wf_work_fail(work, "a range's step cannot be zero");
    uint64_t count = 0;
    if (step > 0 && at < end)
        count = ((uint64_t)end - (uint64_t)at - 1) / (uint64_t)step + 1;
    else if (step < 0 && at > end)
        count = ((uint64_t)at - (uint64_t)end - 1) / -(uint64_t)step + 1;
    if (count > WF_TEMPLATE_LONGEST_RANGE)
        return wf_work_fail(work, "a range is longer than the limit of %s",
                            wf_label_count(WF_TEMPLATE_LONGEST_RANGE).text);
    wf_value list = wf_list_new(work, WF_LIST, count);
    for (uint64_t i = 0; i < count; i++)
        wf_list_add(work, &list, wf_integer((int64_t)((uint64_t)at + i * (uint64_t)step)));
    return list;
}

static void add_entries(wf_work *work, wf_map *to, const wf_map *from) {
    for (size_t i = 0; i < from->count; i++)
        wf_map_set(work, to, from->entries[i].key, from->entries[i].value);
}

static wf_value make_map(const wf_call *call) {
    wf_work *work = call->work;
    wf_values given = call->arguments->positional;
    if (given.count > 1 || (given.count == 1 && given.items[0].kind != WF_DICT))
        return wf_value_refuse(work, "make a dict of", given.items[given.count - 1]);
    wf_value map = wf_map_new(work, (wf_kind)call->variant);
    if (given.count == 1)
        add_entries(work, map.map, given.items[0].map);
    add_entries(work, map.map, &call->arguments->keywords);
    return map;
}

const wf_builtin wf_functions[] = {
    {"raise_exception", raise_exception, {"message"}},
    {"strftime_now", strftime_now, {"format"}},
    {"range", make_range, {"start", "stop", "step"}},
    {"namespace", make_map, {"*"}, WF_NAMESPACE},
    {"dict", make_map, {"*"}, WF_DICT},
    {0},
};

wf_value wf_entries_list(wf_work *work, wf_kind kind, const wf_map_entry *entries, size_t count) {
    wf_value list = wf_list_new(work, kind, count);
    for (size_t i = 0; i < count; i++) {
        wf_value pair = wf_list_new(work, WF_TUPLE, 2);
        wf_list_add(work, &pair, entries[i].key);
        wf_list_add(work, &pair, entries[i].value);
        wf_list_add(work, &list, pair);
    }
    return list;
}

static wf_value dict_get(const wf_call *call) {
    const wf_value *found = wf_map_find(call->work, call->self.map, call->at[0]);
    return found ? *found : call->at[1].kind != WF_ABSENT ? call->at[1] : (wf_value){WF_NONE};
}

static wf_value dict_items(const wf_call *call) {
    return wf_entries_list(call->work, WF_LIST, call->self.map->entries, call->self.map->count);
}

static wf_value dict_keys(const wf_call *call) {
    return (wf_value){WF_LIST, .list = wf_value_items(call->work, call->self)};
}

static wf_value dict_values(const wf_call *call) {
    const wf_map *map = call->self.map;
    wf_value list = wf_list_new(call->work, WF_LIST, map->count);
    for (size_t i = 0; i < map->count; i++)
        wf_list_add(call->work, &list, map->entries[i].value);
    return list;
}

/* Nothing changes a dict or a list, so each is its own copy. */
static wf_value copy(const wf_call *call) {
    return call->self;
}

static wf_value list_count(const wf_call *call) {
    wf_values all = wf_value_items(call->work, call->self);
    int64_t count = 0;
    for (size_t i = 0; i < all.count; i++)
        count += wf_value_equal(call->work, all.items[i], call->at[0]);
    return wf_integer(count);
}

static wf_value list_index(const wf_call *call) {
    wf_values all = wf_value_items(call->work, call->self);
    for (size_t i = 0; i < all.count; i++)
        if (wf_value_equal(call->work, all.items[i], call->at[0]))
            return wf_integer((int64_t)i);
    return wf_work_fail(call->work, "index: the value is not in the list");
}

static wf_value loop_cycle(const wf_call *call) {
    wf_values given = call->arguments->positional;
    if (given.count == 0)
        return wf_work_fail(call->work, "cycle needs at least one value");
    return given.items[call->self.loop->index % given.count];
}

const wf_builtin *wf_method_find(wf_kind kind, wf_bytes name) {
    static const wf_builtin of_dicts[] = {{"get", dict_get, {"key", "default"}},
                                          {"items", dict_items},
                                          {"keys", dict_keys},
                                          {"values", dict_values},
                                          {"copy", copy},
                                          {0}};
    static const wf_builtin of_lists[] = {
        {"count", list_count, {"value"}}, {"index", list_index, {"value"}}, {"copy", copy}, {0}};
    static const wf_builtin of_loops[] = {{"cycle", loop_cycle, {"*"}}, {0}};
    static const wf_builtin *const tables[WF_BUILTIN + 1] = {[WF_STRING] = wf_string_methods,
                                                             [WF_DICT] = of_dicts,
                                                             [WF_LIST] = of_lists,
                                                             [WF_TUPLE] = of_lists,
                                                             [WF_LOOP] = of_loops};
    return tables[kind] ? wf_builtin_find(tables[kind], name) : NULL;
}
