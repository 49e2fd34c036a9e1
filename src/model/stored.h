/* A model's tensors as Hugging Face names and shapes them. One of those may hold several of the
 * graph's parameters, and hold them transposed, or be one expert's matrix of a stack; files and the
 * public API know only these. */
#ifndef WF_MODEL_STORED_H
#define WF_MODEL_STORED_H

#include "model/family.h"

enum {
    WF_MAX_STORED_PARTS = 3
};

typedef struct wf_stored_tensor {
    char *name;
    wf_shape shape;
    bool transposed;
    bool is_frozen, is_adapter;
    int part_count;
    size_t parts[WF_MAX_STORED_PARTS];       /* parameters, whose rows follow one another */
    int64_t first_rows[WF_MAX_STORED_PARTS]; /* where each begins */
    bool is_expert; /* its one part is a stack, whose other matrices lie beside it in the list */
    int64_t expert;
} wf_stored_tensor;

/* Zeroed, it is empty. */
typedef struct wf_stored_tensors {
    wf_stored_tensor *items;
    size_t count;
    json_t *places; /* from a name to its index */
} wf_stored_tensors;

/* The name under which the graph's parameter `name` is stored, for the caller to free. */
weft_status wf_stored_name(char **out, const wf_family *family, const char *name, int layer);

/* A stack's name with `expert` in place of its star. */
weft_status wf_expert_name(char **out, const char *name, int64_t expert);

/* They come in the order of their first parameters. Release the list even after a failure. */
weft_status wf_stored_list(wf_stored_tensors *out, const wf_family *family, const wf_graph *graph);
void wf_stored_release(wf_stored_tensors *list);

/* NULL when there is none. */
const wf_stored_tensor *wf_stored_find(const wf_stored_tensors *list, const char *name);

/* One part, as a view into `tensors`, which is by parameter. */
wf_tensor wf_stored_part(const wf_stored_tensor *stored, int part, const wf_tensor *tensors);

/* Where a part begins among the parts' elements, before any transposing. */
int64_t wf_stored_part_offset(const wf_stored_tensor *stored, int part);

/* Where a box of one part lies in the stored tensor. */
wf_box wf_stored_box(const wf_stored_tensor *stored, int part, wf_box box);

/* These two are wf_tensor_gather and wf_tensor_write_whole for a stored tensor. `tensors` is by
 * parameter, and `scratch` has room for the tensor if that is transposed. */
weft_status wf_stored_gather(float *host_out, const wf_stored_tensor *stored,
                             const wf_tensor *tensors);
void wf_stored_write(const wf_stored_tensor *stored, const wf_tensor *tensors,
                     const float *host_values, float *scratch);

/* From [rows, columns] to [columns, rows], on the host. */
void wf_transpose(float *to, const float *from, int64_t rows, int64_t columns);

#endif
