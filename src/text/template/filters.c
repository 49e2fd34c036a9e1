/* The filters of single values, and the tests. */
#include "text/template/builtin.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const wf_arguments no_arguments;

static wf_value string_method(const wf_call *call, const char *name,
                              const wf_arguments *arguments) {
    return wf_builtin_call(call->work, wf_builtin_find(wf_string_methods, wf_bytes_of(name)),
                           wf_value_to_string(call->work, call->self), arguments);
}

/* Jinja's filters and tests that are a method of the value as a string. */
enum borrowed {
    STRIP,
    LOWER,
    UPPER,
    CAPITALIZE,
    IS_LOWER,
    IS_UPPER
};

static wf_value as_method(const wf_call *call) {
    static const char *const names[] = {"strip",      "lower",   "upper",
                                        "capitalize", "islower", "isupper"};
    return string_method(call, names[call->variant], call->arguments);
}

static wf_value replace(const wf_call *call) {
    wf_value given[] = {wf_value_to_string(call->work, call->at[0]),
                        wf_value_to_string(call->work, call->at[1]), call->at[2]};
    return string_method(call, "replace", &(wf_arguments){{given, 3}});
}

/* Unlike the method, it starts words only after spaces, hyphens and opening brackets. */
static wf_value title(const wf_call *call) {
    wf_bytes text = wf_value_to_string(call->work, call->self).text;
    size_t start = call->work->text.length;
    for (size_t from = 0, at = 0; at < text.length; at++) {
        if (at + 1 < text.length && !(text.data[at] && strchr("-({[< \t\n\v\f\r", text.data[at])))
            continue;
        wf_call word = {call->work, wf_string(wf_bytes_part(text, from, at + 1))};
        wf_value_write(call->work, string_method(&word, "capitalize", &no_arguments));
        from = at + 1;
    }
    return wf_work_take(call->work, start);
}

static wf_bytes indentation(wf_work *work, wf_value width) {
    if (width.kind != WF_STRING)
        width = wf_value_operate(work, "*", wf_string(wf_bytes_of(" ")), width);
    return wf_value_text(work, width);
}

static wf_value indent(const wf_call *call) {
    wf_work *work = call->work;
    wf_bytes margin =
        indentation(work, call->at[0].kind == WF_ABSENT ? wf_integer(4) : call->at[0]);
    wf_call ended = {work, wf_value_operate(work, "+", call->self, wf_string(wf_bytes_of("\n")))};
    wf_values lines = wf_value_items(work, string_method(&ended, "splitlines", &no_arguments));
    size_t start = work->text.length;
    for (size_t i = 0; i < lines.count; i++) {
        wf_work_put(work, i > 0 ? "\n" : "");
        if (i == 0 ? wf_value_is_true(call->at[1])
                   : lines.items[i].text.length > 0 || wf_value_is_true(call->at[2]))
            wf_work_write(work, margin);
        wf_work_write(work, lines.items[i].text);
    }
    return wf_work_take(work, start);
}

static wf_value to_json(const wf_call *call) {
    wf_work *work = call->work;
    wf_json_style style = {.ascii = wf_value_is_true(call->at[0]),
                           .indented = wf_value_is_given(call->at[1]),
                           .sorted = wf_value_is_true(call->at[3]),
                           .colon = wf_bytes_of(": ")};
    style.comma = wf_bytes_of(style.indented ? "," : ", ");
    if (style.indented)
        style.indent = indentation(work, call->at[1]);
    if (wf_value_is_given(call->at[2])) {
        style.comma = wf_value_text(work, wf_value_item(work, call->at[2], wf_integer(0)));
        style.colon = wf_value_text(work, wf_value_item(work, call->at[2], wf_integer(1)));
    }
    size_t start = work->text.length;
    wf_value_write_json(work, call->self, &style);
    return wf_work_take(work, start);
}

static wf_value or_default(const wf_call *call) {
    if (call->self.kind != WF_UNDEFINED &&
        (wf_value_is_true(call->self) || !wf_value_is_true(call->at[1])))
        return call->self;
    return call->at[0].kind == WF_ABSENT ? wf_string(wf_bytes_of("")) : call->at[0];
}

