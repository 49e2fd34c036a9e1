/* Copies between the host and the device, through a ring of slots.
 *
 * A slot is a piece of pinned memory and a piece of the device's. The bus is crossed between the
 * two, on a stream for each direction, and the kernels' stream only copies within the device. So a
 * copy keeps its place among the kernels, yet no kernel waits for the bus unless it needs the data,
 * and the host waits only when the ring is full. */
#include "backend/cuda/host/cuda.h"

#include <string.h>

enum {
    SLOTS = 32,
    SLOT_BYTES = 1 << 20
};

typedef struct slot {
    char *pinned, *on_device;
    cudaEvent_t halfway, done;
    bool is_busy;
    void *destination; /* on the host, of a download that has yet to be finished */
    size_t bytes;
    double first_asked;
} slot;

struct wf_cuda_staging {
    cudaStream_t uploads, downloads;
    void *pinned, *on_device;
    slot slots[SLOTS];
    int64_t taken; /* so far, in turn; a ticket is this count */
};

void wf_cuda_staging_open(wf_cuda *cuda) {
    if (WF_NEW(cuda->staging, 1) != WEFT_OK) {
        wf_cuda_fail(cuda, WEFT_ERROR_MEMORY, "out of memory");
        return;
    }
    wf_cuda_staging *ring = cuda->staging;
    const size_t bytes = (size_t)SLOTS * SLOT_BYTES;
    bool sound =
        WF_CUDA(cuda, cudaStreamCreateWithFlags(&ring->uploads, cudaStreamNonBlocking)) &&
        WF_CUDA(cuda, cudaStreamCreateWithFlags(&ring->downloads, cudaStreamNonBlocking)) &&
        WF_CUDA(cuda, cudaMallocHost(&ring->pinned, bytes)) &&
        WF_CUDA(cuda, cudaMalloc(&ring->on_device, bytes));
    for (size_t i = 0; sound && i < SLOTS; i++) {
        slot *s = &ring->slots[i];
        s->pinned = (char *)ring->pinned + i * SLOT_BYTES;
        s->on_device = (char *)ring->on_device + i * SLOT_BYTES;
        sound = wf_cuda_make_event(&s->halfway, cuda) && wf_cuda_make_event(&s->done, cuda);
    }
}

/* Freeing the memory waits for the copies. */
void wf_cuda_staging_close(wf_cuda *cuda) {
    wf_cuda_staging *ring = cuda->staging;
    if (!ring)
        return;
    wf_cuda_check(cuda, cudaFree(ring->on_device), "cudaFree");
    wf_cuda_check(cuda, cudaFreeHost(ring->pinned), "cudaFreeHost");
    for (slot *s = ring->slots; s < ring->slots + SLOTS; s++) {
        wf_cuda_free_event(cuda, s->halfway);
        wf_cuda_free_event(cuda, s->done);
    }
    wf_cuda_free_stream(cuda, ring->uploads);
    wf_cuda_free_stream(cuda, ring->downloads);
    wf_free(ring);
}

static void finish(wf_cuda *cuda, slot *s) {
    if (!s->is_busy)
        return;
    bool sound = wf_cuda_await(cuda, s->done);
    if (s->destination && sound)
        memcpy(s->destination, s->pinned, s->bytes);
    else if (s->destination)
        memset(s->destination, 0, s->bytes);
    s->is_busy = false;
}

static slot *take_slot(wf_cuda *cuda, void *destination, int64_t bytes_left) {
    slot *s = &cuda->staging->slots[cuda->staging->taken++ % SLOTS];
    finish(cuda, s);
    s->is_busy = true;
    s->destination = destination;
    s->first_asked = 0;
    s->bytes = (size_t)wf_min(bytes_left, SLOT_BYTES);
    return s;
}

typedef struct leg {
    void *to;
    const void *from;
    enum cudaMemcpyKind kind;
    cudaStream_t stream;
} leg;

static void relay(wf_cuda *cuda, slot *s, leg first, leg second) {
    (void)(WF_CUDA(cuda,
                   cudaMemcpyAsync(first.to, first.from, s->bytes, first.kind, first.stream)) &&
           WF_CUDA(cuda, cudaEventRecord(s->halfway, first.stream)) &&
           WF_CUDA(cuda, cudaStreamWaitEvent(second.stream, s->halfway, 0)) &&
           WF_CUDA(cuda,
                   cudaMemcpyAsync(second.to, second.from, s->bytes, second.kind, second.stream)) &&
           WF_CUDA(cuda, cudaEventRecord(s->done, second.stream)));
}

void wf_cuda_upload(wf_device *device, void *to, const void *host, int64_t bytes) {
    wf_cuda *cuda = wf_cuda_of(device);
    for (int64_t at = 0; at < bytes && wf_cuda_enter(cuda); at += SLOT_BYTES) {
        slot *s = take_slot(cuda, NULL, bytes - at);
        if (!wf_cuda_enter(cuda))
            return;
        memcpy(s->pinned, (const char *)host + at, s->bytes);
        relay(cuda, s,
              (leg){s->on_device, s->pinned, cudaMemcpyHostToDevice, cuda->staging->uploads},
              (leg){(char *)to + at, s->on_device, cudaMemcpyDeviceToDevice, cuda->stream});
    }
}

int64_t wf_cuda_start_download(wf_device *device, void *host, const void *from, int64_t bytes) {
    wf_cuda *cuda = wf_cuda_of(device);
    for (int64_t at = 0; at < bytes; at += SLOT_BYTES) {
        slot *s = take_slot(cuda, (char *)host + at, bytes - at);
        relay(cuda, s,
              (leg){s->on_device, (const char *)from + at, cudaMemcpyDeviceToDevice, cuda->stream},
              (leg){s->pinned, s->on_device, cudaMemcpyDeviceToHost, cuda->staging->downloads});
    }
    return cuda->staging->taken;
}

/* In order. A slot that has been taken again was finished then. */
static bool finish_downloads(wf_cuda *cuda, int64_t ticket, bool may_wait) {
    for (int64_t i = wf_max(cuda->staging->taken - SLOTS, 0); i < ticket; i++) {
        slot *s = &cuda->staging->slots[i % SLOTS];
        if (!s->is_busy || !s->destination)
            continue;
        if (!may_wait && !wf_cuda_poll(cuda, s->done, &s->first_asked))
            return false;
        finish(cuda, s);
    }
    return true;
}

bool wf_cuda_has_arrived(wf_device *device, int64_t ticket) {
    return finish_downloads(wf_cuda_of(device), ticket, false);
}

void wf_cuda_download(wf_device *device, void *host, const void *from, int64_t bytes) {
    finish_downloads(wf_cuda_of(device), wf_cuda_start_download(device, host, from, bytes), true);
}
