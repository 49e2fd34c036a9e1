/* Attributes, items and slices. In Jinja a.b and a['b'] each fall back on the other. */
#include "text/template/builtin.h"

#include "base/memory.h"

static wf_value loop_attribute(const wf_loop_state *loop, wf_bytes name) {
    int64_t index = (int64_t)loop->index, count = (int64_t)loop->all.count;
    const wf_value none = wf_undefined(name);
    const struct {
        const char *name;
        wf_value value;
    } attributes[] = {
        {"index0", wf_integer(index)},
        {"index", wf_integer(index + 1)},
        {"first", wf_boolean(index == 0)},
        {"last", wf_boolean(index == count - 1)},
        {"length", wf_integer(count)},
        {"revindex", wf_integer(count - index)},
        {"revindex0", wf_integer(count - index - 1)},
        {"depth", wf_integer(1)},
        {"depth0", wf_integer(0)},
        {"previtem", index > 0 ? loop->all.items[index - 1] : none},
        {"nextitem", index + 1 < count ? loop->all.items[index + 1] : none},
    };
    for (size_t i = 0; i < WF_COUNT(attributes); i++)
        if (wf_bytes_are(name, attributes[i].name))
            return attributes[i].value;
    return none;
}

wf_value wf_value_attribute(wf_work *work, wf_value object, wf_bytes name) {
    if (object.kind == WF_UNDEFINED)
        return wf_value_refuse(work, "look into", object);
    const wf_builtin *method = wf_method_find(object.kind, name);
    wf_value *self = method ? wf_work_alloc(work, 1, sizeof *self) : NULL;
    if (self) {
        *self = object;
        return (wf_value){WF_BUILTIN, .builtin = {method, self}};
    }
    if (object.kind == WF_LOOP)
        return loop_attribute(object.loop, name);
    bool is_map = object.kind == WF_DICT || object.kind == WF_NAMESPACE;
    const wf_value *found = is_map ? wf_map_find(work, object.map, wf_string(name)) : NULL;
    return found ? *found : wf_undefined(name);
}

static bool has_positions(wf_value object) {
    return object.kind == WF_STRING || object.kind == WF_LIST || object.kind == WF_TUPLE;
}

static wf_values positions(wf_work *work, wf_value object) {
    return object.kind == WF_STRING ? wf_value_items(work, object) : object.list;
}

wf_value wf_value_item(wf_work *work, wf_value object, wf_value key) {
    const wf_value *found = object.kind == WF_DICT ? wf_map_find(work, object.map, key) : NULL;
    if (found)
        return *found;
    if (has_positions(object) && wf_value_is_whole(key)) {
        wf_values all = positions(work, object);
        int64_t count = (int64_t)all.count;
        if (key.integer >= -count && key.integer < count)
            return all.items[key.integer + (key.integer < 0 ? count : 0)];
    }
    if (key.kind == WF_STRING)
        return wf_value_attribute(work, object, key.text);
    if (object.kind == WF_UNDEFINED)
        return wf_value_refuse(work, "look into", object);
    size_t start = work->text.length;
    wf_work_put(work, "item ");
    wf_value_write(work, key);
    return wf_undefined(wf_work_take(work, start).text);
}

static int64_t place_bound(wf_work *work, wf_value bound, int64_t count, bool backwards,
                           int64_t otherwise) {
    if (!wf_value_is_given(bound))
        return otherwise;
    int64_t place = wf_value_integer(work, bound);
    return wf_min(wf_max(place < 0 ? place + count : place, -backwards), count - backwards);
}

wf_value wf_value_slice(wf_work *work, wf_value object, const wf_value bounds[3]) {
    if (!has_positions(object))
        return wf_value_refuse(work, "slice", object);
    wf_values all = positions(work, object);
    int64_t count = (int64_t)all.count;
    int64_t step = wf_value_is_given(bounds[2]) ? wf_value_integer(work, bounds[2]) : 1;
    if (step == 0)
        return wf_work_fail(work, "a slice's step cannot be zero");
    step = wf_min(wf_max(step, -count - 1), count + 1);
    bool backwards = step < 0;
    int64_t at = place_bound(work, bounds[0], count, backwards, backwards ? count - 1 : 0);
    int64_t end = place_bound(work, bounds[1], count, backwards, backwards ? -1 : count);
    bool is_text = object.kind == WF_STRING;
    wf_value list = wf_list_new(work, object.kind, is_text ? 0 : all.count);
    size_t start = work->text.length;
    for (; backwards ? at > end : at < end; at += step) {
        if (is_text)
            wf_work_write(work, all.items[at].text);
        else
            wf_list_add(work, &list, all.items[at]);
    }
    return is_text ? wf_work_take(work, start) : list;
}
