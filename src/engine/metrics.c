#include "engine/metrics.h"

#include "base/abi.h"
#include "base/memory.h"

#include <math.h>
#include <string.h>

typedef struct accumulator {
    size_t name; /* an offset into the set's names */
    weft_reduction reduction;
    double value; /* for a mean, the sum */
    double denominator;
} accumulator;

struct weft_metrics {
    accumulator *items;
    size_t count, capacity;
    char *names; /* end to end, each with its terminator */
    size_t names_size, names_capacity;
};

/* Checkpoints store these. */
static const char *const reduction_names[] = {[WEFT_REDUCE_MEAN] = "mean",
                                              [WEFT_REDUCE_SUM] = "sum",
                                              [WEFT_REDUCE_MIN] = "min",
                                              [WEFT_REDUCE_MAX] = "max",
                                              [WEFT_REDUCE_LAST] = "last"};

static const char *name_of(const weft_metrics *metrics, size_t index) {
    return metrics->names + metrics->items[index].name;
}

static double value_of(const accumulator *item) {
    if (item->reduction != WEFT_REDUCE_MEAN)
        return item->value;
    return item->denominator == 0 ? 0 : item->value / item->denominator;
}

/* The index of the metric called prefix + name, or the set's count. */
static size_t find(const weft_metrics *metrics, const char *prefix, const char *name) {
    size_t index = 0, skip = strlen(prefix);
    while (index < metrics->count && (strncmp(name_of(metrics, index), prefix, skip) != 0 ||
                                      strcmp(name_of(metrics, index) + skip, name) != 0))
        index++;
    return index;
}

static weft_status make_room(weft_metrics *metrics, size_t items, size_t name_bytes) {
    WF_TRY(WF_RESERVE(metrics->items, metrics->capacity, metrics->count + items));
    return WF_RESERVE(metrics->names, metrics->names_capacity, metrics->names_size + name_bytes);
}

/* There must be room. */
static void append(weft_metrics *metrics, const char *prefix, const char *name, accumulator item) {
    item.name = metrics->names_size;
    size_t skip = strlen(prefix), size = strlen(name) + 1;
    memcpy(metrics->names + item.name, prefix, skip + 1);
    memcpy(metrics->names + item.name + skip, name, size);
    metrics->names_size += skip + size;
    metrics->items[metrics->count++] = item;
}

static void combine(accumulator *into, accumulator from) {
    switch (into->reduction) {
    case WEFT_REDUCE_MEAN:
    case WEFT_REDUCE_SUM:
        into->value += from.value;
        break;
    case WEFT_REDUCE_MIN:
        into->value = from.value < into->value || isnan(from.value) ? from.value : into->value;
        break;
    case WEFT_REDUCE_MAX:
        into->value = from.value > into->value || isnan(from.value) ? from.value : into->value;
        break;
    case WEFT_REDUCE_LAST:
        into->value = from.value;
        break;
    }
    into->denominator += from.denominator;
}

static weft_status check_reduction(const weft_metrics *metrics, size_t index,
                                   weft_reduction given) {
    if (index == metrics->count || metrics->items[index].reduction == given)
        return WEFT_OK;
    return wf_fail(WEFT_ERROR_ARGUMENT,
                   "the metric \"%s\" is reduced by %s, and cannot also be by %s; use another name",
                   name_of(metrics, index), reduction_names[metrics->items[index].reduction],
                   reduction_names[given]);
}

static weft_status add(weft_metrics *metrics, const char *name, accumulator item) {
    size_t index = find(metrics, "", name);
    WF_TRY(check_reduction(metrics, index, item.reduction));
    if (index < metrics->count) {
        combine(&metrics->items[index], item);
        return WEFT_OK;
    }
    if (name[0] == '\0' || !wf_json_is_utf8(name))
        return wf_fail(WEFT_ERROR_ARGUMENT, "a metric's name must be UTF-8 text, and not empty");
    /* The name may be the end of one of the set's own, which making room can move. */
    size_t own_offset = (uintptr_t)name - (uintptr_t)metrics->names;
    WF_TRY(make_room(metrics, 1, strlen(name) + 1));
    append(metrics, "", own_offset < metrics->names_size ? metrics->names + own_offset : name,
           item);
    return WEFT_OK;
}

