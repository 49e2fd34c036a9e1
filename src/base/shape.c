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