static wf_value length(const wf_call *call) {
    if (call->self.kind == WF_STRING)
        return wf_integer((int64_t)wf_character_count(call->self.text));
    if (call->self.kind == WF_LIST || call->self.kind == WF_TUPLE)
        return wf_integer((int64_t)call->self.list.count);
    if (call->self.kind != WF_DICT && call->self.kind != WF_UNDEFINED)
        return wf_value_refuse(call->work, "take the length of", call->self);
    return wf_integer(call->self.kind == WF_DICT ? (int64_t)call->self.map->count : 0);
}

static wf_value to_string(const wf_call *call) {
    wf_value text = wf_value_to_string(call->work, call->self);
    text.is_markup |= call->variant;
    return text;
}

static wf_value escape(const wf_call *call) {
    return wf_value_escape(call->work, call->self);
}

static wf_value format(const wf_call *call) {
    return wf_format_percent(call->work, wf_value_to_string(call->work, call->self).text,
                             call->arguments->positional);
}

static wf_value to_number(const wf_call *call) {
    wf_value self = call->self;
    bool is_whole = call->variant == WF_INTEGER;
    double real = 0;
    if (self.kind == WF_UNDEFINED)
        return wf_value_refuse(call->work, "make a number of", self);
    if (is_whole && wf_value_is_whole(self))
        return wf_integer(self.integer);
    if (wf_value_is_number(self))
        real = wf_value_real(self);
    else if (self.kind != WF_STRING ||
             !wf_read_real(&real, wf_bytes_strip(self.text, WF_LEFT | WF_RIGHT)))
        return call->at[0].kind != WF_ABSENT ? call->at[0] : is_whole ? wf_integer(0) : wf_real(0);
    if (is_whole && !(fabs(real) <= 0x1p53))
        return wf_work_fail(call->work, "the number is too large to convert exactly");
    return is_whole ? wf_integer((int64_t)real) : wf_real(real);
}

static wf_value absolute(const wf_call *call) {
    wf_value zero = wf_integer(0);
    return wf_value_operate(call->work, wf_value_less(call->work, call->self, zero) ? "-" : "+",
                            zero, call->self);
}

/* printf rounds the exact value to the even neighbour, as Python does. */
static wf_value round_number(const wf_call *call) {
    int64_t places = call->at[0].kind == WF_ABSENT ? 0 : wf_value_integer(call->work, call->at[0]);
    if (!wf_value_is_number(call->self))
        return wf_value_refuse(call->work, "round", call->self);
    if (places < 0 || places > 100)
        return wf_work_unsupported(call->work, "precision given to", wf_bytes_of("round"));
    if (call->self.kind != WF_REAL)
        return wf_integer(call->self.integer);
    char text[512];
    snprintf(text, sizeof text, "%.*f", (int)places, call->self.real);
    return wf_real(strtod(text, NULL));
}

const wf_builtin wf_filters[] = {
    {"trim", as_method, {"chars"}, STRIP},
    {"tojson", to_json, {"ensure_ascii", "indent", "separators", "sort_keys"}},
    {"length", length},
    {"count", length},
    {"default", or_default, {"default_value", "boolean"}},
    {"d", or_default, {"default_value", "boolean"}},
    {"string", to_string},
    {"safe", to_string, {0}, true},
    {"escape", escape},
    {"e", escape},
    {"lower", as_method, {0}, LOWER},
    {"upper", as_method, {0}, UPPER},
    {"capitalize", as_method, {0}, CAPITALIZE},
    {"title", title},
    {"replace", replace, {"old", "new", "count"}},
    {"indent", indent, {"width", "first", "blank"}},
    {"format", format, {"*"}},
    {"int", to_number, {"default"}, WF_INTEGER},
    {"float", to_number, {"default"}, WF_REAL},
    {"abs", absolute},
    {"round", round_number, {"precision"}},
    {0},
};

