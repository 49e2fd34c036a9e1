/* Python's comparisons and arithmetic. Integers have 64 bits, and overflow is an error. */
#include "text/template/builtin.h"

#include "base/memory.h"

#include <math.h>
#include <string.h>

static bool containers_equal(wf_work *work, wf_value a, wf_value b) {
    bool equal = a.kind == WF_DICT ? a.map->count == b.map->count : a.list.count == b.list.count;
    for (size_t i = 0; equal && a.kind == WF_DICT && i < a.map->count; i++) {
        const wf_value *other = wf_map_find(work, b.map, a.map->entries[i].key);
        equal = other && wf_value_equal(work, a.map->entries[i].value, *other);
    }
    for (size_t i = 0; equal && a.kind != WF_DICT && i < a.list.count; i++)
        equal = wf_value_equal(work, a.list.items[i], b.list.items[i]);
    return equal;
}

bool wf_value_equal(wf_work *work, wf_value a, wf_value b) {
    if (wf_value_is_whole(a) && wf_value_is_whole(b))
        return a.integer == b.integer;
    if (wf_value_is_number(a) && wf_value_is_number(b))
        return wf_value_real(a) == wf_value_real(b);
    if (a.kind != b.kind)
        return false;
    if (a.kind == WF_STRING)
        return a.text.length == b.text.length && wf_work_spend(work, a.text.length / 256) &&
               wf_bytes_start_with(a.text, b.text);
    if (a.kind == WF_NAMESPACE)
        return a.map == b.map;
    if (a.kind != WF_DICT && !wf_value_is_list(a))
        return a.kind == WF_NONE || a.kind == WF_UNDEFINED;
    if (!wf_work_spend(work, a.kind == WF_DICT ? 0 : a.list.count / 4) || !wf_work_enter(work))
        return false;
    bool equal = containers_equal(work, a, b);
    wf_work_leave(work);
    return equal;
}

static wf_value refuse_operands(wf_work *work, const char *symbol, wf_value a, wf_value b) {
    if (a.kind == WF_UNDEFINED || b.kind == WF_UNDEFINED)
        return wf_value_refuse(work, symbol, a.kind == WF_UNDEFINED ? a : b);
    return wf_work_fail(work, "cannot apply %s to %s and %s", symbol, wf_value_type(a),
                        wf_value_type(b));
}

static bool list_less(wf_work *work, wf_values a, wf_values b) {
    size_t i = 0;
    while (i < a.count && i < b.count && wf_value_equal(work, a.items[i], b.items[i]))
        i++;
    if (i == a.count || i == b.count || !wf_work_enter(work))
        return a.count < b.count;
    bool less = wf_value_less(work, a.items[i], b.items[i]);
    wf_work_leave(work);
    return less;
}

bool wf_value_less(wf_work *work, wf_value a, wf_value b) {
    if (wf_value_is_whole(a) && wf_value_is_whole(b))
        return a.integer < b.integer;
    if (wf_value_is_number(a) && wf_value_is_number(b))
        return wf_value_real(a) < wf_value_real(b);
    if (a.kind == WF_STRING && b.kind == WF_STRING) {
        size_t shared = a.text.length < b.text.length ? a.text.length : b.text.length;
        int order =
            wf_work_spend(work, shared / 256) ? memcmp(a.text.data, b.text.data, shared) : 0;
        return order == 0 ? a.text.length < b.text.length : order < 0;
    }
    if (a.kind == b.kind && wf_value_is_list(a))
        return list_less(work, a.list, b.list);
    refuse_operands(work, "an ordering", a, b);
    return false;
}

static bool contains(wf_work *work, wf_value whole, wf_value part) {
    if (whole.kind == WF_STRING)
        return wf_bytes_find(whole.text, wf_value_text(work, part), 0) != SIZE_MAX;
    if (whole.kind == WF_DICT)
        return wf_map_find(work, whole.map, part) != NULL;
    wf_values all = wf_value_items(work, whole);
    for (size_t i = 0; i < all.count; i++)
        if (wf_value_equal(work, all.items[i], part))
            return true;
    return false;
}

static bool power_overflows(int64_t *out, int64_t base, int64_t exponent) {
    for (*out = 1; exponent > 0; exponent >>= 1)
        if (((exponent & 1) && __builtin_mul_overflow(*out, base, out)) ||
            (exponent > 1 && __builtin_mul_overflow(base, base, &base)))
            return true;
    return false;
}

static wf_value operate_on_integers(wf_work *work, const char *symbol, int64_t a, int64_t b) {
    int64_t result = 0;
    bool overflows;
    if (symbol[0] == '+') {
        overflows = __builtin_add_overflow(a, b, &result);
    } else if (symbol[0] == '-') {
        overflows = __builtin_sub_overflow(a, b, &result);
    } else if (symbol[0] == '*') {
        overflows =
            symbol[1] ? power_overflows(&result, a, b) : __builtin_mul_overflow(a, b, &result);
    } else if (b == 0) {
        return wf_work_fail(work, "division by zero");
    } else if (!(overflows = a == INT64_MIN && b == -1)) {
        bool rounds_up = a % b != 0 && (a < 0) != (b < 0);
        result = symbol[0] == '%' ? a % b + (rounds_up ? b : 0) : a / b - rounds_up;
    }
    return overflows ? wf_work_fail(work, "an integer needs more than 64 bits")
                     : wf_integer(result);
}

