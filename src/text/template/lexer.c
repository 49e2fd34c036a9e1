#include "text/template/syntax.h"

#include "base/memory.h"
#include "text/unicode.h"

#include <string.h>

typedef struct lexer {
    wf_work *work;
    wf_bytes source; /* with a terminator */
    size_t at;
    wf_lexeme *items;
    size_t count, capacity;
} lexer;

static bool is_one_of(char byte, const char *set) {
    return byte && strchr(set, byte);
}

static bool sees(const lexer *in, const char *text) {
    return wf_text_starts_with(in->source.data + in->at, text);
}

static wf_bytes advance(lexer *in, size_t length) {
    wf_bytes passed = wf_bytes_part(in->source, in->at, in->at + length);
    for (size_t i = 0; i < length; i++)
        in->work->line += passed.data[i] == '\n';
    in->at += length;
    return passed;
}

static size_t after_space(const lexer *in, size_t at) {
    return in->source.length -
           wf_bytes_strip(wf_bytes_part(in->source, at, in->source.length), WF_LEFT).length;
}

static void add(lexer *in, wf_lexeme_kind kind, wf_bytes text, wf_value value) {
    if (wf_work_spend(in->work, 8) &&
        wf_work_check(in->work, WF_RESERVE(in->items, in->capacity, in->count + 1)))
        in->items[in->count++] = (wf_lexeme){kind, in->work->line, text, value};
}

static void add_plain(lexer *in, wf_lexeme_kind kind, wf_bytes text) {
    add(in, kind, text, wf_string(text));
}

/* The text up to `end`, where a tag or the source's end is, less the space that the tag takes. */
static void read_text(lexer *in, size_t end) {
    const char *tag = in->source.data + end;
    bool starts_line = in->at == 0 || in->source.data[in->at - 1] == '\n';
    wf_bytes text = advance(in, end - in->at);
    if (end < in->source.length && tag[2] == '-') {
        text = wf_bytes_strip(text, WF_RIGHT);
    } else if (end < in->source.length && tag[2] != '+' && tag[1] != '{') {
        size_t line = text.length;
        while (line > 0 && text.data[line - 1] != '\n')
            line--;
        if ((line > 0 || starts_line) &&
            wf_bytes_strip(wf_bytes_part(text, line, text.length), WF_LEFT).length == 0)
            text.length = line;
    }
    if (text.length > 0)
        add_plain(in, WF_LEXEME_TEXT, text);
}

/* Moves past a tag's closer, if it is next, and past the space that it takes. */
static bool close_tag(lexer *in, const char *closer) {
    char sign = in->source.data[in->at];
    bool is_block = closer[0] != '}', has_sign = sign == '-' || (sign == '+' && is_block);
    if (!wf_text_starts_with(in->source.data + in->at + has_sign, closer))
        return false;
    advance(in, 2U + has_sign);
    if (sign == '-')
        advance(in, after_space(in, in->at) - in->at);
    else if (!has_sign && is_block && sees(in, "\n"))
        advance(in, 1);
    return true;
}

static int32_t read_digits(lexer *in, int base, int least, int most) {
    static const char digits[] = "0123456789abcdef";
    int64_t code = 0;
    int count = 0;
    for (; count < most && in->source.data[in->at] >= '0'; count++, in->at++) {
        const char *digit = memchr(digits, in->source.data[in->at] | ' ', (size_t)base);
        if (!digit)
            break;
        code = code * base + (digit - digits);
    }
    if (count >= least && code <= 0x10ffff && (code < 0xd800 || code > 0xdfff))
        return (int32_t)code;
    wf_work_fail(in->work, "a string has an escape that is no character");
    return 0;
}

