/* The filters that go through a value's items. */
#include "text/template/builtin.h"

#include <string.h>

/* Follows a path such as "function.name" or "content.0", if one is given. */
static wf_value follow(wf_work *work, wf_value item, wf_value path) {
    if (path.kind != WF_STRING)
        return wf_value_is_given(path) ? wf_value_item(work, item, path) : item;
    for (size_t start = 0, end; start <= path.text.length; start = end + 1) {
        end = wf_bytes_find(path.text, wf_bytes_of("."), start);
        end = end == SIZE_MAX ? path.text.length : end;
        wf_bytes part = wf_bytes_part(path.text, start, end);
        double index;
        bool is_index = wf_read_real(&index, part) && index >= 0 && index < INT32_MAX;
        item = wf_value_item(work, item, is_index ? wf_integer((int64_t)index) : wf_string(part));
    }
    return item;
}

static wf_value key_of(wf_work *work, wf_value item, wf_value path, wf_value case_sensitive) {
    wf_value key = follow(work, item, path);
    return key.kind == WF_STRING && !wf_value_is_true(case_sensitive)
               ? wf_string_lower(work, key.text)
               : key;
}

void wf_sort_entries(wf_work *work, wf_map_entry *entries, size_t count, bool reverse) {
    if (count < 2)
        return;
    size_t half = count / 2;
    wf_sort_entries(work, entries, half, reverse);
    wf_sort_entries(work, entries + half, count - half, reverse);
    wf_map_entry *left = wf_work_alloc(work, half, sizeof *left);
    if (!left)
        return;
    memcpy(left, entries, half * sizeof *left);
    for (size_t i = 0, j = half, to = 0; i < half; to++) {
        bool takes_right =
            j < count && (reverse ? wf_value_less(work, left[i].key, entries[j].key)
                                  : wf_value_less(work, entries[j].key, left[i].key));
        entries[to] = takes_right ? entries[j++] : left[i++];
    }
}

static wf_value sorted(wf_work *work, wf_values all, wf_value path, wf_value case_sensitive,
                       bool reverse) {
    wf_value list = wf_list_new(work, WF_LIST, all.count);
    wf_map_entry *entries = wf_work_alloc(work, all.count, sizeof *entries);
    if (!entries)
        return list;
    for (size_t i = 0; i < all.count; i++)
        entries[i] = (wf_map_entry){key_of(work, all.items[i], path, case_sensitive), all.items[i]};
    wf_sort_entries(work, entries, all.count, reverse);
    for (size_t i = 0; i < all.count; i++)
        wf_list_add(work, &list, entries[i].value);
    return list;
}

static wf_value sort(const wf_call *call) {
    return sorted(call->work, wf_value_items(call->work, call->self), call->at[2], call->at[1],
                  wf_value_is_true(call->at[0]));
}

static wf_value items(const wf_call *call) {
    if (call->self.kind == WF_UNDEFINED)
        return (wf_value){WF_GENERATOR};
    if (call->self.kind != WF_DICT)
        return wf_value_refuse(call->work, "take the keys and values of", call->self);
    return wf_entries_list(call->work, WF_GENERATOR, call->self.map->entries,
                           call->self.map->count);
}

static wf_value dictsort(const wf_call *call) {
    if (call->self.kind != WF_DICT)
        return wf_value_refuse(call->work, "take the keys and values of", call->self);
    bool by_value = call->at[1].kind == WF_STRING && wf_bytes_are(call->at[1].text, "value");
    return sorted(call->work, items(call).list, wf_integer(by_value), call->at[0],
                  wf_value_is_true(call->at[2]));
}

static wf_value extreme(const wf_call *call) {
    wf_value list = sorted(call->work, wf_value_items(call->work, call->self), call->at[1],
                           call->at[0], call->variant);
    return wf_value_item(call->work, list, wf_integer(0));
}

static wf_value unique(const wf_call *call) {
    wf_work *work = call->work;
    wf_values all = wf_value_items(work, call->self);
    wf_value list = wf_list_new(work, WF_GENERATOR, all.count);
    wf_map seen = {0};
    for (size_t i = 0; i < all.count; i++) {
        wf_map_set(work, &seen, key_of(work, all.items[i], call->at[1], call->at[0]), all.items[i]);
        if (seen.count > list.list.count)
            wf_list_add(work, &list, all.items[i]);
    }
    return list;
}

static wf_value to_list(const wf_call *call) {
    return (wf_value){WF_LIST, .list = wf_value_items(call->work, call->self)};
}

static wf_value item_at(const wf_call *call) {
    return wf_value_item(call->work, to_list(call), wf_integer(call->variant));
}

