#include "text/pattern.h"

#include "base/memory.h"
#include "text/unicode.h"

#include <string.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

/* How far one search may backtrack. */
enum {
    SPARE_STEPS = 1000000,
    STEPS_PER_BYTE = 100
};

struct wf_pattern {
    pcre2_code *code;
    wf_buffer source;
    bool is_literal;
    bool has_machine_code;
};

struct wf_matcher {
    pcre2_match_data *data;
    pcre2_match_context *context;
    const PCRE2_SIZE *range; /* of the latest match, inside `data` */
};

typedef struct reason {
    char text[160];
} reason;

static reason reason_for(int error) {
    reason out = {{0}};
    pcre2_get_error_message(error, (PCRE2_UCHAR *)out.text, sizeof out.text);
    return out;
}

static weft_status compile(wf_pattern *pattern, const wf_buffer *text, uint32_t options) {
    pcre2_compile_context *context = pcre2_compile_context_create(NULL);
    if (!context)
        return wf_fail(WEFT_ERROR_MEMORY, "out of memory while compiling a pattern");
    pcre2_set_newline(context, PCRE2_NEWLINE_LF);
    int error;
    PCRE2_SIZE offset;
    pattern->code = pcre2_compile((PCRE2_SPTR)text->data, text->length, options | PCRE2_UTF, &error,
                                  &offset, context);
    pcre2_compile_context_free(context);
    if (!pattern->code)
        return wf_fail(WEFT_ERROR_UNSUPPORTED, "%s", reason_for(error).text);
    /* Where the system forbids generated code, the interpreter finds the same matches. */
    pattern->has_machine_code = pcre2_jit_compile(pattern->code, PCRE2_JIT_COMPLETE) == 0;
    return WEFT_OK;
}

static weft_status compile_regex(wf_pattern *pattern) {
    wf_buffer translated = {0};
    weft_status status = wf_pattern_translate(&translated, pattern->source.data);
    if (status == WEFT_OK)
        status = compile(pattern, &translated, PCRE2_UCP | PCRE2_MULTILINE);
    wf_buffer_release(&translated);
    return status;
}

static weft_status open_pattern(wf_pattern **out, wf_bytes source, bool is_literal) {
    *out = NULL;
    if (source.length == 0 || (!is_literal && memchr(source.data, 0, source.length)))
        return wf_fail(WEFT_ERROR_UNSUPPORTED, "a pattern is empty or holds a NUL");
    wf_pattern *pattern;
    WF_TRY(WF_NEW(pattern, 1));
    pattern->is_literal = is_literal;
    weft_status status = wf_buffer_append(&pattern->source, source.data, source.length);
    if (status == WEFT_OK)
        status =
            is_literal ? compile(pattern, &pattern->source, PCRE2_LITERAL) : compile_regex(pattern);
    if (status != WEFT_OK) {
        wf_pattern_close(pattern);
        return wf_fail_within(status, "the pattern %.*s", (int)wf_min(300, (int64_t)source.length),
                              source.data);
    }
    *out = pattern;
    return WEFT_OK;
}

weft_status wf_pattern_literal(wf_pattern **out, wf_bytes text) {
    return open_pattern(out, text, true);
}

weft_status wf_pattern_regex(wf_pattern **out, const char *source) {
    return open_pattern(out, (wf_bytes){source, strlen(source)}, false);
}

weft_status wf_pattern_read(wf_pattern **out, const json_t *component) {
    const json_t *json = wf_field(component, "pattern");
    bool is_literal = wf_field(json, "String") != NULL;
    wf_bytes source = wf_json_bytes(wf_field(json, is_literal ? "String" : "Regex"));
    if (!source.data)
        return wf_fail(WEFT_ERROR_FORMAT, "\"pattern\" must hold a \"String\" or a \"Regex\"");
    return open_pattern(out, source, is_literal);
}

void wf_pattern_close(wf_pattern *pattern) {
    if (!pattern)
        return;
    pcre2_code_free(pattern->code);
    wf_buffer_release(&pattern->source);
    wf_free(pattern);
}

const char *wf_pattern_regex_source(const wf_pattern *pattern) {
    return pattern->is_literal ? NULL : pattern->source.data;
}

const wf_buffer *wf_pattern_literal_text(const wf_pattern *pattern) {
    return pattern->is_literal ? &pattern->source : NULL;
}

weft_status wf_matcher_open(wf_matcher **out) {
    *out = NULL;
    wf_matcher *matcher;
    WF_TRY(WF_NEW(matcher, 1));
    matcher->data = pcre2_match_data_create(1, NULL);
    matcher->context = pcre2_match_context_create(NULL);
    if (!matcher->data || !matcher->context) {
        wf_matcher_close(matcher);
        return wf_fail(WEFT_ERROR_MEMORY, "out of memory while preparing to match patterns");
    }
    matcher->range = pcre2_get_ovector_pointer(matcher->data);
    *out = matcher;
    return WEFT_OK;
}

void wf_matcher_close(wf_matcher *matcher) {
    if (!matcher)
        return;
    pcre2_match_data_free(matcher->data);
    pcre2_match_context_free(matcher->context);
    wf_free(matcher);
}

/* Machine code has 32 KiB of stack. A match that needs more goes to the interpreter's heap. */
static int search(wf_matcher *matcher, const wf_pattern *pattern, wf_bytes text, size_t from) {
    PCRE2_SPTR subject = (PCRE2_SPTR)text.data;
    /* A fixed limit would take one pass over a very long run of spaces for a runaway. */
    int64_t steps = SPARE_STEPS + STEPS_PER_BYTE * (int64_t)(text.length - from);
    pcre2_set_match_limit(matcher->context, (uint32_t)wf_min(steps, UINT32_MAX));
    if (pattern->has_machine_code) {
        int result = pcre2_jit_match(pattern->code, subject, text.length, from, 0, matcher->data,
                                     matcher->context);
        if (result != PCRE2_ERROR_JIT_STACKLIMIT)
            return result;
    }
    return pcre2_match(pattern->code, subject, text.length, from, PCRE2_NO_UTF_CHECK | PCRE2_NO_JIT,
                       matcher->data, matcher->context);
}

weft_status wf_pattern_next(wf_match *match, wf_matcher *matcher, const wf_pattern *pattern,
                            wf_bytes text) {
    size_t from = match->end;
    int result = search(matcher, pattern, text, from);
    /* An empty match does not count right after another match. */
    if (result >= 0 && match->found && matcher->range[1] == from) {
        result = PCRE2_ERROR_NOMATCH;
        if (from < text.length) {
            wf_utf8_next(text.data, &from);
            result = search(matcher, pattern, text, from);
        }
    }
    if (result >= 0)
        *match = (wf_match){matcher->range[0], matcher->range[1], true};
    else if (result == PCRE2_ERROR_NOMATCH)
        *match = (wf_match){text.length, text.length, false};
    else
        return wf_fail(WEFT_ERROR_UNSUPPORTED, "the tokenizer's pattern %s fails on this text: %s",
                       pattern->source.data, reason_for(result).text);
    return WEFT_OK;
}
