/* Character encodings: which one a file is in, and how it becomes UTF-8. */
#ifndef WF_DATA_ENCODING_H
#define WF_DATA_ENCODING_H

#include "text/unicode.h"

enum {
    WF_LARGEST_EXPANSION = 3 /* bytes of UTF-8 for each byte decoded */
};

typedef struct wf_encoding {
    const char *name;

    /* Appends to `out`, which has room, and returns how many bytes of `raw` it used. Until the file
     * has `ended` it leaves what may be incomplete. Whatever is malformed comes out as bad UTF-8.
     */
    size_t (*decode)(wf_buffer *out, wf_bytes raw, bool ended, const struct wf_encoding *self);
    size_t unit_size;
    bool big_endian;
} wf_encoding;

/* wf_encoding_ascii stands for a file that has no byte-order mark and has been ASCII so far. */
extern const wf_encoding wf_encoding_ascii, wf_encoding_utf8, wf_encoding_windows_1252;

/* From the start of a file. */
const wf_encoding *wf_encoding_of(size_t *mark_size, wf_bytes start);

/* What a file that has been ASCII turns out to be, given the bytes that come next. `*first` is the
 * place of the first byte beyond ASCII. */
const wf_encoding *wf_encoding_after_ascii(size_t *first, wf_bytes raw, bool ended);

#endif
