/* The methods of Python's strings. */
#include "text/template/builtin.h"

#include "text/unicode.h"

#include <utf8proc.h>

enum {
    SHARP_S = 0xdf,
    DOTTED_CAPITAL_I = 0x130,
    CAPITAL_SIGMA = 0x3a3,
    FINAL_SIGMA = 0x3c2
};

static bool is_space(int32_t code) {
    return wf_is_space(code) || (code >= 0x1c && code <= 0x1f);
}

/* With no `set`, whether it is white space. */
static bool is_among(int32_t code, const wf_bytes *set) {
    if (!set)
        return is_space(code);
    wf_utf8 character = wf_utf8_of(code);
    return wf_bytes_find(*set, (wf_bytes){character.data, character.length}, 0) != SIZE_MAX;
}

static wf_bytes strip_among(wf_bytes text, int sides, const wf_bytes *set) {
    size_t start = 0, end = text.length;
    for (size_t at = start;
         (sides & WF_LEFT) && at < end && is_among(wf_utf8_next(text.data, &at), set);)
        start = at;
    for (size_t at = end;
         (sides & WF_RIGHT) && at > start && is_among(wf_utf8_previous(text.data, &at), set);)
        end = at;
    return wf_bytes_part(text, start, end);
}

wf_bytes wf_bytes_strip(wf_bytes text, int sides) {
    return strip_among(text, sides, NULL);
}

static wf_value strip(const wf_call *call) {
    if (!wf_value_is_given(call->at[0]))
        return wf_string(wf_bytes_strip(call->self.text, call->variant));
    wf_bytes set = wf_value_text(call->work, call->at[0]);
    return wf_string(strip_among(call->self.text, call->variant, &set));
}

static size_t find_last(wf_bytes text, wf_bytes part) {
    for (size_t end = text.length + 1; end-- > part.length;)
        if (wf_bytes_start_with(wf_bytes_part(text, end - part.length, end), part))
            return end - part.length;
    return SIZE_MAX;
}

/* The separator nearest to that side: any white space if it is empty. False if there is none. */
static bool find_separator(wf_span *out, wf_bytes text, wf_bytes separator, int side) {
    if (separator.length > 0) {
        out->start =
            side == WF_LEFT ? wf_bytes_find(text, separator, 0) : find_last(text, separator);
        out->end = out->start + separator.length;
        return out->start != SIZE_MAX;
    }
    for (size_t at = 0; side == WF_LEFT && at < text.length;) {
        out->start = at;
        if (is_space(wf_utf8_next(text.data, &at)))
            return (out->end = at) > 0;
    }
    for (size_t at = text.length; side == WF_RIGHT && at > 0;) {
        out->end = at;
        if (is_space(wf_utf8_previous(text.data, &at)))
            return (out->start = at) < text.length;
    }
    return false;
}

/* Counts the pieces, in the order in which they are cut off, and stores them if there is `out`. */
static size_t cut_pieces(wf_value *out, wf_bytes rest, wf_bytes separator, int64_t most, int side) {
    for (size_t count = 0;; count++) {
        if (separator.length == 0 && (rest = wf_bytes_strip(rest, side)).length == 0)
            return count;
        wf_span cut;
        bool is_last = (int64_t)count == most || !find_separator(&cut, rest, separator, side);
        wf_bytes piece = rest;
        if (!is_last) {
            wf_bytes before = wf_bytes_part(rest, 0, cut.start);
            wf_bytes after = wf_bytes_part(rest, cut.end, rest.length);
            piece = side == WF_LEFT ? before : after;
            rest = side == WF_LEFT ? after : before;
        }
        if (out)
            out[count] = wf_string(piece);
        if (is_last)
            return count + 1;
    }
}

static wf_value split(const wf_call *call) {
    wf_work *work = call->work;
    bool by_spaces = !wf_value_is_given(call->at[0]);
    wf_bytes separator = by_spaces ? wf_bytes_of("") : wf_value_text(work, call->at[0]);
    int64_t most = call->at[1].kind == WF_ABSENT ? -1 : wf_value_integer(work, call->at[1]);
    if (!by_spaces && separator.length == 0)
        return wf_work_fail(work, "cannot split at an empty separator");
    size_t count = cut_pieces(NULL, call->self.text, separator, most, call->variant);
    wf_value list = wf_list_new(work, WF_LIST, count);
    wf_value *pieces = list.list.items;
    if (!pieces)
        return list;
    list.list.count = cut_pieces(pieces, call->self.text, separator, most, call->variant);
    for (size_t i = 0; call->variant == WF_RIGHT && i < count / 2; i++) {
        wf_value piece = pieces[i];
        pieces[i] = pieces[count - 1 - i];
        pieces[count - 1 - i] = piece;
    }
    return list;
}

