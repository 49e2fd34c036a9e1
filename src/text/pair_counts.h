/* How often each pair of neighbouring symbols occurs in a set of words, kept up as pairs merge. */
#ifndef WF_TEXT_PAIR_COUNTS_H
#define WF_TEXT_PAIR_COUNTS_H

#include "text/table.h"

typedef struct wf_pair_counts wf_pair_counts;

/* Word i occurs `frequencies[i]` times, and its bytes are its first symbols. Both are borrowed
 * until the counts are closed. */
weft_status wf_pair_counts_open(wf_pair_counts **out, const wf_strings *words,
                                const int64_t *frequencies);
void wf_pair_counts_close(wf_pair_counts *counts);

typedef struct wf_counted_pair {
    int32_t left;
    int32_t right;
    int64_t count;
} wf_counted_pair;

/* The most frequent pair, and among equals the one met first. Its count is 0 when there is none. */
weft_status wf_pair_counts_best(wf_counted_pair *out, wf_pair_counts *counts);

/* Puts `merged` for the pair in every word, from the left. */
weft_status wf_pair_counts_merge(wf_pair_counts *counts, wf_counted_pair pair, int32_t merged);

#endif
