/* Collectives on tensors. MPI only moves the data: a reduction is an exchange of parts, which each
 * rank then sums in the order of the ranks. MPI's own non-blocking reductions promise no order, and
 * allocate a temporary as large as the data on every call. */
#include "spmd/group_private.h"

#include "base/log.h"
#include "base/memory.h"
#include "base/profile.h"
#include "base/text.h"

#include <limits.h>

struct wf_request {
    wf_group *group;
    wf_device *device;
    bool started;
    wf_collective collective; /* without its arrays of counts */
    int64_t elements;         /* in the larger of its buffers */
    int64_t own_offset;       /* of this rank's part, in the buffer that has all the parts */
    int64_t own_count;
    wf_mpi_parts send_parts, receive_parts; /* all four arrays are one allocation */
    wf_mpi_pending pending;
    float tokens[2];
    int ticket;             /* from the device's links, or -1 */
    int64_t *result_counts; /* [size] */
    const char *wait_name;
    wf_event in_profile;
};

static const struct {
    const char *collective, *wait;
} NAMES[WF_COLLECTIVE_KINDS] = {[WF_ALL_REDUCE] = {"all_reduce", "wait: all_reduce"},
                                [WF_ALL_GATHER] = {"all_gather", "wait: all_gather"},
                                [WF_REDUCE_SCATTER] = {"reduce_scatter", "wait: reduce_scatter"},
                                [WF_ALL_TO_ALL] = {"all_to_all", "wait: all_to_all"}};

static void count_start(wf_request *request, const wf_collective *collective) {
    int64_t bytes = wf_collective_bytes_sent(collective, wf_group_rank(request->group),
                                             wf_group_size(request->group));
    if (collective->receive_counts == request->result_counts) {
        wf_traffic_add_host_call();
        request->wait_name = "wait: other ranks";
        return;
    }
    wf_traffic_add_collective(collective->kind, bytes);
    request->wait_name = NAMES[collective->kind].wait;
    request->in_profile = wf_profile_start_collective(NAMES[collective->kind].collective);
    request->in_profile.bytes = (double)bytes;
}

/* How much `rank` sends to `peer` first. No share of an all-reduce shrinks as the count grows, so
 * the scratch of the largest serves all. */
static int64_t sent_to(const wf_collective *collective, int rank, int peer, int size) {
    if (collective->kind == WF_ALL_GATHER)
        return collective->receive_counts[rank];
    if (collective->kind != WF_ALL_REDUCE)
        return collective->send_counts[peer];
    return collective->count / size + (peer < collective->count % size);
}

static bool is_reduction(const wf_collective *collective) {
    return collective->kind == WF_ALL_REDUCE || collective->kind == WF_REDUCE_SCATTER;
}

int64_t wf_collective_scratch(const wf_collective *collective, int rank, int size) {
    if (!is_reduction(collective))
        return 0;
    return wf_size_multiply(sent_to(collective, rank, rank, size), size - 1);
}

int64_t wf_collective_bytes_sent(const wf_collective *collective, int rank, int size) {
    int64_t elements = 0;
    for (int peer = 0; peer < size; peer++)
        if (peer != rank)
            elements = wf_size_add(elements, sent_to(collective, rank, peer, size));
    if (collective->kind == WF_ALL_REDUCE) /* and then its sum, to each of the others */
        elements = wf_size_add(elements, wf_collective_scratch(collective, rank, size));
    return wf_size_multiply(elements, wf_dtype_size(collective->type));
}

weft_status wf_collective_check_size(int64_t elements, int size) {
    if (size == 1 || elements <= INT_MAX)
        return WEFT_OK;
    return wf_fail(WEFT_ERROR_UNSUPPORTED,
                   "a collective of %s values is more than MPI can count (%s); split the tensor "
                   "over more ranks",
                   wf_label_count(elements).text, wf_label_count(INT_MAX).text);
}

