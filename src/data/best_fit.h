/* Bin packing by best-fit decreasing, in O(count + capacity). */
#ifndef WF_DATA_BEST_FIT_H
#define WF_DATA_BEST_FIT_H

#include "base/error.h"

/* On entry `items` holds sizes from 0 to `capacity`; one of size 0 goes in no bin. On return each
 * holds the index of the next item in its bin, which is greater than its own, or -1. */
weft_status wf_best_fit(int64_t *items, int64_t count, int64_t capacity);

#endif