weft_status weft_metrics_new(weft_metrics **out) {
    WF_REQUIRE(out);
    return WF_NEW(*out, 1);
}

void weft_metrics_free(weft_metrics *metrics) {
    if (!metrics)
        return;
    wf_free(metrics->items);
    wf_free(metrics->names);
    wf_free(metrics);
}

weft_status weft_metrics_add_sum(weft_metrics *metrics, const char *name, double sum,
                                 double denominator) {
    WF_REQUIRE(metrics);
    WF_REQUIRE(name);
    return add(
        metrics, name,
        (accumulator){.reduction = WEFT_REDUCE_MEAN, .value = sum, .denominator = denominator});
}

weft_status weft_metrics_add_scalar(weft_metrics *metrics, const char *name, double value,
                                    weft_reduction reduction) {
    WF_REQUIRE(metrics);
    WF_REQUIRE(name);
    if ((size_t)reduction >= WF_COUNT(reduction_names))
        return wf_fail(WEFT_ERROR_ARGUMENT, "%d is not a weft_reduction", (int)reduction);
    return add(metrics, name,
               (accumulator){.reduction = reduction, .value = value, .denominator = 1});
}

weft_status wf_metrics_set(weft_metrics *metrics, const char *name, double value,
                           weft_reduction reduction) {
    WF_TRY(weft_metrics_add_scalar(metrics, name, value, reduction));
    accumulator *item = &metrics->items[find(metrics, "", name)];
    item->value = value;
    item->denominator = 1;
    return WEFT_OK;
}

size_t weft_metrics_count(const weft_metrics *metrics) {
    return metrics ? metrics->count : 0;
}

weft_status weft_metrics_at(weft_metric *out, const weft_metrics *metrics, size_t index) {
    WF_REQUIRE(metrics);
    if (index >= metrics->count)
        return wf_fail(WEFT_ERROR_ARGUMENT, "there is no metric %zu in a set of %zu", index,
                       metrics->count);
    const accumulator *item = &metrics->items[index];
    weft_metric metric = {.name = name_of(metrics, index),
                          .reduction = item->reduction,
                          .value = value_of(item),
                          .denominator = item->denominator};
    return WF_STRUCT_OUT(out, metric);
}

weft_status weft_metrics_value(double *out, const weft_metrics *metrics, const char *name) {
    WF_REQUIRE(out);
    WF_REQUIRE(metrics);
    WF_REQUIRE(name);
    size_t index = find(metrics, "", name);
    if (index == metrics->count)
        return wf_fail(WEFT_ERROR_NOT_FOUND, "there is no metric \"%s\"", name);
    *out = value_of(&metrics->items[index]);
    return WEFT_OK;
}

weft_status wf_metrics_step(int64_t *out, const weft_metrics *metrics) {
    size_t index = find(metrics, "", "step");
    double step = index < metrics->count ? value_of(&metrics->items[index]) : -1;
    if (step < 0 || step > 0x1p53 || step != trunc(step))
        return wf_fail(WEFT_ERROR_ARGUMENT, "a step's metrics need a whole number called \"step\"");
    *out = (int64_t)step;
    return WEFT_OK;
}

void wf_metrics_clear(weft_metrics *metrics) {
    metrics->count = 0;
    metrics->names_size = 0;
}

/* Gives `metrics` to `*out`, or frees it after a failure. */
static weft_status hand_over(weft_metrics **out, weft_metrics *metrics, weft_status status) {
    *out = status == WEFT_OK ? metrics : NULL;
    if (status != WEFT_OK)
        weft_metrics_free(metrics);
    return status;
}

weft_status wf_metrics_copy(weft_metrics **out, const weft_metrics *metrics) {
    weft_metrics *copy;
    weft_status status = weft_metrics_new(&copy);
    if (status == WEFT_OK)
        status = make_room(copy, metrics->count, metrics->names_size);
    for (size_t i = 0; status == WEFT_OK && i < metrics->count; i++)
        append(copy, "", name_of(metrics, i), metrics->items[i]);
    return hand_over(out, copy, status);
}

