/* Collectives among GPUs, through NCCL, which is loaded when a first group needs it.
 *
 * All of a device's communicators share one stream. Every rank starts its collectives in the order
 * of its program, so two groups can never wait for each other. */
#include "backend/cuda/host/cuda.h"

#if __has_include(<nccl.h>)

#include <dlfcn.h>
#include <nccl.h>
#include <string.h>

_Static_assert(sizeof(ncclUniqueId) <= sizeof(wf_invitation), "NCCL's id must fit");

#define NCCL_FUNCTIONS(X)                                                                          \
    X(ncclGetErrorString)                                                                          \
    X(ncclGetUniqueId)                                                                             \
    X(ncclCommInitRank)                                                                            \
    X(ncclCommDestroy)                                                                             \
    X(ncclCommAbort)                                                                               \
    X(ncclCommGetAsyncError)                                                                       \
    X(ncclGroupStart)                                                                              \
    X(ncclGroupEnd)                                                                                \
    X(ncclAllReduce)                                                                               \
    X(ncclAllGather)                                                                               \
    X(ncclReduceScatter)                                                                           \
    X(ncclBroadcast)                                                                               \
    X(ncclReduce)                                                                                  \
    X(ncclSend)                                                                                    \
    X(ncclRecv)

enum {
    /* Waiting for a later collective in an earlier one's place is right too, only slower. */
    TICKETS = 32
};

struct wf_link {
    wf_link *next;
    uint64_t key;
    ncclComm_t communicator;
    int rank, size;
};

struct wf_cuda_links {
#define AS_FIELD(name) __typeof__(name) *name; /* NOLINT(bugprone-macro-parentheses) */
    NCCL_FUNCTIONS(AS_FIELD)
    wf_link *first;
    cudaStream_t stream;
    cudaEvent_t inputs_ready, done[TICKETS];
    int64_t started;
};

static bool check(wf_cuda *cuda, ncclResult_t result, const char *what) {
    if (result != ncclSuccess)
        wf_cuda_fail(cuda, WEFT_ERROR_DEVICE, "GPU %d failed in %s: %s; NCCL_DEBUG=WARN tells more",
                     cuda->index, what, cuda->links->ncclGetErrorString(result));
    return cuda->failure.status == WEFT_OK;
}

