/* A kernel's threads on the host. Blocks run one after another, and a block's threads are fibers.
 *
 * A warp runs as far as it can before the next one starts, and the order of warps and of lanes
 * turns round from block to block, so that a missing barrier gives a wrong result. */
#ifndef WF_TESTS_CUDA_HARNESS_THREADS_H
#define WF_TESTS_CUDA_HARNESS_THREADS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct harness_index {
    unsigned x, y, z;
} harness_index;

/* What the harness has in place of a kernel's address. */
typedef struct harness_function {
    void (*run)(const void *parameters);
    void (*copy_without_padding)(void *to, const void *parameters);
    size_t parameter_bytes;
    const char *name;
    size_t allowed_shared_bytes; /* as cudaFuncSetAttribute last set it, or 0 */
} harness_function;

void harness_run_grid(const harness_function *function, const void *parameters, harness_index grid,
                      unsigned threads, size_t shared_bytes);

/* ---- For the thread that is running ---- */

extern harness_index threadIdx, blockIdx, gridDim;

/* Ends the process, naming the kernel and the thread. */
__attribute__((noreturn)) void harness_fault(const char *rule);

void harness_barrier(void);

typedef struct harness_offer {
    uint32_t words[6];
} harness_offer;

/* Waits for the warp, all of whose lanes must name the same operation, and gives their 32 offers.
 */
const harness_offer *harness_exchange(const char *operation, harness_offer offer);

void *harness_dynamic_shared(void);
bool harness_is_shared(const void *address, size_t bytes);

/* Until it is waited for, the destination holds NaNs. A NULL source gives zeros. */
void harness_copy_async(void *to, const void *from);
void harness_commit_copies(void);
void harness_wait_for_copies(int newest);

#endif
