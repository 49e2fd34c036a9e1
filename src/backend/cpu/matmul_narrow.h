/* The matmul of a linear layer over a few tokens, as in generation. */
#ifndef WF_BACKEND_CPU_MATMUL_NARROW_H
#define WF_BACKEND_CPU_MATMUL_NARROW_H

#include "backend/cpu/cpu.h"

/* Does the matmul if it is of that kind. `depth` is the blocked matmul's slice, so that the two
 * give the same bits. */
bool wf_cpu_try_narrow_matmul(const wf_cpu *cpu, const wf_matmul_args *args, int64_t depth);

#endif