static wf_value partition(const wf_call *call) {
    wf_bytes text = call->self.text, separator = wf_value_text(call->work, call->at[0]);
    if (separator.length == 0)
        return wf_work_fail(call->work, "cannot split at an empty separator");
    wf_span cut;
    if (!find_separator(&cut, text, separator, call->variant))
        cut.start = cut.end = call->variant == WF_LEFT ? text.length : 0;
    const size_t bounds[] = {0, cut.start, cut.end, text.length};
    wf_value parts = wf_list_new(call->work, WF_TUPLE, 3);
    for (int i = 0; i < 3; i++)
        wf_list_add(call->work, &parts, wf_string(wf_bytes_part(text, bounds[i], bounds[i + 1])));
    return parts;
}

static bool ends_line(int32_t code) {
    return (code >= '\n' && code <= '\r') || (code >= 0x1c && code <= 0x1e) || code == 0x85 ||
           code == 0x2028 || code == 0x2029;
}

static wf_value splitlines(const wf_call *call) {
    wf_bytes text = call->self.text;
    size_t most = 1;
    for (size_t at = 0; at < text.length;)
        most += ends_line(wf_utf8_next(text.data, &at));
    wf_value lines = wf_list_new(call->work, WF_LIST, most);
    for (size_t start = 0, at = 0; start < text.length; start = at) {
        size_t end = at;
        while (at < text.length && !ends_line(wf_utf8_next(text.data, &at)))
            end = at;
        at += end < at && at < text.length && text.data[end] == '\r' && text.data[at] == '\n';
        end = wf_value_is_true(call->at[0]) ? at : end;
        wf_list_add(call->work, &lines, wf_string(wf_bytes_part(text, start, end)));
    }
    return lines;
}

static bool has_affix(wf_bytes text, wf_bytes affix, int side) {
    if (side == WF_RIGHT && affix.length <= text.length)
        text = wf_bytes_part(text, text.length - affix.length, text.length);
    return wf_bytes_start_with(text, affix);
}

static wf_value test_affix(const wf_call *call) {
    wf_value given = call->at[0];
    wf_values affixes = given.kind == WF_TUPLE ? given.list : (wf_values){&given, 1};
    for (size_t i = 0; i < affixes.count; i++)
        if (has_affix(call->self.text, wf_value_text(call->work, affixes.items[i]), call->variant))
            return wf_boolean(true);
    return wf_boolean(false);
}

static wf_value remove_affix(const wf_call *call) {
    wf_bytes text = call->self.text, affix = wf_value_text(call->work, call->at[0]);
    if (!has_affix(text, affix, call->variant))
        return call->self;
    size_t start = call->variant == WF_LEFT ? affix.length : 0;
    return wf_string(wf_bytes_part(text, start, start + text.length - affix.length));
}

static wf_value find(const wf_call *call) {
    wf_bytes text = call->self.text, part = wf_value_text(call->work, call->at[0]);
    size_t at = call->variant == WF_LEFT ? wf_bytes_find(text, part, 0) : find_last(text, part);
    return wf_integer(at == SIZE_MAX ? -1
                                     : (int64_t)wf_character_count(wf_bytes_part(text, 0, at)));
}

static wf_value find_or_fail(const wf_call *call) {
    wf_value place = find(call);
    return place.integer < 0 ? wf_work_fail(call->work, "index: the substring is not there")
                             : place;
}

static wf_value count(const wf_call *call) {
    wf_bytes text = call->self.text, part = wf_value_text(call->work, call->at[0]);
    return wf_integer((int64_t)(part.length == 0 ? wf_character_count(text) + 1
                                                 : cut_pieces(NULL, text, part, -1, WF_LEFT) - 1));
}

static wf_value replace(const wf_call *call) {
    wf_work *work = call->work;
    wf_bytes text = call->self.text;
    wf_bytes old = wf_value_text(work, call->at[0]), new = wf_value_text(work, call->at[1]);
    int64_t most = wf_value_is_given(call->at[2]) ? wf_value_integer(work, call->at[2]) : -1;
    size_t start = work->text.length, copied = 0, from = 0, at;
    for (int64_t done = 0; done != most && (at = wf_bytes_find(text, old, from)) != SIZE_MAX;
         done++) {
        wf_work_write(work, wf_bytes_part(text, copied, at));
        wf_work_write(work, new);
        copied = from = at + old.length;
        if (old.length == 0 && from == text.length)
            break;
        if (old.length == 0)
            wf_utf8_next(text.data, &from);
    }
    wf_work_write(work, wf_bytes_part(text, copied, text.length));
    return wf_work_take(work, start);
}

static wf_value join(const wf_call *call) {
    wf_values all = wf_value_items(call->work, call->at[0]);
    size_t start = call->work->text.length;
    for (size_t i = 0; i < all.count; i++) {
        if (i > 0)
            wf_work_write(call->work, call->self.text);
        wf_work_write(call->work, wf_value_text(call->work, all.items[i]));
    }
    return wf_work_take(call->work, start);
}

