#include "base/shape.h"

#include "base/memory.h"

#include <inttypes.h>
#include <stdio.h>

int64_t wf_shape_elements(const wf_shape *shape) {
    int64_t elements = 1;
    for (int d = 0; d < shape->rank; d++)
        elements = wf_size_multiply(elements, shape->dims[d]);
    return elements;
}

bool wf_shape_equal(const wf_shape *a, const wf_shape *b) {
    bool equal = a->rank == b->rank;
    for (int d = 0; equal && d < a->rank; d++)
        equal = a->dims[d] == b->dims[d];
    return equal;
}

wf_shape_label wf_shape_describe(const wf_shape *shape) {
    wf_shape_label label = {"["};
    size_t length = 1;
    for (int d = 0; d < shape->rank; d++)
        length += (size_t)snprintf(label.text + length, sizeof label.text - length, "%s%" PRId64,
                                   d > 0 ? ", " : "", shape->dims[d]);
    label.text[length] = ']';
    return label;
}

bool wf_box_is_within(const wf_box *box, const wf_shape *whole) {
    bool within = box->shape.rank == whole->rank;
    for (int d = 0; within && d < whole->rank; d++)
        within = box->offsets[d] >= 0 && box->shape.dims[d] >= 0 &&
                 box->shape.dims[d] <= whole->dims[d] - box->offsets[d];
    return within;
}

wf_box wf_box_overlap(const wf_box *a, const wf_box *b) {
    wf_box overlap = {.shape.rank = a->shape.rank};
    for (int d = 0; d < a->shape.rank; d++) {
        int64_t end = wf_min(a->offsets[d] + a->shape.dims[d], b->offsets[d] + b->shape.dims[d]);
        overlap.offsets[d] = wf_max(a->offsets[d], b->offsets[d]);
        overlap.shape.dims[d] = wf_max(end - overlap.offsets[d], 0);
    }
    return overlap;
}

int64_t wf_box_locate(const wf_box *box, const wf_shape *whole, int64_t index) {
    int64_t place = 0, stride = 1;
    for (int d = whole->rank - 1; d >= 0; d--) {
        place += (box->offsets[d] + index % box->shape.dims[d]) * stride;
        index /= box->shape.dims[d];
        stride *= whole->dims[d];
    }
    return place;
}

int64_t wf_box_run(const wf_box *box, const wf_shape *whole) {
    int64_t run = 1;
    for (int d = whole->rank - 1; d >= 0; d--) {
        run *= box->shape.dims[d];
        if (box->shape.dims[d] != whole->dims[d])
            break;
    }
    return run;
}
