/* Each thread starts on its own run of tasks, which keeps data in its cache from one kernel to the
 * next, and then helps with whatever is left of the others'. */
#include "backend/cpu/cpu.h"

#include <omp.h>

enum {
    THREAD_COST = 1 << 14, /* the least work that repays waking a thread */
    RANGE_COST = 1 << 15,
    LEAST_RANGE_COST = 1 << 12 /* where whole ranges would leave threads without one */
};

/* Denormal operands slow some processors a hundredfold. Every thread also has to round alike,
 * whatever mode the host program has left it in. */
#if defined(__x86_64__)
#include <xmmintrin.h>

static const uint64_t kernel_float_mode = 0x9fc0; /* the default, with FTZ and DAZ */

static uint64_t exchange_float_mode(uint64_t mode) {
    uint64_t before = _mm_getcsr();
    _mm_setcsr((unsigned)mode);
    return before;
}
#elif defined(__aarch64__)
static const uint64_t kernel_float_mode = 1 << 24; /* the default, with FZ */

static uint64_t exchange_float_mode(uint64_t mode) {
    uint64_t before;
    __asm__ volatile("mrs %0, fpcr\n\tmsr fpcr, %1" : "=&r"(before) : "r"(mode) : "memory");
    return before;
}
#else
static const uint64_t kernel_float_mode = 0;

static uint64_t exchange_float_mode(uint64_t mode) {
    return mode;
}
#endif

/* The owner takes from the front of its share and others from the back, so that each keeps to
 * neighbouring tasks. Returns -1 when none is left. */
static int64_t take_task(wf_worker *owner, bool own) {
    uint64_t taken =
        atomic_fetch_add_explicit(&owner->taken, own ? 1 : UINT64_C(1) << 32, memory_order_relaxed);
    int64_t front = owner->first + (int64_t)(taken & UINT32_MAX);
    int64_t back = owner->end - 1 - (int64_t)(taken >> 32);
    return front > back ? -1 : own ? front : back;
}

static bool is_finished(wf_worker *owner) {
    uint64_t taken = atomic_load_explicit(&owner->taken, memory_order_relaxed);
    return (int64_t)((taken & UINT32_MAX) + (taken >> 32)) >= owner->end - owner->first;
}

/* Visiting every share also covers those of threads that OpenMP did not grant. */
static void work(const wf_cpu *cpu, wf_task *task, const void *job, int thread, int threads) {
    uint64_t mode = exchange_float_mode(kernel_float_mode);
    wf_worker *self = &cpu->workers[thread];
    self->packed_block = -1;
    for (int i = 0; i < threads; i++) {
        wf_worker *owner = &cpu->workers[(thread + i) % threads];
        while (!is_finished(owner)) {
            int64_t index = take_task(owner, owner == self);
            self->ahead.count = 0;
            if (index >= 0)
                task(cpu, job, index, self);
        }
    }
    exchange_float_mode(mode);
}

void wf_cpu_run(const wf_cpu *cpu, wf_task *task, const void *job, int64_t count, int64_t cost) {
    /* All threads or one: a team that changes size makes the runtime end and start threads. */
    int threads = count > 1 && cost >= 2 * (int64_t)THREAD_COST ? cpu->device.threads : 1;
    for (int i = 0; i < threads; i++) {
        wf_worker *worker = &cpu->workers[i];
        worker->first = count * i / threads;
        worker->end = count * (i + 1) / threads;
        atomic_store_explicit(&worker->taken, 0, memory_order_relaxed);
    }
    if (threads == 1) {
        work(cpu, task, job, 0, 1);
        return;
    }
#pragma omp parallel num_threads(threads)
    work(cpu, task, job, omp_get_thread_num(), threads);
}

typedef struct range_job {
    wf_range_task *task;
    const void *job;
    int64_t count, step;
} range_job;

static void run_range(const wf_cpu *cpu, const void *job, int64_t index, wf_worker *worker) {
    (void)worker;
    const range_job *ranges = job;
    int64_t first = index * ranges->step;
    ranges->task(cpu->isa, ranges->job, first, wf_min(ranges->step, ranges->count - first));
}

void wf_cpu_run_ranges(const wf_cpu *cpu, wf_range_task *task, const void *job, int64_t count,
                       int64_t item_cost) {
    int64_t share = count * item_cost / cpu->device.threads;
    int64_t range_cost = wf_max(wf_min(share, RANGE_COST), LEAST_RANGE_COST);
    int64_t step = wf_divide_up(range_cost, wf_max(item_cost, 1));
    if (step > WF_LINE_FLOATS) /* threads then share no cache line */
        step = wf_round_up(step, WF_LINE_FLOATS);
    range_job ranges = {.task = task, .job = job, .count = count, .step = step};
    wf_cpu_run(cpu, run_range, &ranges, wf_divide_up(count, step), count * item_cost);
}
