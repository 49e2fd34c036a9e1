/* All of Weft's LAPACK calls. This file is libweft-lapack.so, and no part of libweft. LAPACK's
 * columns are our rows, so nothing is transposed. */
#include "optim/lapack/module.h"

#include <lapacke.h>
#include <pthread.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

#ifdef WF_PRIVATE_OPENBLAS
/* A serial OpenBLAS hands out its buffers without a lock, so two threads can get the same one. The
 * linker sends its calls here, which is all that it needs to run on several at once. */
static const bool takes_turns = false;

/* NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): the linker's names */
void *__real_blas_memory_alloc(int place), *__wrap_blas_memory_alloc(int place);
void __real_blas_memory_free(void *buffer), __wrap_blas_memory_free(void *buffer);

void *__wrap_blas_memory_alloc(int place) {
    pthread_mutex_lock(&lock);
    void *buffer = __real_blas_memory_alloc(place);
    pthread_mutex_unlock(&lock);
    return buffer;
}

void __wrap_blas_memory_free(void *buffer) {
    pthread_mutex_lock(&lock);
    __real_blas_memory_free(buffer);
    pthread_mutex_unlock(&lock);
}
/* NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming) */
#else
static const bool takes_turns = true; /* nothing is known of this BLAS */
#endif

static void enter(void) {
    if (takes_turns)
        pthread_mutex_lock(&lock);
}

static bool leave(lapack_int code) {
    if (takes_turns)
        pthread_mutex_unlock(&lock);
    return code == 0;
}

static bool eigenvectors(double *matrix, double *values, int size, double *workspace) {
    lapack_int integers = 3 + 5 * size, reals = (lapack_int)wf_lapack_workspace(size) - integers;
    enter();
    return leave(LAPACKE_dsyevd_work(LAPACK_COL_MAJOR, 'V', 'L', size, matrix, size, values,
                                     workspace, reals, (lapack_int *)(workspace + reals),
                                     integers));
}

static bool orthonormalize(double *matrix, int size, double *workspace) {
    lapack_int reals = (lapack_int)wf_lapack_workspace(size) - size;
    double *reflectors = workspace + reals;
    enter();
    lapack_int code = LAPACKE_dgeqrf_work(LAPACK_COL_MAJOR, size, size, matrix, size, reflectors,
                                          workspace, reals);
    if (code == 0)
        code = LAPACKE_dorgqr_work(LAPACK_COL_MAJOR, size, size, size, matrix, size, reflectors,
                                   workspace, reals);
    return leave(code);
}

__attribute__((visibility("default"))) const wf_lapack_module weft_lapack_module_1 = {
    .eigenvectors = eigenvectors,
    .orthonormalize = orthonormalize,
};
