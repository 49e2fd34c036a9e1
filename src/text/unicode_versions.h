/* Where the Unicode of the system's libraries differs from that of `tokenizers`, which splits text
 * by Unicode 16 and normalizes it by Unicode 9. The reference tests try every character. */
#ifndef WF_TEXT_UNICODE_VERSIONS_H
#define WF_TEXT_UNICODE_VERSIONS_H

#include <weft/common.h>

/* The characters that came after Unicode 14 and no later than 16, in order. */
extern const struct wf_recent_range {
    int32_t first;
    int32_t last;
    char category[3];
} wf_recent_ranges[];
extern const size_t wf_recent_range_count;

/* Whether normalization must treat as unassigned a character that later versions reorder, take
 * apart or compose. */
bool wf_is_too_recent_to_normalize(int32_t code);

#endif
