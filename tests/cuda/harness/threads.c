#include "cuda/harness/threads.h"

#include "cuda/harness/fiber.h"

#include <pmmintrin.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    WARP = 32,
    MOST_THREADS = 1024,
    MOST_COPIES = 256,
    COPY_BYTES = 16,
    POISON = 0xff /* a NaN in both types */
};

typedef enum thread_state {
    READY,
    AT_EXCHANGE,
    AT_BARRIER,
    DONE
} thread_state;

typedef struct pending_copy {
    void *to;
    const void *from;
    int batch;
} pending_copy;

typedef struct thread {
    fiber fiber;
    thread_state state;
    const char *operation;
    unsigned exchanges;
    int batch, copy_count;
    pending_copy copies[MOST_COPIES];
} thread;

harness_index threadIdx, blockIdx, gridDim;

/* The runtime's lock lets one grid run at a time. */
static struct {
    const harness_function *function;
    const void *parameters;
    unsigned char *shared;
    size_t shared_bytes;
    bool backward;
    thread threads[MOST_THREADS];
    /* A lane may make its next offer while others still read this round's. */
    harness_offer offers[MOST_THREADS / WARP][2][WARP];
} block;

void harness_fault(const char *rule) {
    fprintf(stderr, "CUDA harness: %s, in thread %u of block (%u, %u, %u) of %s\n", rule,
            threadIdx.x, blockIdx.x, blockIdx.y, blockIdx.z, block.function->name);
    abort();
}

static thread *running(void) {
    return &block.threads[threadIdx.x];
}

static void pause_at(thread_state state) {
    running()->state = state;
    fiber_yield(&running()->fiber);
}

void harness_barrier(void) {
    pause_at(AT_BARRIER);
}

const harness_offer *harness_exchange(const char *operation, harness_offer offer) {
    harness_offer *offers = block.offers[threadIdx.x / WARP][running()->exchanges++ % 2];
    offers[threadIdx.x % WARP] = offer;
    running()->operation = operation;
    pause_at(AT_EXCHANGE);
    return offers;
}

void *harness_dynamic_shared(void) {
    return block.shared;
}

bool harness_is_shared(const void *address, size_t bytes) {
    uintptr_t offset = (uintptr_t)address - (uintptr_t)block.shared;
    return offset < block.shared_bytes && offset + bytes <= block.shared_bytes;
}

void harness_copy_async(void *to, const void *from) {
    thread *own = running();
    if (!harness_is_shared(to, COPY_BYTES) || ((uintptr_t)to | (uintptr_t)from) % COPY_BYTES)
        harness_fault("an asynchronous copy is misaligned, or not to dynamic shared memory");
    if (own->copy_count == MOST_COPIES)
        harness_fault("more asynchronous copies are under way than the harness can hold");
    memset(to, POISON, COPY_BYTES);
    own->copies[own->copy_count++] = (pending_copy){to, from, own->batch};
}

void harness_commit_copies(void) {
    running()->batch++;
}

void harness_wait_for_copies(int newest) {
    thread *own = running();
    int kept = 0;
    for (const pending_copy *copy = own->copies; copy < own->copies + own->copy_count; copy++) {
        if (copy->batch >= own->batch - newest)
            own->copies[kept++] = *copy;
        else if (copy->from)
            memcpy(copy->to, copy->from, COPY_BYTES);
        else
            memset(copy->to, 0, COPY_BYTES);
    }
    own->copy_count = kept;
}

static void run_thread(void) {
    block.function->run(block.parameters);
    running()->state = DONE;
}

static unsigned in_order(unsigned index, unsigned count) {
    return block.backward ? count - 1 - index : index;
}

/* Until each lane is done or at a barrier. Returns whether any is at one. */
static bool run_warp(unsigned warp) {
    thread *lanes = &block.threads[(size_t)warp * WARP];
    for (;;) {
        int exchanging = 0, at_barrier = 0;
        for (unsigned i = 0; i < WARP; i++) {
            thread *lane = &lanes[in_order(i, WARP)];
            threadIdx.x = (unsigned)(lane - block.threads);
            if (lane->state != DONE)
                fiber_resume(&lane->fiber);
            exchanging += lane->state == AT_EXCHANGE;
            at_barrier += lane->state == AT_BARRIER;
        }
        if (exchanging == 0)
            return at_barrier > 0;
        for (unsigned i = 0; i < WARP; i++)
            if (exchanging < WARP || (lanes[i].operation != lanes[0].operation &&
                                      strcmp(lanes[i].operation, lanes[0].operation) != 0))
                harness_fault("not all of a warp's lanes reach the same warp-wide operation");
    }
}

static void run_block(unsigned threads) {
    memset(block.shared, POISON, block.shared_bytes);
    block.backward = !block.backward;
    for (thread *t = block.threads; t < block.threads + threads; t++) {
        t->state = READY;
        t->exchanges = 0;
        t->batch = t->copy_count = 0;
        fiber_begin(&t->fiber, run_thread);
    }
    for (bool waiting = true; waiting;) {
        waiting = false;
        for (unsigned i = 0; i < threads / WARP; i++)
            waiting |= run_warp(in_order(i, threads / WARP));
    }
}

void harness_run_grid(const harness_function *function, const void *parameters, harness_index grid,
                      unsigned threads, size_t shared_bytes) {
    static bool last_block_first;
    last_block_first = !last_block_first;
    block.function = function;
    block.parameters = parameters;
    block.shared_bytes = shared_bytes;
    block.shared = malloc(shared_bytes + !shared_bytes); /* exactly, for AddressSanitizer */
    if (!block.shared || threads % WARP)
        harness_fault("a block needs whole warps, and its shared memory");
    unsigned control = _mm_getcsr();
    _mm_setcsr(control | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON); /* as nvcc --ftz=true */
    gridDim = grid;
    uint64_t plane = (uint64_t)grid.x * grid.y, count = plane * grid.z;
    for (uint64_t i = 0; i < count; i++) {
        uint64_t at = last_block_first ? count - 1 - i : i;
        blockIdx = (harness_index){(unsigned)(at % grid.x), (unsigned)(at % plane / grid.x),
                                   (unsigned)(at / plane)};
        run_block(threads);
    }
    _mm_setcsr(control);
    free(block.shared);
}