enum letter_case {
    LOWER,
    UPPER,
    CAPITALIZED,
    TITLE
};

static bool is_lower(int32_t code) {
    return utf8proc_category(code) == UTF8PROC_CATEGORY_LL;
}

static bool is_upper(int32_t code) {
    return utf8proc_category(code) == UTF8PROC_CATEGORY_LU;
}

static bool has_case(int32_t code) {
    return is_lower(code) || is_upper(code);
}

static wf_value recase(wf_work *work, wf_bytes text, enum letter_case to) {
    size_t start = work->text.length;
    bool follows_letter = false;
    for (size_t at = 0; at < text.length;) {
        bool raises =
            to == UPPER || (to == CAPITALIZED && at == 0) || (to == TITLE && !follows_letter);
        int32_t code = wf_utf8_next(text.data, &at);
        size_t next = at;
        if (raises && code == SHARP_S)
            wf_work_put(work, to == UPPER ? "SS" : "Ss");
        else if (raises)
            wf_work_put_character(work,
                                  to == UPPER ? utf8proc_toupper(code) : utf8proc_totitle(code));
        else if (code == DOTTED_CAPITAL_I)
            wf_work_put(work, "i\xcc\x87");
        else if (code == CAPITAL_SIGMA && follows_letter &&
                 (at == text.length || !has_case(wf_utf8_next(text.data, &next))))
            wf_work_put_character(work, FINAL_SIGMA);
        else
            wf_work_put_character(work, utf8proc_tolower(code));
        follows_letter = has_case(code);
    }
    return wf_work_take(work, start);
}

wf_value wf_string_lower(wf_work *work, wf_bytes text) {
    return recase(work, text, LOWER);
}

static wf_value change_case(const wf_call *call) {
    return recase(call->work, call->self.text, (enum letter_case)call->variant);
}

static wf_value test_case(const wf_call *call) {
    bool has_lower = false, has_upper = false;
    for (size_t at = 0; at < call->self.text.length;) {
        int32_t code = wf_utf8_next(call->self.text.data, &at);
        has_lower |= is_lower(code);
        has_upper |= is_upper(code);
    }
    return wf_boolean(has_lower != has_upper && has_upper == (call->variant == UPPER));
}

enum character_class {
    SPACES = 1,
    DIGITS = 2,
    NUMERALS = 4,
    LETTERS = 8
};

static wf_value test_class(const wf_call *call) {
    bool holds = call->self.text.length > 0;
    for (size_t at = 0; holds && at < call->self.text.length;) {
        int32_t code = wf_utf8_next(call->self.text.data, &at);
        const char *category = utf8proc_category_string(code);
        holds =
            call->variant & ((is_space(code) ? SPACES : 0) | (category[0] == 'L' ? LETTERS : 0) |
                             (category[0] == 'N' ? NUMERALS : 0) |
                             (category[0] == 'N' && category[1] == 'd' ? DIGITS : 0));
    }
    return wf_boolean(holds);
}

const wf_builtin wf_string_methods[] = {
    {"strip", strip, {"chars"}, WF_LEFT | WF_RIGHT},
    {"lstrip", strip, {"chars"}, WF_LEFT},
    {"rstrip", strip, {"chars"}, WF_RIGHT},
    {"split", split, {"sep", "maxsplit"}, WF_LEFT},
    {"rsplit", split, {"sep", "maxsplit"}, WF_RIGHT},
    {"partition", partition, {"sep"}, WF_LEFT},
    {"rpartition", partition, {"sep"}, WF_RIGHT},
    {"splitlines", splitlines, {"keepends"}},
    {"startswith", test_affix, {"prefix"}, WF_LEFT},
    {"endswith", test_affix, {"suffix"}, WF_RIGHT},
    {"removeprefix", remove_affix, {"prefix"}, WF_LEFT},
    {"removesuffix", remove_affix, {"suffix"}, WF_RIGHT},
    {"find", find, {"sub"}, WF_LEFT},
    {"rfind", find, {"sub"}, WF_RIGHT},
    {"index", find_or_fail, {"sub"}, WF_LEFT},
    {"count", count, {"sub"}},
    {"replace", replace, {"old", "new", "count"}},
    {"join", join, {"iterable"}},
    {"format", wf_format_braces, {"*"}},
    {"lower", change_case, {0}, LOWER},
    {"upper", change_case, {0}, UPPER},
    {"capitalize", change_case, {0}, CAPITALIZED},
    {"title", change_case, {0}, TITLE},
    {"islower", test_case, {0}, LOWER},
    {"isupper", test_case, {0}, UPPER},
    {"isspace", test_class, {0}, SPACES},
    {"isdigit", test_class, {0}, DIGITS},
    {"isalpha", test_class, {0}, LETTERS},
    {"isalnum", test_class, {0}, LETTERS | NUMERALS},
    {0},
};