weft_status wf_request_open(wf_request **out, wf_group *group, wf_device *device) {
    *out = NULL;
    size_t size = (size_t)wf_group_size(group);
    int *arrays;
    int64_t *result_counts;
    WF_TRY(WF_NEW(arrays, 4 * size));
    if (WF_NEW(result_counts, size) != WEFT_OK || WF_NEW(*out, 1) != WEFT_OK) {
        wf_free(result_counts);
        wf_free(arrays);
        return WEFT_ERROR_MEMORY;
    }
    **out = (wf_request){.group = group,
                         .device = device,
                         .send_parts = {arrays, arrays + size},
                         .receive_parts = {arrays + 2 * size, arrays + 3 * size},
                         .result_counts = result_counts,
                         .wait_name = "wait: other ranks"};
    return WEFT_OK;
}

void wf_request_close(wf_request *request) {
    if (!request)
        return;
    /* MPI must be done with the buffers. Whatever failure led here keeps its message. */
    wf_failure earlier = {0};
    wf_failure_keep(&earlier, WEFT_ERROR_STATE);
    wf_request_wait(request);
    wf_failure_take(&earlier);
    wf_free(request->send_parts.counts);
    wf_free(request->result_counts);
    wf_free(request);
}

static void *element(const wf_request *request, const void *buffer, int64_t index) {
    return wf_dtype_at(request->collective.type, buffer, index);
}

static void copy(const wf_request *request, void *to, int64_t to_offset, const void *from,
                 int64_t from_offset) {
    if (request->own_count == 0)
        return;
    wf_dtype type = request->collective.type;
    wf_copy_args args = {element(request, to, to_offset),
                         element(request, from, from_offset),
                         1,
                         request->own_count,
                         .to_type = type,
                         .from_type = type};
    if (args.to != args.from)
        request->device->kernels->copy(request->device, &args);
}

/* Fills in where each rank's part lies, and returns the place of this rank's in what it receives.
 * The ints are good only if `elements` comes to no more than INT_MAX. */
static int64_t lay_out(wf_request *request, const wf_collective *collective) {
    int rank = wf_group_rank(request->group), size = wf_group_size(request->group);
    int64_t sent = 0, received = 0, own_place = 0;
    request->own_count = sent_to(collective, rank, rank, size);
    for (int peer = 0; peer < size; peer++) {
        int64_t out = collective->kind == WF_ALL_GATHER ? 0 : sent_to(collective, rank, peer, size);
        int64_t in = !is_reduction(collective) ? collective->receive_counts[peer]
                     : peer == rank            ? 0
                                               : request->own_count;
        if (peer == rank) {
            request->own_offset = sent;
            own_place = received;
        }
        request->send_parts.counts[peer] = (int)out;
        request->send_parts.offsets[peer] = (int)sent;
        request->receive_parts.counts[peer] = (int)in;
        request->receive_parts.offsets[peer] = (int)received;
        sent = wf_size_add(sent, out);
        received = wf_size_add(received, in);
    }
    request->elements = wf_max(sent, received);
    return own_place;
}

/* Whether every rank must have come to the same refusal. */
static bool all_refuse(const wf_collective *collective, int size) {
    int64_t total = collective->kind == WF_ALL_REDUCE ? collective->count : 0;
    for (int peer = 0; collective->kind == WF_REDUCE_SCATTER && peer < size; peer++)
        total = wf_size_add(total, collective->send_counts[peer]);
    return collective->kind == WF_ALL_GATHER || total > INT_MAX;
}

/* This rank's own part stays out of an exchange. Two cases would make Open MPI 4.1 skip the
 * exchange on one rank, whose later collectives then never match: having nothing to do, so such a
 * rank sends itself a token; and an empty buffer that happens to start where the other does, which
 * it takes for an exchange in place. */
