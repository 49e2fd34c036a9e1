/* Dividing a source's rows between training and validation. */
#include "data/rows.h"

#include "base/memory.h"

#include <math.h>

__extension__ typedef unsigned __int128 wide_product;

weft_status wf_rows_count_split(int64_t *out, int64_t all, const wf_rows_request *request) {
    *out = all;
    if (request->fraction == 0 || all == 0)
        return WEFT_OK;
    if (all == 1)
        return wf_fail(WEFT_ERROR_SETTINGS,
                       "%s fills only one row, which eval.fraction cannot divide; add data, lower "
                       "data.seq_len, or give eval.path",
                       request->path);
    int64_t held = wf_min(wf_max(llround(request->fraction * (double)all), 1), all - 1);
    *out = request->split == WEFT_SPLIT_EVAL ? held : all - held;
    return WEFT_OK;
}

int64_t wf_rows_in_split(weft_split split, int64_t index, int64_t count, int64_t all) {
    wide_product total = (uint64_t)all, own = (uint64_t)count;
    if (split == WEFT_SPLIT_EVAL)
        return (int64_t)((uint64_t)index * total / own);
    return (int64_t)((((uint64_t)index + 1) * total - 1) / own);
}
