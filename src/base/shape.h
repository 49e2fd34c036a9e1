/* Shapes of row-major tensors, and boxes within them. */
#ifndef WF_BASE_SHAPE_H
#define WF_BASE_SHAPE_H

#include <stdbool.h>
#include <stdint.h>

enum {
    WF_MAX_RANK = 6
};

typedef struct wf_shape {
    int rank;
    int64_t dims[WF_MAX_RANK];
} wf_shape;

/* A rectangular part of a tensor. */
typedef struct wf_box {
    int64_t offsets[WF_MAX_RANK];
    wf_shape shape;
} wf_box;

typedef struct wf_shape_label {
    char text[WF_MAX_RANK * 22 + 3];
} wf_shape_label;

/* Sticks at INT64_MAX instead of wrapping. */
int64_t wf_shape_elements(const wf_shape *shape);
bool wf_shape_equal(const wf_shape *a, const wf_shape *b);
wf_shape_label wf_shape_describe(const wf_shape *shape); /* "[4096, 256]" */

bool wf_box_is_within(const wf_box *box, const wf_shape *whole);

/* What two boxes of one tensor share, which may be no elements. */
wf_box wf_box_overlap(const wf_box *a, const wf_box *b);

/* Where element `index` of `box`, counted in row-major order, lies in a tensor of shape `whole`. */
int64_t wf_box_locate(const wf_box *box, const wf_shape *whole, int64_t index);

/* How many of the box's elements lie next to each other in that tensor, from any multiple of the
 * result. */
int64_t wf_box_run(const wf_box *box, const wf_shape *whole);

#endif