static void make_exchange(wf_mpi_operation *operation, wf_request *request) {
    int rank = wf_group_rank(request->group);
    wf_mpi_parts out = operation->send_parts, in = operation->receive_parts;
    bool sends = false, receives = false;
    for (int peer = 0; peer < wf_group_size(request->group); peer++) {
        sends |= peer != rank && out.counts[peer] > 0;
        receives |= peer != rank && in.counts[peer] > 0;
    }
    operation->kind = WF_MPI_EXCHANGE_NUMBERS;
    out.counts[rank] = in.counts[rank] = !sends && !receives;
    if (!sends) {
        operation->send = &request->tokens[0];
        out.offsets[rank] = 0;
    }
    if (!receives) {
        operation->receive = &request->tokens[1];
        in.offsets[rank] = 0;
    }
}

/* ---- On a device with links of its own, MPI only introduces the ranks. ---- */

static bool uses_links(const wf_request *request) {
    return request->device->links && wf_group_size(request->group) > 1;
}

/* A group's first collective is the one place where all its ranks are sure to be together. */
static const wf_link *link_of(const wf_request *request) {
    wf_device *device = request->device;
    wf_group *group = request->group;
    const wf_link *link = device->links->find(device, group->serial);
    if (link)
        return link;
    wf_invitation invitation = {0};
    if (wf_group_rank(group) == 0)
        device->links->invite(&invitation, device);
    if (wf_group_agree(group, device->methods->status(device)) != WEFT_OK ||
        wf_group_broadcast(group, &invitation, sizeof invitation, 0) != WEFT_OK)
        return NULL;
    /* No timeout bounds this, so the log must show where a run has stopped. */
    wf_log_info("connecting the devices of %d ranks", wf_group_size(group));
    return device->links->join(device, group->serial, &invitation, wf_group_rank(group),
                               wf_group_size(group), group->timeout);
}

static void start_on_links(wf_request *request, const wf_collective *collective) {
    const wf_link *link = link_of(request);
    request->started = true;
    request->ticket = link ? request->device->links->start(request->device, link, collective) : -1;
    count_start(request, collective);
}

weft_status wf_group_check_device(const wf_group *group, wf_device *device) {
    weft_status status = device->methods->status(device);
    bool is_linked = device->links && wf_group_size(group) > 1;
    return status != WEFT_OK && is_linked ? wf_mpi_give_up() : status;
}

static weft_status follow_links(const wf_request *request) {
    wf_device *device = request->device;
    if (request->ticket >= 0)
        device->links->follow(device, request->ticket);
    WF_TRY(wf_group_check_device(request->group, device));
    return request->ticket >= 0 ? WEFT_OK : wf_mpi_give_up();
}

/* ---- Either way ---- */

void wf_request_start(wf_request *request, const wf_collective *collective) {
    if (uses_links(request)) {
        start_on_links(request, collective);
        return;
    }
    int size = wf_group_size(request->group);
    int64_t own_place = lay_out(request, collective);
    request->started = true;
    request->collective = *collective;
    request->collective.send_counts = request->collective.receive_counts = NULL;
    if (collective->kind == WF_ALL_REDUCE)
        request->collective.send = collective->receive;
    if (wf_collective_check_size(request->elements, size) != WEFT_OK) {
        if (!all_refuse(collective, size)) /* the others would wait for this one in vain */
            wf_mpi_give_up();
        return;
    }
    if (!is_reduction(collective) || (size == 1 && collective->kind == WF_REDUCE_SCATTER))
        copy(request, collective->receive, own_place, collective->send, request->own_offset);
    if (size == 1)
        return;

    wf_mpi_operation operation = {.kind = WF_MPI_GATHER_NUMBERS,
                                  .send = request->collective.send,
                                  .receive = is_reduction(collective) ? collective->scratch
                                                                      : collective->receive,
                                  .send_parts = request->send_parts,
                                  .receive_parts = request->receive_parts,
                                  .in_halves = collective->type != WF_DTYPE_F32};
    if (collective->kind != WF_ALL_GATHER)
        make_exchange(&operation, request);
    count_start(request, collective);
    wf_mpi_begin(&request->pending, &request->group->communicator, &operation);
}