/* After the backslash. One that starts no escape stands for itself. */
static void read_escape(lexer *in) {
    static const char letters[] = "\\'\"abfnrtv", meanings[] = "\\'\"\a\b\f\n\r\t\v";
    char letter = in->source.data[in->at];
    if (is_one_of(letter, "01234567")) {
        wf_work_put_character(in->work, read_digits(in, 8, 1, 3));
    } else if (is_one_of(letter, "xuU")) {
        int digits = letter == 'x' ? 2 : letter == 'u' ? 4 : 8;
        in->at++;
        wf_work_put_character(in->work, read_digits(in, 16, digits, digits));
    } else if (is_one_of(letter, letters)) {
        in->at++;
        wf_work_put_character(in->work, meanings[strchr(letters, letter) - letters]);
    } else if (letter == '\n') {
        advance(in, 1);
    } else if (letter == 'N') {
        wf_work_unsupported(in->work, "escape", wf_bytes_of("\\N"));
    } else {
        wf_work_put(in->work, "\\");
    }
}

static void read_string(lexer *in) {
    size_t from = in->at, start = in->work->text.length;
    char quote = in->source.data[in->at++];
    int line = in->work->line;
    while (in->at < in->source.length && in->source.data[in->at] != quote) {
        wf_bytes byte = advance(in, 1);
        if (byte.data[0] == '\\')
            read_escape(in);
        else
            wf_work_write(in->work, byte);
    }
    if (in->at == in->source.length) {
        in->work->line = line;
        wf_work_fail(in->work, "a string is not closed");
        return;
    }
    add(in, WF_LEXEME_LITERAL, wf_bytes_part(in->source, from, ++in->at),
        wf_work_take(in->work, start));
}

static void read_number(lexer *in) {
    static const char digits[] = "0123456789", spaced[] = "0123456789_";
    const char *text = in->source.data + in->at;
    size_t whole = strspn(text, spaced), length = whole;
    if (text[-1] != '.' && text[length] == '.' && is_one_of(text[length + 1], digits))
        length += 1 + strspn(text + length + 1, spaced);
    if (is_one_of(text[length], "eE")) {
        size_t power = length + 1 + is_one_of(text[length + 1], "+-");
        length = is_one_of(text[power], digits) ? power + strspn(text + power, digits) : length;
    }
    wf_bytes number = advance(in, length);
    wf_value value = length > whole ? wf_real(0) : wf_integer(0);
    bool fits = length == whole || wf_read_real(&value.real, number);
    for (size_t i = 0; fits && length == whole && i < length; i++)
        fits = text[i] == '_' ||
               (!__builtin_mul_overflow(value.integer, 10, &value.integer) &&
                !__builtin_add_overflow(value.integer, text[i] - '0', &value.integer));
    if (!fits)
        wf_work_unsupported(in->work, "number", number);
    add(in, WF_LEXEME_LITERAL, number, value);
}

static size_t name_length(const lexer *in) {
    size_t end = in->at;
    for (size_t at = end; at < in->source.length && wf_is_word(wf_utf8_next(in->source.data, &at));)
        end = at;
    return end - in->at;
}

static void read_symbol(lexer *in) {
    static const char *const pairs[] = {"//", "**", "==", "!=", "<=", ">="};
    size_t length = 1;
    for (size_t i = 0; i < WF_COUNT(pairs); i++)
        length += sees(in, pairs[i]);
    if (length == 1 && !is_one_of(in->source.data[in->at], "+-*/%~<>=.,:|()[]{}")) {
        size_t end = in->at;
        wf_work_fail(in->work, "unexpected character U+%04X",
                     (unsigned)wf_utf8_next(in->source.data, &end));
    }
    add_plain(in, WF_LEXEME_SYMBOL, advance(in, length));
}

static void read_tag(lexer *in, const char *closer) {
    int line = in->work->line;
    for (int braces = 0; wf_work_ok(in->work);) {
        advance(in, after_space(in, in->at) - in->at);
        char byte = in->source.data[in->at];
        if (braces == 0 && close_tag(in, closer)) {
            add_plain(in, WF_LEXEME_SYMBOL, wf_bytes_of(closer));
            return;
        }
        braces += (byte == '{') - (byte == '}');
        if (in->at == in->source.length) {
            in->work->line = line;
            wf_work_fail(in->work, "a tag is not closed with %s", closer);
        } else if (byte == '"' || byte == '\'') {
            read_string(in);
        } else if (byte >= '0' && byte <= '9') {
            read_number(in);
        } else if (name_length(in) > 0) {
            add_plain(in, WF_LEXEME_NAME, advance(in, name_length(in)));
        } else {
            read_symbol(in);
        }
    }
}

