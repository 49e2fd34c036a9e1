/* Decompositions on the host, in double precision, several at once. */
#ifndef WF_OPTIM_DECOMPOSE_H
#define WF_OPTIM_DECOMPOSE_H

#include "base/error.h"

typedef enum wf_decomposition_kind {
    WF_EIGENVECTORS,  /* of a symmetric matrix: `values` fall, and the rows become their vectors */
    WF_ORTHONORMALIZE /* each row becomes a unit vector, orthogonal to those before it */
} wf_decomposition_kind;

typedef struct wf_decomposition {
    wf_decomposition_kind kind;
    int64_t size;
    float *matrix; /* [size, size] */
    float *values; /* [size] */
} wf_decomposition;

enum {
    WF_LEFT,
    WF_RIGHT,
    WF_SIDES
};

/* One thread's task: the two sides of a block, which succeed or fail together. */
typedef struct wf_lane {
    wf_decomposition sides[WF_SIDES];
    bool succeeded; /* false also for input that is not finite; the sides then hold anything */
} wf_lane;

/* Zeroed, it is closed. */
typedef struct wf_decomposer {
    const struct wf_lapack_module *lapack;
    wf_lane *lanes;
    int lane_count;
    char *memory;
    int64_t lane_bytes;
} wf_decomposer;

/* For `tasks` blocks whose sides are at most `size`. */
int64_t wf_decomposer_bytes(int threads, int64_t tasks, int64_t size);
weft_status wf_decomposer_open(wf_decomposer *out, int threads, int64_t tasks, int64_t size);
void wf_decomposer_close(wf_decomposer *decomposer);

/* Solves the first `count` lanes. No result depends on the lane or on the number of threads. */
void wf_decomposer_run(const wf_decomposer *decomposer, int count, int threads);

#endif