/* What `peer` has given towards this rank's sum. */
static const void *term_of(const wf_request *request, int peer) {
    if (peer == wf_group_rank(request->group))
        return element(request, request->collective.send, request->own_offset);
    return element(request, request->collective.scratch, request->receive_parts.offsets[peer]);
}

/* More than two terms in bf16, rounded once. They leave at least a part's worth of floats free at
 * the end of the scratch. */
static void sum_widened(const wf_request *request, void *out) {
    int size = wf_group_size(request->group);
    wf_device *device = request->device;
    wf_dtype type = request->collective.type;
    float *sum = request->collective.scratch + (size - 2) * request->own_count;
    for (int peer = 0; peer < size; peer++)
        device->kernels->copy(device,
                              &(wf_copy_args){sum, term_of(request, peer), 1, request->own_count,
                                              .accumulate = peer > 0, .from_type = type});
    device->kernels->copy(device,
                          &(wf_copy_args){out, sum, 1, request->own_count, .to_type = type});
}

/* `out` may be this rank's own part, so until that has been read the sum grows in the scratch. */
static void sum_parts(const wf_request *request, void *out) {
    int rank = wf_group_rank(request->group), size = wf_group_size(request->group);
    wf_dtype type = request->collective.type;
    if (type != WF_DTYPE_F32 && size > 2) {
        sum_widened(request, out);
        return;
    }
    wf_add_args add = {.a = term_of(request, 0), .count = request->own_count, .type = type};
    for (int peer = 1; peer < size; peer++) {
        add.b = term_of(request, peer);
        add.out = peer < rank ? request->collective.scratch : out;
        request->device->kernels->add(request->device, &add);
        add.a = add.out;
    }
}

static weft_status await(wf_request *request) {
    return wf_mpi_wait(&request->pending,
                       request->elements * wf_dtype_size(request->collective.type),
                       request->group->timeout);
}

static weft_status finish(wf_request *request) {
    const wf_collective *collective = &request->collective;
    if (uses_links(request))
        return follow_links(request);
    if (wf_collective_check_size(request->elements, wf_group_size(request->group)) != WEFT_OK)
        return wf_mpi_health() == WEFT_OK ? WEFT_ERROR_UNSUPPORTED : WEFT_ERROR_RANK_LOST;
    WF_TRY(await(request));
    if (is_reduction(collective) && request->own_count > 0)
        sum_parts(request, element(request, collective->receive,
                                   collective->kind == WF_ALL_REDUCE ? request->own_offset : 0));
    if (collective->kind != WF_ALL_REDUCE)
        return WEFT_OK;
    request->send_parts.counts[wf_group_rank(request->group)] = (int)request->own_count;
    wf_mpi_operation gather = {WF_MPI_GATHER_NUMBERS, .receive = collective->receive,
                               .receive_parts = request->send_parts,
                               .in_halves = collective->type != WF_DTYPE_F32};
    wf_mpi_begin(&request->pending, &request->group->communicator, &gather);
    return await(request);
}

weft_status wf_request_wait(wf_request *request) {
    bool started = request->started;
    request->started = false;
    if (!started || wf_group_size(request->group) == 1)
        return WEFT_OK;
    wf_span span = wf_span_begin(request->wait_name);
    weft_status status = finish(request);
    wf_span_end(span);
    wf_profile_finish_collective(request->in_profile);
    request->in_profile.name = NULL;
    return status;
}

weft_status wf_request_run(wf_request *request, const wf_collective *collective) {
    wf_request_start(request, collective);
    return wf_request_wait(request);
}

weft_status wf_request_gather_results(wf_request *request, void *parts, int64_t floats) {
    for (int rank = 0; rank < wf_group_size(request->group); rank++)
        request->result_counts[rank] = floats;
    float *own = (float *)parts + wf_group_rank(request->group) * floats;
    if (floats > 0)
        wf_request_start(request, &(wf_collective){WF_ALL_GATHER, own, parts,
                                                   .receive_counts = request->result_counts});
    return wf_request_wait(request);
}

void wf_collectives_progress(void) {
    wf_mpi_progress();
}