static wf_value operate_on_reals(wf_work *work, const char *symbol, double a, double b) {
    if (symbol[0] == '+' || symbol[0] == '-')
        return wf_real(symbol[0] == '+' ? a + b : a - b);
    if (symbol[0] == '*')
        return wf_real(symbol[1] ? pow(a, b) : a * b);
    if (b == 0)
        return wf_work_fail(work, "division by zero");
    double rest = fmod(a, b);
    rest = rest == 0 ? copysign(0, b) : rest + ((rest < 0) != (b < 0) ? b : 0);
    if (symbol[0] == '%')
        return wf_real(rest);
    return wf_real(symbol[1] ? round((a - rest) / b) : a / b);
}

static wf_value concatenate(wf_work *work, wf_value a, wf_value b) {
    size_t start = work->text.length;
    wf_value_write(work, a);
    wf_value_write(work, b);
    return wf_work_take(work, start);
}

static wf_value add_sequences(wf_work *work, wf_value a, wf_value b) {
    if (a.kind == WF_STRING && !a.is_markup && !b.is_markup)
        return concatenate(work, a, b);
    if (a.kind == WF_STRING) {
        wf_value sum = concatenate(work, wf_value_escape(work, a), wf_value_escape(work, b));
        sum.is_markup = true;
        return sum;
    }
    wf_value sum = wf_list_new(work, a.kind, a.list.count + b.list.count);
    for (size_t i = 0; i < a.list.count + b.list.count; i++)
        wf_list_add(work, &sum,
                    i < a.list.count ? a.list.items[i] : b.list.items[i - a.list.count]);
    return sum;
}

static wf_value repeat(wf_work *work, wf_value sequence, int64_t times) {
    size_t length = sequence.kind == WF_STRING ? sequence.text.length : sequence.list.count;
    times = length == 0 ? 0 : wf_max(times, 0);
    if (sequence.kind == WF_STRING) {
        size_t start = work->text.length;
        for (int64_t i = 0; i < times && wf_work_spend(work, 1); i++)
            wf_work_write(work, sequence.text);
        return wf_work_take(work, start);
    }
    size_t count = (size_t)wf_size_multiply(times, (int64_t)length);
    wf_value list = wf_list_new(work, sequence.kind, count);
    for (size_t i = 0; length > 0 && i < count && wf_work_ok(work); i++)
        wf_list_add(work, &list, sequence.list.items[i % length]);
    return list;
}

static bool is_sequence(wf_value value) {
    return value.kind == WF_STRING || value.kind == WF_LIST || value.kind == WF_TUPLE;
}

static wf_value calculate(wf_work *work, const char *symbol, wf_value a, wf_value b) {
    if (wf_value_is_whole(a) && wf_value_is_whole(b) && strcmp(symbol, "/") != 0 &&
        (strcmp(symbol, "**") != 0 || b.integer >= 0))
        return operate_on_integers(work, symbol, a.integer, b.integer);
    if (wf_value_is_number(a) && wf_value_is_number(b))
        return operate_on_reals(work, symbol, wf_value_real(a), wf_value_real(b));
    if (symbol[0] == '+' && a.kind == b.kind && is_sequence(a))
        return add_sequences(work, a, b);
    if (strcmp(symbol, "*") == 0 && is_sequence(a) && wf_value_is_whole(b))
        return repeat(work, a, b.integer);
    if (strcmp(symbol, "*") == 0 && is_sequence(b) && wf_value_is_whole(a))
        return repeat(work, b, a.integer);
    if (symbol[0] == '%' && a.kind == WF_STRING)
        return wf_format_percent(work, a.text, b.kind == WF_TUPLE ? b.list : (wf_values){&b, 1});
    return refuse_operands(work, symbol, a, b);
}

wf_value wf_value_operate(wf_work *work, const char *symbol, wf_value a, wf_value b) {
    switch (symbol[0]) {
    case '~':
        return concatenate(work, a, b);
    case '=':
    case '!':
        return wf_boolean(wf_value_equal(work, a, b) == (symbol[0] == '='));
    case '<':
    case '>':
        return wf_boolean(
            (symbol[0] == '<' ? wf_value_less(work, a, b) : wf_value_less(work, b, a)) ||
            (symbol[1] && wf_value_equal(work, a, b)));
    case 'i':
    case 'n':
        return wf_boolean(contains(work, b, a) == (symbol[0] == 'i'));
    default:
        return calculate(work, symbol, a, b);
    }
}
