/* Owned strings, a growing byte buffer, and numbers written for people. */
#ifndef WF_BASE_TEXT_H
#define WF_BASE_TEXT_H

#include "base/error.h"

/* `*out` is the caller's to wf_free. Copying NULL gives NULL. */
weft_status wf_text_copy(char **out, const char *text);
weft_status wf_text_format(char **out, const char *format, ...) WF_PRINTF(2, 3);

bool wf_text_starts_with(const char *text, const char *prefix);
bool wf_text_ends_with(const char *text, const char *suffix);

/* Zeroed, it is empty. After any append, `data` has a terminator beyond `length`. */
typedef struct wf_buffer {
    char *data;
    size_t length;
    size_t capacity;
} wf_buffer;

weft_status wf_buffer_append(wf_buffer *buffer, const void *bytes, size_t length);
weft_status wf_buffer_format(wf_buffer *buffer, const char *format, ...) WF_PRINTF(2, 3);
void wf_buffer_release(wf_buffer *buffer);

/* Returned by value, for use as an argument: wf_log_info("%s", wf_label_bytes(n).text). */
typedef struct wf_label {
    char text[32];
} wf_label;

wf_label wf_label_bytes(int64_t bytes); /* "1.5 GiB" */
wf_label wf_label_count(int64_t count); /* "1,234,567" */

#endif