static void skip_comment(lexer *in) {
    size_t end = wf_bytes_find(in->source, wf_bytes_of("#}"), in->at);
    if (end == SIZE_MAX) {
        wf_work_fail(in->work, "a comment is not closed");
        return;
    }
    advance(in, end - in->at - (end > in->at && is_one_of(in->source.data[end - 1], "+-")));
    close_tag(in, "#}");
}

/* If the block tag that opens at `at` holds only that word, where its closer is; otherwise 0. */
static size_t find_closer(const lexer *in, size_t at, const char *word) {
    at = after_space(in, at + 2 + is_one_of(in->source.data[at + 2], "+-"));
    if (!wf_text_starts_with(in->source.data + at, word))
        return 0;
    at = after_space(in, at + strlen(word));
    return wf_text_starts_with(in->source.data + at + is_one_of(in->source.data[at], "+-"), "%}")
               ? at
               : 0;
}

/* From the closer of {% raw %}, which keeps a newline that follows it. */
static void read_raw(lexer *in) {
    if (sees(in, "%}"))
        advance(in, 2);
    else
        close_tag(in, "%}");
    for (size_t at = in->at; (at = wf_bytes_find(in->source, wf_bytes_of("{%"), at)) != SIZE_MAX;
         at++) {
        size_t closer = find_closer(in, at, "endraw");
        if (closer > 0) {
            read_text(in, at);
            advance(in, closer - at);
            close_tag(in, "%}");
            return;
        }
    }
    wf_work_fail(in->work, "'raw' has no 'endraw'");
}

static void read_text_and_tag(lexer *in) {
    const char *data = in->source.data;
    size_t end = in->at;
    while (end < in->source.length && !(data[end] == '{' && is_one_of(data[end + 1], "{%#")))
        end++;
    read_text(in, end);
    if (end == in->source.length)
        return;
    size_t raw = data[end + 1] == '%' ? find_closer(in, end, "raw") : 0;
    advance(in, raw > 0 ? raw - end : 2U + is_one_of(data[end + 2], "+-"));
    if (raw > 0) {
        read_raw(in);
    } else if (data[end + 1] == '#') {
        skip_comment(in);
    } else {
        add_plain(in, WF_LEXEME_SYMBOL, wf_bytes_part(in->source, end, end + 2));
        read_tag(in, data[end + 1] == '%' ? "%}" : "}}");
    }
}

/* Every kind of line end becomes a newline, and one at the very end goes. */
static wf_bytes unify_lines(wf_work *work, wf_bytes source) {
    for (size_t i = 0; i < source.length; i++) {
        bool is_return = source.data[i] == '\r';
        i += is_return && i + 1 < source.length && source.data[i + 1] == '\n';
        if (i + 1 < source.length || !(is_return || source.data[i] == '\n'))
            wf_work_write(work, is_return ? wf_bytes_of("\n") : wf_bytes_part(source, i, i + 1));
    }
    return wf_work_take(work, 0).text;
}

wf_lexeme *wf_lex(wf_work *work, wf_bytes source) {
    lexer in = {work, unify_lines(work, source)};
    size_t valid = wf_utf8_valid_length(in.source);
    if (valid < in.source.length) {
        advance(&in, valid);
        wf_work_fail(work, "not valid UTF-8");
    }
    while (wf_work_ok(work) && in.at < in.source.length)
        read_text_and_tag(&in);
    add_plain(&in, WF_LEXEME_END, wf_bytes_of("the end of the template"));
    return in.items;
}
