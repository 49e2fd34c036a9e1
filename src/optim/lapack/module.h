/* What libweft-lapack.so offers. It alone holds LAPACK and a BLAS, so only a run that decomposes
 * matrices loads them. cmake/Lapack.cmake says how they are kept apart from the host program's. */
#ifndef WF_OPTIM_LAPACK_MODULE_H
#define WF_OPTIM_LAPACK_MODULE_H

#include <stdbool.h>
#include <stdint.h>

/* The module's one symbol. Its number changes with anything in this file. */
#define WF_LAPACK_MODULE_SYMBOL "weft_lapack_module_1"

enum {
    WF_LAPACK_MOST_THREADS = 32 /* that call it at once: OpenBLAS has buffers for 50 */
};

/* In doubles. It sets LAPACK's blocking, and so its rounding: it depends on the size alone. */
static inline int64_t wf_lapack_workspace(int64_t size) {
    return 2 * size * size + 80 * size + 8192;
}

/* Both work in place on `matrix` [size, size], on the calling thread, and return false on failure.
 */
typedef struct wf_lapack_module {
    /* Of a symmetric matrix: `values` [size] rise, and the rows become their vectors. */
    bool (*eigenvectors)(double *matrix, double *values, int size, double *workspace);
    /* Each row becomes a unit vector that is orthogonal to those before it: the Q of a QR. */
    bool (*orthonormalize)(double *matrix, int size, double *workspace);
} wf_lapack_module;

#endif
