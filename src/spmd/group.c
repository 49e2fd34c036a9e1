/* Making groups, and the small blocking collectives on the host. */
#include "spmd/group_private.h"

#include "base/memory.h"
#include "base/profile.h"
#include "base/text.h"

#include <limits.h>
#include <math.h>
#include <stdatomic.h>
#include <string.h>
#include <xxhash.h>

enum {
    ROOM_PER_RANK = 256, /* doubles */
    LARGEST_BROADCAST = 1 << 30
};

wf_group *wf_group_alone(void) {
    static wf_group alone = {.communicator.size = 1};
    return &alone;
}

int wf_group_rank(const wf_group *group) {
    return group->communicator.rank;
}

int wf_group_size(const wf_group *group) {
    return group->communicator.size;
}

static void free_group(wf_group *group) {
    if (!group)
        return;
    wf_free(group->parts.counts);
    wf_free(group->parts.offsets);
    wf_free(group->room);
    wf_free(group);
}

static weft_status allocate_group(wf_group **out, int size) {
    WF_TRY(WF_NEW(*out, 1));
    WF_TRY(WF_NEW((*out)->parts.counts, size));
    WF_TRY(WF_NEW((*out)->parts.offsets, size));
    return WF_NEW((*out)->room, (int64_t)size * ROOM_PER_RANK);
}

weft_status wf_group_split(wf_group **out, wf_group *parent, int colour) {
    *out = NULL;
    wf_mpi_communicator made = {.size = 1};
    if (wf_group_size(parent) > 1) {
        wf_traffic_add_host_call();
        WF_TRY(wf_mpi_split(&made, &parent->communicator, colour, parent->timeout));
    }
    wf_group *group = NULL;
    weft_status status =
        wf_group_agree(parent, made.size > 1 ? allocate_group(&group, made.size) : WEFT_OK);
    if (status == WEFT_OK && group) {
        static atomic_uint_fast64_t groups_made;
        group->serial = ++groups_made;
        group->communicator = made;
        group->world_rank = parent->world_rank;
        group->timeout = parent->timeout;
        *out = group;
        return WEFT_OK;
    }
    free_group(group);
    if (wf_group_size(parent) > 1)
        wf_mpi_release(&made);
    if (status == WEFT_OK)
        *out = wf_group_alone();
    return status;
}

weft_status wf_group_duplicate(wf_group **out, wf_group *group) {
    return wf_group_split(out, group, 0);
}

void wf_group_close(wf_group *group) {
    if (!group || group == wf_group_alone())
        return;
    wf_mpi_release(&group->communicator);
    free_group(group);
}

static weft_status run(wf_group *group, const wf_mpi_operation *operation, int64_t bytes) {
    wf_traffic_add_host_call();
    wf_span span = wf_span_begin("wait: other ranks");
    weft_status status = wf_mpi_run(&group->communicator, operation, bytes, group->timeout);
    wf_span_end(span);
    return status;
}

weft_status wf_group_gather_bytes(void *out, wf_group *group, const void *mine, int64_t size,
                                  const int64_t *sizes) {
    int ranks = wf_group_size(group);
    int64_t total = 0, before_mine = 0;
    for (int i = 0; i < ranks; i++) {
        before_mine = i == wf_group_rank(group) ? total : before_mine;
        total = wf_size_add(total, sizes ? sizes[i] : size);
    }
    if (ranks > 1 && total > INT_MAX)
        return wf_fail(WEFT_ERROR_UNSUPPORTED,
                       "cannot gather %s from the ranks at once: MPI counts up to 2 GiB",
                       wf_label_bytes(total).text);
    if (size > 0)
        memmove((char *)out + before_mine, mine, (size_t)size);
    if (ranks == 1)
        return WEFT_OK;
    for (int i = 0, offset = 0; i < ranks; offset += group->parts.counts[i++]) {
        group->parts.counts[i] = (int)(sizes ? sizes[i] : size);
        group->parts.offsets[i] = offset;
    }
    wf_mpi_operation gather = {WF_MPI_GATHER_BYTES, .receive = out, .receive_parts = group->parts};
    return run(group, &gather, total);
}

weft_status wf_group_broadcast(wf_group *group, void *bytes, int64_t size, int root) {
    for (int64_t done = 0; wf_group_size(group) > 1 && done < size; done += LARGEST_BROADCAST) {
        wf_mpi_operation broadcast = {WF_MPI_BROADCAST_BYTES, .receive = (char *)bytes + done,
                                      .count = (int)wf_min(size - done, LARGEST_BROADCAST),
                                      .root = root};
        WF_TRY(run(group, &broadcast, broadcast.count));
    }
    return WEFT_OK;
}

/* MPI's own reductions promise no order, and its maximum may drop a NaN. */
static weft_status reduce(wf_group *group, double *values, int count,
                          double (*combine)(double, double)) {
    int ranks = wf_group_size(group);
    for (int64_t first = 0; ranks > 1 && first < count; first += ROOM_PER_RANK) {
        int64_t width = wf_min(count - first, ROOM_PER_RANK);
        WF_TRY(wf_group_gather_bytes(group->room, group, values + first,
                                     width * (int64_t)sizeof(double), NULL));
        for (int64_t i = 0; i < width; i++) {
            double result = group->room[i];
            for (int rank = 1; rank < ranks; rank++)
                result = combine(result, group->room[rank * width + i]);
            values[first + i] = result;
        }
    }
    return WEFT_OK;
}

static double add(double a, double b) {
    return a + b;
}

static double larger(double a, double b) {
    return isnan(a) || a >= b ? a : b;
}

weft_status wf_group_sum(wf_group *group, double *values, int count) {
    return reduce(group, values, count, add);
}

weft_status wf_group_max(wf_group *group, double *values, int count) {
    return reduce(group, values, count, larger);
}

weft_status wf_group_agree(wf_group *group, weft_status status) {
    int ranks = wf_group_size(group);
    if (ranks == 1)
        return status;
    /* The lowest rank that failed, counted from the end; and whether any did not. */
    int votes[2] = {status == WEFT_OK ? 0 : ranks - wf_group_rank(group), status == WEFT_OK};
    WF_TRY(run(group, &(wf_mpi_operation){WF_MPI_MAX_INTS, .receive = votes, .count = 2}, 0));
    if (votes[0] == 0)
        return status;
    if (votes[1] && status != WEFT_OK)
        wf_error_prefix("rank %d", group->world_rank);
    wf_failure failure = {0};
    wf_failure_keep(&failure, status);
    WF_TRY(wf_group_broadcast(group, &failure, sizeof failure, ranks - votes[0]));
    return wf_failure_take(&failure);
}

weft_status wf_group_compare(int *other, wf_group *group, const void *bytes, size_t size) {
    *other = -1;
    if (wf_group_size(group) == 1)
        return WEFT_OK;
    XXH128_hash_t hash = XXH3_128bits(bytes, size);
    WF_TRY(wf_group_gather_bytes(group->room, group, &hash, sizeof hash, NULL));
    const char *hashes = (const char *)group->room;
    for (int rank = wf_group_size(group) - 1; rank > 0; rank--)
        if (memcmp(hashes + (size_t)rank * sizeof hash, hashes, sizeof hash) != 0)
            *other = rank;
    return WEFT_OK;
}
