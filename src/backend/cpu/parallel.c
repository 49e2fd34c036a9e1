/* Each thread starts on its own run of tasks, which keeps data in its cache from one kernel to the
 * next, and then helps with whatever is left of the others'. */
#include "backend/cpu/cpu.h"

#include <omp.h>

enum {
    THREAD_COST = 1 << 14, /* the least work that repays waking a thread */
    RANGE_COST = 1 << 15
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

/* Visiting every share also covers those of threads that OpenMP did not grant. */
static void work(const wf_cpu *cpu, wf_task *task, const void *job, int thread, int threads) {
    uint64_t mode = exchange_float_mode(kernel_float_mode);
    wf_worker *self = &cpu->workers[thread];
    self->packed_block = -1;
    for (int i = 0; i < threads; i++) {
        wf_worker *owner = &cpu->workers[(thread + i) % threads];
        while (atomic_load_explicit(&owner->next, memory_order_relaxed) < owner->end) {
            int64_t index = atomic_fetch_add_explicit(&owner->next, 1, memory_order_relaxed);
            if (index < owner->end)
                task(cpu, job, index, self);
        }
    }
    exchange_float_mode(mode);
}

void wf_cpu_run(const wf_cpu *cpu, wf_task *task, const void *job, int64_t count, int64_t cost) {
    /* All threads or one: a team that changes size makes the runtime end and start threads. */
    int threads = count > 1 && cost >= 2 * (int64_t)THREAD_COST ? cpu->device.threads : 1;
    for (int i = 0; i < threads; i++) {
        atomic_store_explicit(&cpu->workers[i].next, count * i / threads, memory_order_relaxed);
        cpu->workers[i].end = count * (i + 1) / threads;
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
    int64_t step = wf_divide_up(RANGE_COST, wf_max(item_cost, 1));
    if (step > WF_LINE_FLOATS) /* threads then share no cache line */
        step = wf_round_up(step, WF_LINE_FLOATS);
    range_job ranges = {.task = task, .job = job, .count = count, .step = step};
    wf_cpu_run(cpu, run_range, &ranges, wf_divide_up(count, step), count * item_cost);
}