/* Makes room for those of `from` that `into` lacks under prefix + name. */
static weft_status make_room_for(weft_metrics *into, const weft_metrics *from, const char *prefix) {
    size_t items = 0, name_bytes = 0;
    for (size_t i = 0; i < from->count; i++) {
        if (find(into, prefix, name_of(from, i)) == into->count) {
            items++;
            name_bytes += strlen(prefix) + strlen(name_of(from, i)) + 1;
        }
    }
    return make_room(into, items, name_bytes);
}

weft_status wf_metrics_merge(weft_metrics *into, const weft_metrics *from) {
    for (size_t i = 0; i < from->count; i++)
        WF_TRY(check_reduction(into, find(into, "", name_of(from, i)), from->items[i].reduction));
    WF_TRY(make_room_for(into, from, ""));
    for (size_t i = 0; i < from->count; i++) {
        size_t index = find(into, "", name_of(from, i));
        if (index < into->count)
            combine(&into->items[index], from->items[i]);
        else
            append(into, "", name_of(from, i), from->items[i]);
    }
    return WEFT_OK;
}

weft_status wf_metrics_assign(weft_metrics *into, const weft_metrics *from, const char *prefix) {
    if (!wf_json_is_utf8(prefix))
        return wf_fail(WEFT_ERROR_ARGUMENT, "a prefix for metrics must be UTF-8 text");
    WF_TRY(make_room_for(into, from, prefix));
    for (size_t i = 0, count = from->count; i < count; i++) {
        accumulator item = from->items[i];
        size_t index = find(into, prefix, name_of(from, i));
        if (index < into->count) {
            item.name = into->items[index].name;
            into->items[index] = item;
        } else {
            append(into, prefix, name_of(from, i), item);
        }
    }
    return WEFT_OK;
}

static json_t *number_to_json(double number) {
    uint64_t bits;
    memcpy(&bits, &number, sizeof bits);
    return wf_json_bits(bits);
}

static bool number_from_json(double *out, const json_t *saved) {
    uint64_t bits;
    if (!wf_json_read_bits(&bits, saved))
        return false;
    memcpy(out, &bits, sizeof bits);
    return true;
}

weft_status wf_metrics_to_json(json_t **out, const weft_metrics *metrics) {
    *out = json_array();
    weft_status status =
        *out ? WEFT_OK : wf_fail(WEFT_ERROR_MEMORY, "out of memory while saving metrics");
    for (size_t i = 0; status == WEFT_OK && i < metrics->count; i++) {
        const accumulator *item = &metrics->items[i];
        status = wf_json_append(*out, json_pack("{s:s, s:s, s:o, s:o}", "name", name_of(metrics, i),
                                                "reduction", reduction_names[item->reduction],
                                                "value", number_to_json(item->value), "denominator",
                                                number_to_json(item->denominator)));
    }
    if (status != WEFT_OK) {
        json_decref(*out);
        *out = NULL;
    }
    return status;
}

static weft_status add_saved(weft_metrics *metrics, const json_t *saved) {
    const char *name = json_string_value(json_object_get(saved, "name"));
    const char *reduction = json_string_value(json_object_get(saved, "reduction"));
    accumulator item = {0};
    bool valid = name && name[0] && find(metrics, "", name) == metrics->count && reduction &&
                 number_from_json(&item.value, json_object_get(saved, "value")) &&
                 number_from_json(&item.denominator, json_object_get(saved, "denominator"));
    for (size_t i = 0; valid && i < WF_COUNT(reduction_names); i++) {
        item.reduction = (weft_reduction)i;
        if (strcmp(reduction, reduction_names[i]) == 0)
            return add(metrics, name, item);
    }
    return wf_fail(WEFT_ERROR_FORMAT, "saved metric %zu is malformed", metrics->count);
}

weft_status wf_metrics_from_json(weft_metrics **out, const json_t *saved) {
    *out = NULL;
    if (!json_is_array(saved))
        return wf_fail(WEFT_ERROR_FORMAT, "the saved metrics are malformed");
    weft_metrics *metrics;
    weft_status status = weft_metrics_new(&metrics);
    for (size_t i = 0; status == WEFT_OK && i < json_array_size(saved); i++)
        status = add_saved(metrics, json_array_get(saved, i));
    return hand_over(out, metrics, status);
}
