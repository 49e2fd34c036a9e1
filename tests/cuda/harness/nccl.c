/* NCCL, among processes that share a temporary folder. A message is a file there.
 *
 * What a call sends leaves at once, since its peers may need it while this process waits for MPI.
 * What it receives arrives as late as the stream allows. */
#include "cuda/harness/harness.h"

#include "io/dtype.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#pragma GCC visibility push(default)
#include <nccl.h>
ncclResult_t ncclGroupStart(void); /* NOLINT(readability-redundant-declaration): it has () */
ncclResult_t ncclGroupEnd(void);   /* NOLINT(readability-redundant-declaration) */
#pragma GCC visibility pop

enum {
    MOST_RANKS = 16,
    PATIENCE_SECONDS = 120,
    NOBODY = -1,
    EVERYBODY = -2
};

struct ncclComm {
    char folder[NCCL_UNIQUE_ID_BYTES];
    int rank, size, device;
    long sent[MOST_RANKS], received[MOST_RANKS]; /* messages so far */
    cudaStream_t stream;                         /* the latest that was used */
};

/* The two ends of a message must agree on all of this. */
typedef struct heading {
    char call[24];
    size_t count;
    int64_t type;
} heading;

typedef struct message {
    heading heading;
    char path[NCCL_UNIQUE_ID_BYTES + 64];
    void *data;
    bool adds; /* to what is there */
    cudaStream_t stream;
} message;

static int group_depth, held_count;
static message held[MOST_RANKS * MOST_RANKS]; /* what an open group receives */

static size_t bytes_of(size_t count, int64_t type) {
    return count * (type == ncclBfloat16 ? 2 : 4);
}

static void write_message(const void *context) {
    const message *m = context;
    char draft[sizeof m->path + 1];
    snprintf(draft, sizeof draft, "%s~", m->path);
    FILE *file = fopen(draft, "wb");
    HARNESS_REQUIRE(file && fwrite(&m->heading, sizeof m->heading, 1, file) == 1 &&
                        fwrite(m->data, bytes_of(m->heading.count, m->heading.type), 1, file) ==
                            1 &&
                        fclose(file) == 0 && rename(draft, m->path) == 0,
                    "a message cannot be written");
}

static void add(void *sums, const void *terms, const heading *h) {
    for (size_t i = 0; i < h->count; i++) {
        float sum, term;
        if (h->type == ncclFloat32) {
            ((float *)sums)[i] += ((const float *)terms)[i];
            continue;
        }
        wf_dtype_widen(&sum, (uint16_t *)sums + i, 1, WF_DTYPE_BF16);
        wf_dtype_widen(&term, (const uint16_t *)terms + i, 1, WF_DTYPE_BF16);
        wf_dtype_narrow((uint16_t *)sums + i, &(float){sum + term}, 1, WF_DTYPE_BF16);
    }
}

static void read_message(const void *context) {
    const message *m = context;
    FILE *file;
    for (time_t began = time(NULL); !(file = fopen(m->path, "rb"));) {
        HARNESS_REQUIRE(time(NULL) - began < PATIENCE_SECONDS, "a peer never makes this call");
        nanosleep(&(struct timespec){.tv_nsec = 500000}, NULL);
    }
    heading theirs;
    size_t bytes = bytes_of(m->heading.count, m->heading.type);
    void *data = malloc(bytes);
    HARNESS_REQUIRE(fread(&theirs, sizeof theirs, 1, file) == 1 &&
                        memcmp(&theirs, &m->heading, sizeof theirs) == 0,
                    "the ranks differ in their call, its count or its type");
    HARNESS_REQUIRE(data && fread(data, bytes, 1, file) == 1 && fclose(file) == 0 &&
                        remove(m->path) == 0,
                    "a message cannot be read");
    if (m->adds)
        add(m->data, data, &theirs);
    else
        memcpy(m->data, data, bytes);
    free(data);
}

