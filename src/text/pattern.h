/* The patterns of tokenizer.json. They are written for Oniguruma, and run here on PCRE2. */
#ifndef WF_TEXT_PATTERN_H
#define WF_TEXT_PATTERN_H

#include "text/fields.h"

typedef struct wf_pattern wf_pattern;

weft_status wf_pattern_literal(wf_pattern **out, wf_bytes text);
weft_status wf_pattern_regex(wf_pattern **out, const char *source);

/* From a component's "pattern": {"String": ...} or {"Regex": ...}. */
weft_status wf_pattern_read(wf_pattern **out, const json_t *component);
void wf_pattern_close(wf_pattern *pattern);

/* What the pattern was made from; each is NULL for the other kind. */
const char *wf_pattern_regex_source(const wf_pattern *pattern);
const wf_buffer *wf_pattern_literal_text(const wf_pattern *pattern);

/* Appends to `out` what means the same to PCRE2 as `source` does to Oniguruma, or refuses it. */
weft_status wf_pattern_translate(wf_buffer *out, const char *source);

/* One thread's working memory, for any patterns. */
typedef struct wf_matcher wf_matcher;

weft_status wf_matcher_open(wf_matcher **out);
void wf_matcher_close(wf_matcher *matcher);

/* Zeroed, it stands before the first match. */
typedef struct wf_match {
    size_t start;
    size_t end;
    bool found;
} wf_match;

/* Moves to the next match in valid UTF-8. Past the last, `found` is false and `start` and `end` are
 * the text's length. */
weft_status wf_pattern_next(wf_match *match, wf_matcher *matcher, const wf_pattern *pattern,
                            wf_bytes text);

#endif