#define KIND(kind) (1 << (kind))

enum {
    NUMBERS = KIND(WF_BOOLEAN) | KIND(WF_INTEGER) | KIND(WF_REAL),
    SEQUENCES =
        KIND(WF_UNDEFINED) | KIND(WF_STRING) | KIND(WF_LIST) | KIND(WF_TUPLE) | KIND(WF_DICT),
    CALLABLES = KIND(WF_UNDEFINED) | KIND(WF_LOOP) | KIND(WF_MACRO) | KIND(WF_BUILTIN)
};

static wf_value is_kind(const wf_call *call) {
    return wf_boolean(call->variant & KIND(call->self.kind));
}

static wf_value is_boolean(const wf_call *call) {
    return wf_boolean(call->self.kind == WF_BOOLEAN && call->self.integer == call->variant);
}

static wf_value leaves_remainder(const wf_call *call) {
    wf_value divisor = call->at[0].kind == WF_ABSENT ? wf_integer(2) : call->at[0];
    wf_value rest = wf_value_operate(call->work, "%", call->self, divisor);
    return wf_boolean(wf_value_equal(call->work, rest, wf_integer(call->variant)));
}

static wf_value is_same(const wf_call *call) {
    wf_value a = call->self, b = call->at[0];
    if (a.kind != b.kind)
        return wf_boolean(false);
    if (wf_value_is_list(a))
        return wf_boolean(a.list.items == b.list.items);
    return wf_boolean(a.kind == WF_DICT ? a.map == b.map : wf_value_equal(call->work, a, b));
}

enum comparison {
    EQ,
    NE,
    LT,
    LE,
    GT,
    GE,
    IN
};

static wf_value compare(const wf_call *call) {
    static const char *const symbols[] = {"==", "!=", "<", "<=", ">", ">=", "in"};
    return wf_value_operate(call->work, symbols[call->variant], call->self, call->at[0]);
}

const wf_builtin wf_tests[] = {
    {"defined", is_kind, {0}, ~KIND(WF_UNDEFINED)},
    {"undefined", is_kind, {0}, KIND(WF_UNDEFINED)},
    {"none", is_kind, {0}, KIND(WF_NONE)},
    {"string", is_kind, {0}, KIND(WF_STRING)},
    {"mapping", is_kind, {0}, KIND(WF_DICT)},
    {"boolean", is_kind, {0}, KIND(WF_BOOLEAN)},
    {"integer", is_kind, {0}, KIND(WF_INTEGER)},
    {"float", is_kind, {0}, KIND(WF_REAL)},
    {"number", is_kind, {0}, NUMBERS},
    {"sequence", is_kind, {0}, SEQUENCES},
    {"iterable", is_kind, {0}, SEQUENCES | KIND(WF_GENERATOR) | KIND(WF_LOOP)},
    {"callable", is_kind, {0}, CALLABLES},
    {"true", is_boolean, {0}, true},
    {"false", is_boolean, {0}, false},
    {"odd", leaves_remainder, {0}, 1},
    {"even", leaves_remainder},
    {"divisibleby", leaves_remainder, {"num"}},
    {"lower", as_method, {0}, IS_LOWER},
    {"upper", as_method, {0}, IS_UPPER},
    {"sameas", is_same, {"other"}},
    {"in", compare, {"seq"}, IN},
    {"equalto", compare, {"other"}, EQ},
    {"eq", compare, {"other"}, EQ},
    {"==", compare, {"other"}, EQ},
    {"ne", compare, {"other"}, NE},
    {"!=", compare, {"other"}, NE},
    {"lessthan", compare, {"other"}, LT},
    {"lt", compare, {"other"}, LT},
    {"<", compare, {"other"}, LT},
    {"le", compare, {"other"}, LE},
    {"<=", compare, {"other"}, LE},
    {"greaterthan", compare, {"other"}, GT},
    {"gt", compare, {"other"}, GT},
    {">", compare, {"other"}, GT},
    {"ge", compare, {"other"}, GE},
    {">=", compare, {"other"}, GE},
    {0},
};