#define NCCL(cuda, name, ...)                                                                      \
    (wf_cuda_enter(cuda) && check(cuda, (cuda)->links->name(__VA_ARGS__), #name))

static bool find_function(void *out, void *library, const char *name) {
    void *function = library ? dlsym(library, name) : NULL;
    memcpy(out, &function, sizeof function);
    return function;
}

static bool prepare(wf_cuda *cuda) {
    if (cuda->links || !wf_cuda_enter(cuda))
        return wf_cuda_enter(cuda);
    if (WF_NEW(cuda->links, 1) != WEFT_OK) {
        wf_cuda_fail(cuda, WEFT_ERROR_MEMORY, "out of memory");
        return false;
    }
    wf_cuda_links *links = cuda->links;
    void *library = dlopen("libnccl.so.2", RTLD_NOW);
#define FOUND(name) find_function(&links->name, library, #name) &&
    if (!(NCCL_FUNCTIONS(FOUND) true))
        wf_cuda_fail(cuda, WEFT_ERROR_UNSUPPORTED,
                     "several GPUs need NCCL (%s); put it on LD_LIBRARY_PATH", dlerror());
    bool sound = WF_CUDA(cuda, cudaStreamCreateWithFlags(&links->stream, cudaStreamNonBlocking)) &&
                 wf_cuda_make_event(&links->inputs_ready, cuda);
    for (int i = 0; i < TICKETS; i++)
        sound = sound && wf_cuda_make_event(&links->done[i], cuda);
    return sound;
}

static wf_link *find(wf_device *device, uint64_t key) {
    const wf_cuda_links *links = wf_cuda_of(device)->links;
    wf_link *link = links ? links->first : NULL;
    while (link && link->key != key)
        link = link->next;
    return link;
}

static void invite(wf_invitation *out, wf_device *device) {
    wf_cuda *cuda = wf_cuda_of(device);
    ncclUniqueId id;
    if (prepare(cuda) && NCCL(cuda, ncclGetUniqueId, &id))
        memcpy(out, &id, sizeof id);
}

/* Only NCCL sees that two ranks have one GPU: where a scheduler confines each task to its own, all
 * of them may call theirs 0. */
static bool check_joined(wf_cuda *cuda, ncclResult_t result) {
    if (result == ncclInvalidUsage)
        wf_cuda_fail(cuda, WEFT_ERROR_UNSUPPORTED,
                     "NCCL refuses these GPUs, most likely since two ranks have the same one; let "
                     "CUDA_VISIBLE_DEVICES show as many as the host has ranks, or each rank a "
                     "different one (NCCL_DEBUG=WARN tells more)");
    return check(cuda, result, "ncclCommInitRank");
}

static wf_link *join(wf_device *device, uint64_t key, const wf_invitation *invitation, int rank,
                     int size, double timeout) {
    wf_cuda *cuda = wf_cuda_of(device);
    ncclUniqueId id;
    memcpy(&id, invitation, sizeof id);
    wf_link *link;
    if (WF_NEW(link, 1) != WEFT_OK)
        wf_cuda_fail(cuda, WEFT_ERROR_MEMORY, "out of memory");
    if (!link || !prepare(cuda) ||
        !check_joined(cuda, cuda->links->ncclCommInitRank(&link->communicator, size, id, rank))) {
        wf_free(link);
        return NULL;
    }
    *link = (wf_link){cuda->links->first, key, link->communicator, rank, size};
    cuda->timeout = timeout;
    return cuda->links->first = link;
}

static bool are_equal(const int64_t *counts, int size) {
    for (int peer = 1; peer < size; peer++)
        if (counts[peer] != counts[0])
            return false;
    return true;
}

/* NCCL's own gather and scatter take equal parts, so others go as one call for each part. An empty
 * part is left out at both its ends. */
static void queue_by_parts(wf_cuda *cuda, const wf_link *link, const wf_collective *c,
                           ncclDataType_t type) {
    cudaStream_t stream = cuda->links->stream;
    ncclComm_t ranks = link->communicator;
    if (!wf_cuda_enter(cuda) || !check(cuda, cuda->links->ncclGroupStart(), "ncclGroupStart"))
        return;
    int64_t sent = 0, received = 0;
    for (int peer = 0; peer < link->size; peer++) {
        int64_t out = c->kind == WF_ALL_GATHER ? 0 : c->send_counts[peer];
        int64_t in = c->kind == WF_REDUCE_SCATTER ? 0 : c->receive_counts[peer];
        void *from = out ? wf_cuda_at(c->send, sent, c->type) : NULL;
        void *to = in ? wf_cuda_at(c->receive, received, c->type) : NULL;
        bool is_own = peer == link->rank;
        if (in && c->kind == WF_ALL_GATHER)
            (void)NCCL(cuda, ncclBroadcast, is_own ? c->send : to, to, (size_t)in, type, peer,
                       ranks, stream);
        if (out && c->kind == WF_REDUCE_SCATTER)
            (void)NCCL(cuda, ncclReduce, from, is_own ? c->receive : from, (size_t)out, type,
                       ncclSum, peer, ranks, stream);
        if (out && c->kind == WF_ALL_TO_ALL)
            (void)NCCL(cuda, ncclSend, from, (size_t)out, type, peer, ranks, stream);
        if (in && c->kind == WF_ALL_TO_ALL)
            (void)NCCL(cuda, ncclRecv, to, (size_t)in, type, peer, ranks, stream);
        sent += out;
        received += in;
    }
    check(cuda, cuda->links->ncclGroupEnd(), "ncclGroupEnd");
}

static void queue(wf_cuda *cuda, const wf_link *link, const wf_collective *c) {
    cudaStream_t stream = cuda->links->stream;
    ncclComm_t ranks = link->communicator;
    ncclDataType_t type = c->type == WF_DTYPE_BF16 ? ncclBfloat16 : ncclFloat32;
    const int64_t *parts = c->kind == WF_ALL_GATHER ? c->receive_counts : c->send_counts;
    if (c->kind == WF_ALL_TO_ALL || (c->kind != WF_ALL_REDUCE && !are_equal(parts, link->size))) {
        queue_by_parts(cuda, link, c, type);
        return;
    }
    size_t count = (size_t)(c->kind == WF_ALL_REDUCE ? c->count : parts[0]);
    if (count > 0 && c->kind == WF_ALL_REDUCE)
        (void)NCCL(cuda, ncclAllReduce, c->receive, c->receive, count, type, ncclSum, ranks,
                   stream);
    if (count > 0 && c->kind == WF_ALL_GATHER)
        (void)NCCL(cuda, ncclAllGather, c->send, c->receive, count, type, ranks, stream);
    if (count > 0 && c->kind == WF_REDUCE_SCATTER)
        (void)NCCL(cuda, ncclReduceScatter, c->send, c->receive, count, type, ncclSum, ranks,
                   stream);
}

static int start(wf_device *device, const wf_link *link, const wf_collective *collective) {
    wf_cuda *cuda = wf_cuda_of(device);
    wf_cuda_links *links = cuda->links;
    int ticket = (int)(links->started++ % TICKETS);
    if (WF_CUDA(cuda, cudaEventRecord(links->inputs_ready, cuda->stream)) &&
        WF_CUDA(cuda, cudaStreamWaitEvent(links->stream, links->inputs_ready, 0)))
        queue(cuda, link, collective);
    (void)WF_CUDA(cuda, cudaEventRecord(links->done[ticket], links->stream));
    return ticket;
}

static void follow(wf_device *device, int ticket) {
    wf_cuda *cuda = wf_cuda_of(device);
    (void)WF_CUDA(cuda, cudaStreamWaitEvent(cuda->stream, cuda->links->done[ticket], 0));
}

bool wf_cuda_links_are_sound(wf_cuda *cuda) {
    for (const wf_link *link = cuda->links->first; link; link = link->next) {
        ncclResult_t result = ncclSuccess;
        if (NCCL(cuda, ncclCommGetAsyncError, link->communicator, &result))
            check(cuda, result, "a collective");
    }
    return cuda->failure.status == WEFT_OK;
}

void wf_cuda_links_finish(wf_cuda *cuda) {
    const wf_cuda_links *links = cuda->links;
    if (links && links->started > 0)
        wf_cuda_await(cuda, links->done[(links->started - 1) % TICKETS]);
}

/* An abort frees memory, and so waits for the other communicators' kernels. In one group, all are
 * told to stop before any is waited for. */
void wf_cuda_links_close(wf_cuda *cuda) {
    wf_cuda_links *links = cuda->links;
    if (!links)
        return;
    bool has_failed = cuda->failure.status != WEFT_OK;
    bool is_grouped = has_failed && links->first && links->ncclGroupStart() == ncclSuccess;
    for (wf_link *link = links->first, *next; link; link = next) {
        next = link->next;
        check(cuda,
              (has_failed ? links->ncclCommAbort : links->ncclCommDestroy)(link->communicator),
              "closing");
        wf_free(link);
    }
    if (is_grouped)
        check(cuda, links->ncclGroupEnd(), "closing");
    wf_cuda_free_event(cuda, links->inputs_ready);
    for (int i = 0; i < TICKETS; i++)
        wf_cuda_free_event(cuda, links->done[i]);
    wf_cuda_free_stream(cuda, links->stream);
    wf_free(links);
    cuda->links = NULL;
}

const wf_link_methods *const wf_cuda_link_methods =
    &(const wf_link_methods){find, invite, join, start, follow};

#else /* One GPU needs no NCCL, and a build without it refuses more. */

bool wf_cuda_links_are_sound(wf_cuda *cuda) {
    return cuda->failure.status == WEFT_OK;
}

void wf_cuda_links_finish(wf_cuda *cuda) {
    (void)cuda;
}

void wf_cuda_links_close(wf_cuda *cuda) {
    (void)cuda;
}

const wf_link_methods *const wf_cuda_link_methods = NULL;

#endif