static wf_value reverse(const wf_call *call) {
    const wf_value backwards[3] = {[2] = wf_integer(-1)};
    if (call->self.kind == WF_STRING)
        return wf_value_slice(call->work, call->self, backwards);
    wf_value list = wf_value_slice(call->work, to_list(call), backwards);
    list.kind = WF_GENERATOR;
    return list;
}

static wf_value join(const wf_call *call) {
    wf_work *work = call->work;
    wf_values all = wf_value_items(work, call->self);
    size_t start = work->text.length;
    for (size_t i = 0; i < all.count; i++) {
        if (i > 0 && call->at[0].kind != WF_ABSENT)
            wf_value_write(work, call->at[0]);
        wf_value_write(work, follow(work, all.items[i], call->at[1]));
    }
    return wf_work_take(work, start);
}

static wf_value sum(const wf_call *call) {
    wf_values all = wf_value_items(call->work, call->self);
    wf_value total = call->at[1].kind == WF_ABSENT ? wf_integer(0) : call->at[1];
    for (size_t i = 0; i < all.count && wf_work_ok(call->work); i++)
        total =
            wf_value_operate(call->work, "+", total, follow(call->work, all.items[i], call->at[0]));
    return total;
}

/* Takes the first positional argument off. */
static wf_value shift(wf_arguments *arguments) {
    if (arguments->positional.count == 0)
        return (wf_value){WF_ABSENT};
    arguments->positional.count--;
    return *arguments->positional.items++;
}

/* Jinja lets `map` and `select` pass over whatever is false, such as none. */
static wf_values items_if_any(const wf_call *call) {
    return wf_value_is_true(call->self) ? wf_value_items(call->work, call->self) : (wf_values){0};
}

static wf_value map(const wf_call *call) {
    wf_work *work = call->work;
    wf_arguments rest = *call->arguments;
    wf_value filter = shift(&rest);
    const wf_value *path = wf_map_find(work, &rest.keywords, wf_string(wf_bytes_of("attribute")));
    const wf_value *otherwise =
        wf_map_find(work, &rest.keywords, wf_string(wf_bytes_of("default")));
    wf_values all = items_if_any(call);
    wf_value list = wf_list_new(work, WF_GENERATOR, all.count);
    for (size_t i = 0; i < all.count && wf_work_enter(work); i++) {
        wf_value item =
            filter.kind == WF_ABSENT && path
                ? follow(work, all.items[i], *path)
                : wf_filter_apply(work, wf_value_text(work, filter), all.items[i], &rest);
        bool is_replaced = item.kind == WF_UNDEFINED && otherwise && wf_value_is_given(*otherwise);
        wf_list_add(work, &list, is_replaced ? *otherwise : item);
        wf_work_leave(work);
    }
    return list;
}

enum selection {
    REJECTS = 1,
    BY_ATTRIBUTE = 2
};

static wf_value select_items(const wf_call *call) {
    wf_work *work = call->work;
    wf_arguments rest = *call->arguments;
    wf_value path = call->variant & BY_ATTRIBUTE ? shift(&rest) : (wf_value){WF_ABSENT};
    wf_value test = shift(&rest);
    wf_values all = items_if_any(call);
    wf_value list = wf_list_new(work, WF_GENERATOR, all.count);
    for (size_t i = 0; i < all.count && wf_work_ok(work); i++) {
        wf_value subject = follow(work, all.items[i], path);
        bool passes = test.kind == WF_ABSENT
                          ? wf_value_is_true(subject)
                          : wf_test_apply(work, wf_value_text(work, test), subject, &rest);
        if (passes != (call->variant & REJECTS))
            wf_list_add(work, &list, all.items[i]);
    }
    return list;
}

const wf_builtin wf_list_filters[] = {
    {"list", to_list},
    {"items", items},
    {"join", join, {"d", "attribute"}},
    {"first", item_at, {0}, 0},
    {"last", item_at, {0}, -1},
    {"reverse", reverse},
    {"map", map, {"*"}},
    {"select", select_items, {"*"}},
    {"reject", select_items, {"*"}, REJECTS},
    {"selectattr", select_items, {"*"}, BY_ATTRIBUTE},
    {"rejectattr", select_items, {"*"}, BY_ATTRIBUTE | REJECTS},
    {"sort", sort, {"reverse", "case_sensitive", "attribute"}},
    {"dictsort", dictsort, {"case_sensitive", "by", "reverse"}},
    {"unique", unique, {"case_sensitive", "attribute"}},
    {"min", extreme, {"case_sensitive", "attribute"}, false},
    {"max", extreme, {"case_sensitive", "attribute"}, true},
    {"sum", sum, {"attribute", "start"}},
    {0},
};
