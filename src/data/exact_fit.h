/* Bin packing for items that are all sizeable, such as chats. Best-fit decreasing then ends with
 * gaps that no item is small enough for; this fills one bin at a time, exactly where it can. */
#ifndef WF_DATA_EXACT_FIT_H
#define WF_DATA_EXACT_FIT_H

#include "base/error.h"

/* `items` is as for wf_best_fit. If the sizes are too varied to search in about a second, `*done`
 * is false and `items` holds nothing of use. */
weft_status wf_exact_fit(bool *done, int64_t *items, int64_t count, int64_t capacity);

#endif
