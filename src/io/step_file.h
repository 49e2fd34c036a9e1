/* Searching a file of records whose steps never fall, in time that does not grow with the run. */
#ifndef WF_IO_STEP_FILE_H
#define WF_IO_STEP_FILE_H

#include "io/file.h"

/* Zeroed, it is no record. */
typedef struct wf_step_record {
    int64_t begin, end; /* bytes of the file */
    int64_t step;
} wf_step_record;

/* Finds the first whole record that begins in [from, before), in a file of `size` bytes. `from` may
 * be anywhere, and what is torn or foreign is passed over. `*out` arrives zeroed. */
typedef weft_status (*wf_record_finder)(wf_step_record *out, const wf_file *file, int64_t size,
                                        int64_t from, int64_t before);

/* The last whole record whose step is at most `step`. */
weft_status wf_step_file_search(wf_step_record *out, const wf_file *file, int64_t step,
                                wf_record_finder find);

/* Drops all that follows byte `end`, durably. A file with nothing there is left untouched. */
weft_status wf_step_file_cut(wf_file *file, int64_t end);

#endif