/* `send` goes to `to`, and `receive` comes from `from`. With a stride, each peer has its own part;
 * otherwise all get the same, or what they send is summed. */
typedef struct exchange {
    const char *call;
    const void *send;
    void *receive;
    size_t count, send_stride, receive_stride;
    ncclDataType_t type;
    int to, from;
} exchange;

static message message_of(const exchange *e, ncclComm_t comm, cudaStream_t stream, int peer,
                          bool sends) {
    size_t offset = bytes_of((size_t)peer * (sends ? e->send_stride : e->receive_stride), e->type);
    message m = {.heading = {.count = e->count, .type = e->type},
                 .data = (char *)(sends ? e->send : e->receive) + offset,
                 .adds = e->from == EVERYBODY && e->receive_stride == 0 && peer > 0,
                 .stream = stream};
    HARNESS_REQUIRE(harness_is_device_memory(m.data, bytes_of(e->count, e->type)),
                    "a buffer is not on the device");
    snprintf(m.heading.call, sizeof m.heading.call, "%s", e->call);
    snprintf(m.path, sizeof m.path, "%s/%d-%d-%ld", comm->folder, sends ? comm->rank : peer,
             sends ? peer : comm->rank, (sends ? comm->sent : comm->received)[peer]++);
    return m;
}

static void release_held(void) {
    for (int i = 0; group_depth == 0 && i < held_count; i++)
        harness_enqueue(held[i].stream, "receive", read_message, &held[i], sizeof held[i]);
    held_count = group_depth == 0 ? 0 : held_count;
}

/* Buffers may overlap only as the manual's "in place" has them. */
static void check_overlap(const exchange *e, ncclComm_t comm) {
    size_t part = bytes_of(e->count, e->type), own = (size_t)comm->rank * part;
    size_t sent = e->send_stride ? part * (size_t)comm->size : part;
    size_t received = e->receive_stride ? part * (size_t)comm->size : part;
    bool is_in_place = (uintptr_t)e->send + (e->send_stride ? own : 0) ==
                       (uintptr_t)e->receive + (e->receive_stride ? own : 0);
    HARNESS_REQUIRE(is_in_place || e->to == NOBODY || e->from == NOBODY ||
                        !harness_overlap(e->send, sent, e->receive, received),
                    "the buffers overlap, but not in place");
}

static ncclResult_t run(exchange e, ncclComm_t comm, cudaStream_t stream) {
    HARNESS_CALL(ncclUnhandledCudaError);
    HARNESS_REQUIRE(comm->device == harness_device(), "the communicator is another device's");
    HARNESS_REQUIRE(e.count > 0 && (e.type == ncclFloat32 || e.type == ncclBfloat16),
                    "an empty call, or an unknown type");
    HARNESS_REQUIRE(e.to < comm->size && e.from < comm->size, "there is no such rank");
    check_overlap(&e, comm);
    comm->stream = stream;
    for (int peer = 0; peer < comm->size; peer++) {
        if (e.to == EVERYBODY || e.to == peer) {
            message m = message_of(&e, comm, stream, peer, true);
            harness_enqueue(stream, e.call, write_message, &m, sizeof m);
        }
        if (e.from == EVERYBODY || e.from == peer)
            held[held_count++] = message_of(&e, comm, stream, peer, false);
    }
    harness_run_stream(stream);
    release_held();
    return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void *sendbuff, void *recvbuff, size_t count,
                           ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                           cudaStream_t stream) {
    HARNESS_REQUIRE(op == ncclSum, "only sums are known");
    return run(
        (exchange){__func__, sendbuff, recvbuff, count, 0, 0, datatype, EVERYBODY, EVERYBODY}, comm,
        stream);
}

ncclResult_t ncclAllGather(const void *sendbuff, void *recvbuff, size_t sendcount,
                           ncclDataType_t datatype, ncclComm_t comm, cudaStream_t stream) {
    return run((exchange){__func__, sendbuff, recvbuff, sendcount, 0, sendcount, datatype,
                          EVERYBODY, EVERYBODY},
               comm, stream);
}

