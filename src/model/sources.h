/* Where a model's files, and its adapter's, have each of its tensors. */
#ifndef WF_MODEL_SOURCES_H
#define WF_MODEL_SOURCES_H

#include "io/safetensors.h"
#include "model/model.h"

/* A tied tensor may be there under both names. */
typedef struct wf_source {
    const wf_tensor_entry *entry, *twin; /* with neither, it is drawn at random */
    const wf_safetensors *file;
    const char *folder;
    bool is_fused;     /* the entry is [experts, rows, columns], */
    int64_t first_row; /* and this expert's matrix begins at this one of its rows */
} wf_source;

/* Zeroed, it is closed. The files stay open, so they may be moved or deleted meanwhile. */
typedef struct wf_sources {
    const weft_model *model;
    wf_safetensors *file, *adapter_file; /* each may be NULL */
    wf_source *items;                    /* by stored tensor */
} wf_sources;

/* Refuses a tensor that is missing, unexplained or misshapen. Close it whatever the result. */
weft_status wf_sources_open(wf_sources *all, const weft_model *model);
void wf_sources_close(wf_sources *all);

/* Elements [first, first + count) of a box of stored tensor `index`, which has an entry. */
weft_status wf_sources_read(float *out, const wf_sources *all, size_t index, wf_box box,
                            int64_t first, int64_t count);

/* Whether `weights`, by parameter, hold a frozen tensor less exactly than its file does. */
bool wf_sources_were_rounded(const wf_sources *all, const wf_tensor *weights);

/* `values` are elements [first, first + count) of `stored`, as `weights` hold them. If they were
 * rounded, this replaces them by the file's own, and fails if those no longer round to them. Closed
 * sources leave them as they are. */
weft_status wf_sources_restore(float *values, const wf_sources *all, const wf_stored_tensor *stored,
                               const wf_tensor *weights, int64_t first, int64_t count);

#endif
