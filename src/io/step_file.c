#include "io/step_file.h"

weft_status wf_step_file_search(wf_step_record *out, const wf_file *file, int64_t step,
                                wf_record_finder find) {
    int64_t size;
    WF_TRY(wf_file_size(&size, file));
    /* Every record that begins at `high` or later is beyond the step. */
    wf_step_record last = {0};
    for (int64_t high = size; last.end < high;) {
        int64_t middle = last.end + (high - last.end) / 2;
        wf_step_record next = {0};
        WF_TRY(find(&next, file, size, middle, high));
        if (next.end > 0 && next.step <= step)
            last = next;
        else
            high = middle;
    }
    *out = last;
    return WEFT_OK;
}

weft_status wf_step_file_cut(wf_file *file, int64_t end) {
    int64_t size;
    WF_TRY(wf_file_size(&size, file));
    if (size <= end)
        return WEFT_OK;
    WF_TRY(wf_file_truncate(file, end));
    return wf_file_sync(file);
}