ncclResult_t ncclReduceScatter(const void *sendbuff, void *recvbuff, size_t recvcount,
                               ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                               cudaStream_t stream) {
    HARNESS_REQUIRE(op == ncclSum, "only sums are known");
    return run((exchange){__func__, sendbuff, recvbuff, recvcount, recvcount, 0, datatype,
                          EVERYBODY, EVERYBODY},
               comm, stream);
}

ncclResult_t ncclBroadcast(const void *sendbuff, void *recvbuff, size_t count,
                           ncclDataType_t datatype, int root, ncclComm_t comm,
                           cudaStream_t stream) {
    int to = root == comm->rank ? EVERYBODY : NOBODY;
    return run((exchange){__func__, sendbuff, recvbuff, count, 0, 0, datatype, to, root}, comm,
               stream);
}

ncclResult_t ncclReduce(const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype,
                        ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream) {
    HARNESS_REQUIRE(op == ncclSum, "only sums are known");
    int from = root == comm->rank ? EVERYBODY : NOBODY;
    return run((exchange){__func__, sendbuff, recvbuff, count, 0, 0, datatype, root, from}, comm,
               stream);
}

ncclResult_t ncclSend(const void *sendbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
    HARNESS_REQUIRE(group_depth > 0, "outside a group, a send waits for its receive");
    return run((exchange){"ncclSend", sendbuff, NULL, count, 0, 0, datatype, peer, NOBODY}, comm,
               stream);
}

ncclResult_t ncclRecv(void *recvbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
    HARNESS_REQUIRE(group_depth > 0, "outside a group, a receive waits for its send");
    return run((exchange){"ncclSend", NULL, recvbuff, count, 0, 0, datatype, NOBODY, peer}, comm,
               stream);
}

ncclResult_t ncclGroupStart(void) {
    group_depth++;
    return ncclSuccess;
}

ncclResult_t ncclGroupEnd(void) {
    HARNESS_LOCK;
    HARNESS_REQUIRE(group_depth-- > 0, "no group is open");
    release_held();
    return ncclSuccess;
}

const char *ncclGetErrorString(ncclResult_t result) {
    return result == ncclSuccess ? "no error" : "unhandled cuda error";
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *uniqueId) {
    HARNESS_CALL(ncclUnhandledCudaError);
    const char *temporary = getenv("TMPDIR");
    snprintf(uniqueId->internal, sizeof uniqueId->internal, "%s/nccl-XXXXXX",
             temporary ? temporary : "/tmp");
    HARNESS_REQUIRE(mkdtemp(uniqueId->internal), "no temporary folder can be made");
    return ncclSuccess;
}

/* Each rank marks its device as taken. The folder is left to whoever set TMPDIR. */
static void name_mark(char *out, size_t size, ncclComm_t comm) {
    snprintf(out, size, "%s/device-%d", comm->folder, comm->device);
}

ncclResult_t ncclCommInitRank(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank) {
    HARNESS_CALL(ncclUnhandledCudaError);
    *comm = calloc(1, sizeof **comm);
    HARNESS_REQUIRE(*comm && nranks <= MOST_RANKS && rank >= 0 && rank < nranks,
                    "a bad rank or size");
    **comm = (struct ncclComm){.rank = rank, .size = nranks, .device = harness_device()};
    memcpy((*comm)->folder, commId.internal, sizeof commId.internal);
    char path[NCCL_UNIQUE_ID_BYTES + 32];
    name_mark(path, sizeof path, *comm);
    FILE *mark = fopen(path, "wx");
    HARNESS_REQUIRE(mark && fclose(mark) == 0, "the id is unknown, or two ranks have one GPU");
    return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *asyncError) {
    *asyncError = comm ? ncclSuccess : ncclInvalidArgument;
    return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
    free(comm);
    return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
    HARNESS_LOCK;
    if (comm->stream)
        harness_run_stream(comm->stream);
    return ncclCommAbort(comm);
}
