/* Scalars for TensorBoard, as a folder of event files in which each tag has each step once. Files
 * that another program wrote in the folder are left alone. */
#ifndef WF_IO_EVENTS_H
#define WF_IO_EVENTS_H

#include "base/error.h"

typedef struct wf_events wf_events;

typedef struct wf_scalar {
    const char *tag;
    double value;
} wf_scalar;

/* Changes nothing on disk until the first write or trim. */
weft_status wf_events_open(wf_events **out, const char *folder);
void wf_events_close(wf_events *events);

/* The first write after opening or trimming takes the place of whatever the folder has from `step`
 * on. After that steps must not fall, and writing one again adds only its new tags. */
weft_status wf_events_write(wf_events *events, int64_t step, const wf_scalar *scalars,
                            size_t count);

/* Cuts the steps beyond `step`, and any torn record, out of the files. */
weft_status wf_events_trim(wf_events *events, int64_t step);

weft_status wf_events_sync(wf_events *events);

#endif
