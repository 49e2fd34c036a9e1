/* The runtime's streams and events. */
#include "cuda/harness/harness.h"

#include <stdlib.h>
#include <string.h>

/* The place in a stream after its first `count` pieces of work. Zeroed, it has been reached. */
typedef struct point {
    cudaStream_t stream;
    uint64_t count;
} point;

typedef struct work {
    struct work *next;
    point after; /* of another stream */
    const char *name;
    void (*run)(const void *context);
    max_align_t context[];
} work;

/* A destroyed stream stays in the list, since events may still name it. */
struct CUstream_st {
    cudaStream_t next;
    work *first, *last;
    uint64_t queued, done;
    int device;
    bool is_destroyed, is_first;
};

struct CUevent_st {
    point recorded;
    int device;
    uint64_t asked_at; /* what `queued_anywhere` was */
    int times_asked;   /* then */
};

static cudaStream_t streams;
static uint64_t queued_anywhere;

static bool is_reached(point p) {
    return !p.stream || p.stream->done >= p.count;
}

static void advance_to(point p) {
    while (!is_reached(p)) {
        work *next = p.stream->first;
        advance_to(next->after);
        if (next->run) {
            harness_trace("run", next->name);
            next->run(next->context);
        }
        p.stream->first = next->next;
        p.stream->done++;
        free(next);
    }
}

static void run_to(point p) {
    if (is_reached(p))
        return;
    harness_expose_device_memory(true);
    advance_to(p);
    harness_expose_device_memory(false);
}

static void append(cudaStream_t stream, point after, const char *name, void (*run)(const void *),
                   const void *context, size_t bytes) {
    HARNESS_REQUIRE(stream && !stream->is_destroyed, "the stream is the default one, or destroyed");
    HARNESS_REQUIRE(stream->device == harness_device(), "the stream is another device's");
    work *added = malloc(sizeof *added + bytes);
    HARNESS_REQUIRE(added, "out of memory");
    *added = (work){.after = after, .name = name, .run = run};
    if (context)
        memcpy(added->context, context, bytes);
    *(stream->first ? &stream->last->next : &stream->first) = added;
    stream->last = added;
    stream->queued++;
    queued_anywhere++;
    if (!stream->is_first && harness_option("HARNESS_EAGER", 0))
        while (stream->first && is_reached(stream->first->after))
            run_to((point){stream, stream->done + 1});
}

void harness_enqueue(cudaStream_t stream, const char *name, void (*run)(const void *context),
                     const void *context, size_t bytes) {
    harness_trace("queue", name);
    append(stream, (point){0}, name, run, context, bytes);
}

void harness_run_stream(cudaStream_t stream) {
    run_to((point){stream, stream->queued});
}

void harness_drain(const char *call) {
    harness_trace("wait", call);
    for (cudaStream_t stream = streams; stream; stream = stream->next)
        run_to((point){stream, stream->queued});
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *pStream, unsigned flags) {
    HARNESS_CALL(cudaErrorLaunchFailure);
    HARNESS_REQUIRE(flags == cudaStreamNonBlocking, "it would wait for the default stream");
    cudaStream_t stream = malloc(sizeof *stream);
    HARNESS_REQUIRE(stream, "out of memory");
    *stream = (struct CUstream_st){.next = streams, .device = harness_device(), .is_first = true};
    for (cudaStream_t other = streams; other; other = other->next)
        stream->is_first &= other->is_destroyed;
    *pStream = streams = stream;
    return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
    HARNESS_LOCK;
    HARNESS_REQUIRE(stream && !stream->is_destroyed, "there is no such stream");
    stream->is_destroyed = true;
    for (work *next; stream->first; stream->first = next) { /* only a failed device leaves any */
        next = stream->first->next;
        free(stream->first);
    }
    stream->done = stream->queued;
    return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
    HARNESS_CALL(cudaErrorLaunchFailure);
    HARNESS_REQUIRE(event && flags == 0, "there is no event, or a flag for graphs");
    append(stream, event->recorded, NULL, NULL, NULL, 0);
    return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags) {
    HARNESS_CALL(cudaErrorLaunchFailure);
    HARNESS_REQUIRE(flags & cudaEventDisableTiming, "the harness has no clock");
    *event = malloc(sizeof **event);
    HARNESS_REQUIRE(*event, "out of memory");
    **event = (struct CUevent_st){.device = harness_device()};
    return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
    free(event);
    return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    HARNESS_CALL(cudaErrorLaunchFailure);
    HARNESS_REQUIRE(event && stream && event->device == stream->device,
                    "the event and the stream are not of one device");
    event->recorded = (point){stream, stream->queued};
    event->times_asked = 0;
    return cudaSuccess;
}

/* Asking a third time, with nothing queued meanwhile, is polling, which is a wait. */
cudaError_t cudaEventQuery(cudaEvent_t event) {
    HARNESS_CALL(cudaErrorLaunchFailure);
    event->times_asked = event->asked_at == queued_anywhere ? event->times_asked + 1 : 1;
    event->asked_at = queued_anywhere;
    if (event->times_asked > 2 && !is_reached(event->recorded)) {
        harness_trace("wait", __func__);
        run_to(event->recorded);
    }
    return is_reached(event->recorded) ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
    HARNESS_CALL(cudaErrorLaunchFailure);
    harness_trace("wait", __func__);
    run_to(event->recorded);
    return cudaSuccess;
}
