/* What the backends share in computing x x^T. It is C alone, unlike kernels.h. */
#ifndef WF_BACKEND_GRAM_H
#define WF_BACKEND_GRAM_H

#include "backend/kernels.h"

/* The matmul with the same result, though not exactly symmetric. */
static inline wf_matmul_args wf_gram_as_matmul(const wf_gram_args *args) {
    return (wf_matmul_args){.out = args->out,
                            .a = args->x,
                            .b = args->x,
                            .addend = args->addend,
                            .m = args->size,
                            .n = args->size,
                            .k = args->depth,
                            .transpose_a = args->transpose,
                            .transpose_b = !args->transpose};
}

#endif
