/* What the stand-ins for CUDA's libraries share. They are for tests, and never installed or timed.
 *
 * A stream runs its work as late as it may: only when the host waits for it, or for another stream
 * that waits on it. So a missing wait reads stale data. Outside that work, touching the device's
 * memory faults. A call that breaks a documented rule ends the process, naming the rule.
 *
 * The environment chooses the machine:
 *   HARNESS_DEVICES      how many GPUs there are (1)
 *   HARNESS_MEMORY_MIB   each one's memory (8192)
 *   HARNESS_MAJOR        its compute capability (8)
 *   HARNESS_EAGER=1      every stream but the first runs as early as it may, to show early writes
 *   HARNESS_FAIL_CALL=N  the Nth call fails, and all after it, as after a kernel's fault
 *   HARNESS_WRONG=1      matmuls come out a tenth too large
 *   HARNESS_UNGUARDED=1  the host may touch device memory, which saves time where waits are many
 *   HARNESS_TRACE=FILE   gets a line when work is queued or runs, and when the host waits:
 *                        "queue", "run" or "wait", a name, and the calls so far */
#ifndef WF_TESTS_CUDA_HARNESS_HARNESS_H
#define WF_TESTS_CUDA_HARNESS_HARNESS_H

#include <cuda_runtime_api.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

long harness_option(const char *name, long otherwise);
void harness_trace(const char *kind, const char *what);

/* Ends the process unless the rule holds. */
#define HARNESS_REQUIRE(holds, rule) ((holds) ? (void)0 : harness_break(__func__, rule))
__attribute__((noreturn)) void harness_break(const char *call, const char *rule);

/* Every call begins with this. It takes the one lock until the function returns, and returns
 * `failure` if the device has been made to fail. */
#define HARNESS_CALL(failure)                                                                      \
    HARNESS_LOCK;                                                                                  \
    if (harness_call_fails())                                                                      \
    return failure
#define HARNESS_LOCK __attribute__((cleanup(harness_unlock), unused)) int lock_held = harness_lock()
int harness_lock(void);
void harness_unlock(const int *held);
bool harness_call_fails(void);

/* The calling thread's. */
int harness_device(void);

/* ---- Memory ---- */

/* Zeroed pages with one that faults on each side. */
void *harness_map(size_t bytes);

/* Whether all these bytes lie in one allocation: of the current device, or pinned. */
bool harness_is_device_memory(const void *address, size_t bytes);
bool harness_is_pinned(const void *address, size_t bytes);
bool harness_overlap(const void *a, size_t a_bytes, const void *b, size_t b_bytes);

void harness_expose_device_memory(bool exposed);

/* ---- Streams ---- */

/* Queues `run` with a copy of `bytes` at `context`. */
void harness_enqueue(cudaStream_t stream, const char *name, void (*run)(const void *context),
                     const void *context, size_t bytes);

/* Runs what is queued there, though the host would not have waited for it. */
void harness_run_stream(cudaStream_t stream);

/* The host waits for every stream. */
void harness_drain(const char *call);

#endif
