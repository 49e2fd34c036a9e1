#include "spmd/ranks.h"
#include "support/traffic.h"

#include "base/memory.h"
#include "base/random.h"
#include "spmd/mesh.h"

#include <limits.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MOST_RANKS = 8,
    GUARD = 4
};

/* Of very different sizes, so that a sum's bits tell its order. */
static float value(int from, int64_t index) {
    uint64_t bits = wf_random_bits((uint64_t)from, (uint64_t)index);
    return ldexpf((float)(bits >> 40) - 8e6F, (int)(bits % 16));
}

static float ordered_sum(int64_t index) {
    float sum = value(0, index);
    for (int from = 1; from < ranks; from++)
        sum += value(from, index);
    return sum;
}

/* This rank's values from `first`, and then a guard. */
static float *filled(int64_t count, int64_t first) {
    float *values;
    assert_ok(WF_NEW(values, count + GUARD));
    for (int64_t i = 0; i < count + GUARD; i++)
        values[i] = i < count ? value(rank, first + i) : 7;
    return values;
}

static void check_guard_and_free(float *values, int64_t count) {
    for (int i = 0; i < GUARD; i++)
        assert_near(values[count + i], 7, 0);
    wf_free(values);
}

/* Uneven, and sometimes 0. */
static int64_t part(int from, int to, int64_t scale) {
    return (from * 3 + to * 2 + 1) % 4 * scale;
}

static int64_t sum_of(const int64_t *counts, int count) {
    int64_t sum = 0;
    for (int i = 0; i < count; i++)
        sum += counts[i];
    return sum;
}

static const int64_t scales[] = {0, 1, 37, 40001};

static void run(wf_collective collective, int64_t elements_sent) {
    int64_t scratch = wf_collective_scratch(&collective, rank, ranks);
    collective.scratch = filled(scratch, 0);
    wf_request *request;
    assert_ok(wf_request_open(&request, wf_world_group(world), device));
    test_traffic before = test_traffic_read();
    wf_request_start(request, &collective);
    assert_ok(wf_request_wait(request));
    test_traffic after = test_traffic_read();
    wf_collective_kind kind = collective.kind;
    assert_int_equal(after.collectives[kind] - before.collectives[kind], ranks > 1);
    double sent = (double)(after.bytes_sent[kind] - before.bytes_sent[kind]);
    wf_request_close(request);
    check_guard_and_free(collective.scratch, scratch);
    assert_ok(wf_group_sum(wf_world_group(world), &sent, 1));
    assert_near(sent, (double)(elements_sent * wf_dtype_size(collective.type)), 0);
}

static void all_reduce_sums_in_the_order_of_the_ranks(void **state) {
    (void)state;
    for (size_t s = 0; s < WF_COUNT(scales); s++) {
        int64_t count = scales[s];
        float *values = filled(count, 0);
        run((wf_collective){WF_ALL_REDUCE, .receive = values, .count = count},
            2 * count * (ranks - 1));
        for (int64_t i = 0; i < count; i++)
            assert_near(values[i], ordered_sum(i), 0);
        check_guard_and_free(values, count);
    }
}

static uint16_t narrowed(float wide) {
    uint16_t half;
    wf_dtype_narrow(&half, &wide, 1, WF_DTYPE_BF16);
    return half;
}

static void an_all_reduce_in_bf16_rounds_only_the_whole_sum(void **state) {
    (void)state;
    for (size_t s = 0; s < WF_COUNT(scales); s++) {
        int64_t count = scales[s];
        uint16_t *halves;
        assert_ok(WF_NEW(halves, count + 1));
        for (int64_t i = 0; i < count; i++)
            halves[i] = narrowed(value(rank, i));
        run((wf_collective){WF_ALL_REDUCE, .receive = halves, .count = count,
                            .type = WF_DTYPE_BF16},
            2 * count * (ranks - 1));
        for (int64_t i = 0; i < count; i++) {
            float sum = 0, term;
            for (int from = 0; from < ranks; from++) {
                wf_dtype_widen(&term, &(uint16_t){narrowed(value(from, i))}, 1, WF_DTYPE_BF16);
                sum += term;
            }
            assert_int_equal(halves[i], narrowed(sum));
        }
        assert_int_equal(halves[count], 0);
        wf_free(halves);
    }
}

static void reduce_scatter_gives_each_rank_its_sum(void **state) {
    (void)state;
    for (size_t s = 0; s < 2 * WF_COUNT(scales); s++) {
        int64_t counts[MOST_RANKS] = {0};
        for (int to = 0; to < ranks; to++)
            counts[to] = part(to, 0, scales[s / 2]);
        int64_t total = sum_of(counts, ranks), first = sum_of(counts, rank);
        float *send = filled(total, 0), *apart = filled(counts[rank], 99);
        float *receive = s % 2 ? send + first : apart;
        run((wf_collective){WF_REDUCE_SCATTER, send, receive, .send_counts = counts},
            total * (ranks - 1));
        for (int64_t i = 0; i < counts[rank]; i++)
            assert_near(receive[i], ordered_sum(first + i), 0);
        for (int64_t i = 0; receive == apart && i < total; i++)
            assert_near(send[i], value(rank, i), 0);
        check_guard_and_free(send, total);
        check_guard_and_free(apart, counts[rank]);
    }
}

/* An arena gives a buffer of no size any address, such as that of what is sent. */
static void an_empty_scratch_may_lie_anywhere(void **state) {
    (void)state;
    int64_t counts[MOST_RANKS] = {5};
    float *send = filled(5, 0), *scratch = filled(5 * (int64_t)ranks, 0), sums[5];
    wf_collective scatter = {WF_REDUCE_SCATTER, send, sums, .send_counts = counts,
                             .scratch = rank == 0 ? scratch : send};
    wf_request *request;
    assert_ok(wf_request_open(&request, wf_world_group(world), device));
    wf_request_start(request, &scatter);
    assert_ok(wf_request_wait(request));
    for (int64_t i = 0; i < counts[rank]; i++)
        assert_near(sums[i], ordered_sum(i), 0);
    wf_request_close(request);
    wf_free(send);
    wf_free(scratch);
}

/* A program plans its scratch for its largest pass. */
static void a_smaller_all_reduce_needs_no_more_scratch(void **state) {
    (void)state;
    for (int64_t count = 1, before = 0; count < 400; count++) {
        int64_t scratch =
            wf_collective_scratch(&(wf_collective){WF_ALL_REDUCE, .count = count}, 7, 8);
        assert_true(scratch >= before);
        before = scratch;
    }
}

static void all_gather_lays_the_parts_end_to_end(void **state) {
    (void)state;
    for (size_t s = 0; s < 2 * WF_COUNT(scales); s++) {
        int64_t counts[MOST_RANKS] = {0};
        for (int from = 0; from < ranks; from++)
            counts[from] = part(from, 0, scales[s / 2]);
        int64_t total = sum_of(counts, ranks), first = sum_of(counts, rank), at = 0;
        float *apart = filled(counts[rank], first), *receive = filled(total, s % 2 ? 0 : 99);
        run((wf_collective){WF_ALL_GATHER, s % 2 ? receive + first : apart, receive,
                            .receive_counts = counts},
            total * (ranks - 1));
        for (int from = 0; from < ranks; from++)
            for (int64_t i = 0; i < counts[from]; i++, at++)
                assert_near(receive[at], value(from, at), 0);
        check_guard_and_free(apart, counts[rank]);
        check_guard_and_free(receive, total);
    }
}

static void all_to_all_delivers_every_part(void **state) {
    (void)state;
    for (size_t s = 0; s < WF_COUNT(scales); s++) {
        int64_t sent[MOST_RANKS][MOST_RANKS] = {{0}}, received[MOST_RANKS] = {0}, moved = 0, at = 0;
        for (int from = 0; from < ranks; from++) {
            for (int to = 0; to < ranks; to++)
                sent[from][to] = part(from, to, scales[s]);
            received[from] = sent[from][rank];
            moved += sum_of(sent[from], ranks) - sent[from][from];
        }
        float *send = filled(sum_of(sent[rank], ranks), 0);
        float *receive = filled(sum_of(received, ranks), 99);
        run((wf_collective){WF_ALL_TO_ALL, send, receive, 0, sent[rank], received}, moved);
        for (int from = 0; from < ranks; from++)
            for (int64_t i = 0; i < received[from]; i++)
                assert_near(receive[at++], value(from, sum_of(sent[from], rank) + i), 0);
        wf_free(send);
        check_guard_and_free(receive, at);
    }
}

static void a_rank_with_nothing_to_exchange_stays_in_step(void **state) {
    (void)state;
    int64_t counts[MOST_RANKS] = {0};
    if (rank < 2 && ranks > 1)
        counts[1 - rank] = 1;
    float mine = (float)rank, other = -1;
    run((wf_collective){WF_ALL_TO_ALL, &mine, &other, 0, counts, counts}, ranks > 1 ? 2 : 0);
    assert_near(other, rank < 2 && ranks > 1 ? 1 - rank : -1, 0);
}

static void a_count_beyond_mpi_is_refused_and_the_group_lives_on(void **state) {
    (void)state;
    wf_request *request;
    assert_ok(wf_request_open(&request, wf_world_group(world), device));
    wf_request_start(request, &(wf_collective){WF_ALL_REDUCE, .count = (int64_t)INT_MAX + 1});
    if (ranks > 1)
        assert_fails(wf_request_wait(request), WEFT_ERROR_UNSUPPORTED, "more than MPI can count");
    assert_ok(wf_request_wait(request));
    wf_request_close(request);
    assert_ok(weft_world_agree(world, WEFT_OK));
}

static void host_values_are_gathered_summed_and_compared(void **state) {
    (void)state;
    wf_group *group = wf_world_group(world);
    char mine[MOST_RANKS], all[64] = "";
    int64_t sizes[MOST_RANKS] = {0, 1, 2, 3, 4, 5, 6, 7};
    memset(mine, 'a' + rank, sizeof mine);
    assert_ok(wf_group_gather_bytes(all, group, mine, rank, sizes));
    assert_int_equal(strlen(all), sum_of(sizes, ranks));
    assert_memory_equal(all, "bccdddeeeefffffgggggghhhhhhh", strlen(all));
    assert_ok(wf_group_broadcast(group, mine, sizeof mine, ranks - 1));
    assert_int_equal(mine[MOST_RANKS - 1], 'a' + ranks - 1);

    double sums[600], most[2] = {-rank, rank == ranks / 2 ? NAN : 1};
    for (int i = 0; i < 600; i++)
        sums[i] = i * (rank + 1);
    assert_ok(wf_group_sum(group, sums, 600));
    for (int i = 0; i < 600; i++)
        assert_near(sums[i], i * ranks * (ranks + 1) / 2.0, 0);
    assert_ok(wf_group_max(group, most, 2));
    assert_true(most[0] == 0 && isnan(most[1]));

    int other;
    assert_ok(wf_group_compare(&other, group, "same", 4));
    assert_int_equal(other, -1);
    assert_ok(wf_group_compare(&other, group, "same", rank >= 2 ? 3 : 4));
    assert_int_equal(other, ranks > 2 ? 2 : -1);
}

static void all_hear_of_the_lowest_rank_that_failed(void **state) {
    (void)state;
    assert_ok(weft_world_agree(world, WEFT_OK));
    int first = ranks / 2;
    weft_status mine = rank < first    ? WEFT_OK
                       : rank == first ? wf_fail(WEFT_ERROR_IO, "the disk is full")
                                       : wf_fail(WEFT_ERROR_MEMORY, "something else");
    char expected[64] = "the disk is full";
    if (ranks > 1)
        snprintf(expected, sizeof expected, "rank %d: the disk is full", first);
    assert_int_equal(weft_world_agree(world, mine), WEFT_ERROR_IO);
    assert_string_equal(weft_last_error(), expected);
    assert_int_equal(weft_world_agree(world, WEFT_ERROR_IO), WEFT_ERROR_IO);
    assert_string_equal(weft_last_error(), expected);
}

static void a_mesh_groups_the_ranks_along_any_axes(void **state) {
    (void)state;
    int inner = ranks % 2 ? 1 : 2;
    wf_mesh mesh = {3, {{"a", ranks / inner}, {"one", 1}, {"b", inner + 1}}};
    assert_fails(wf_mesh_connect(&mesh, world), WEFT_ERROR_ARGUMENT, "sizes multiply to");
    mesh.axes[2].size = inner;
    assert_ok(wf_mesh_connect(&mesh, world));
    assert_int_equal(mesh.axes[0].coordinate * inner + mesh.axes[2].coordinate, rank);
    for (wf_axes axes = 0; axes < 8; axes++) {
        wf_group *group;
        int members[MOST_RANKS];
        assert_ok(wf_mesh_group(&group, &mesh, axes));
        assert_int_equal(wf_group_size(group), wf_mesh_size(&mesh, axes));
        assert_int_equal(wf_group_rank(group), wf_mesh_index(&mesh, axes));
        assert_ok(wf_group_gather_bytes(members, group, &rank, sizeof rank, NULL));
        for (int i = 0; i < wf_group_size(group); i++) {
            wf_mesh peer = wf_mesh_peer(&mesh, axes, i);
            assert_int_equal(members[i], wf_mesh_index(&peer, WF_ALL_AXES));
        }
    }
    wf_mesh_disconnect(&mesh);
    /* With this, MPICH puts each rank on a host of its own. */
    bool apart = getenv("MPIR_CVAR_NOLOCAL") && getenv("PMI_SIZE");
    assert_int_equal(wf_world_local_rank(world), apart ? 0 : rank);
    assert_int_equal(wf_world_local_size(world), apart ? 1 : ranks);
}

/* Returns its group if all went well, since only the main thread may assert. */
static void *split_and_sum(void *parent) {
    for (int i = 0; i < 3; i++) {
        wf_group *group;
        double one = 1;
        if (wf_group_duplicate(&group, parent) != WEFT_OK ||
            wf_group_sum(group, &one, 1) != WEFT_OK || one != ranks)
            return NULL;
        wf_collectives_progress();
        wf_group_close(group);
    }
    return parent;
}

static void threads_use_different_groups_at_once(void **state) {
    (void)state;
    wf_group *groups[3];
    pthread_t threads[3];
    for (int i = 0; i < 3; i++)
        assert_ok(wf_group_duplicate(&groups[i], wf_world_group(world)));
    for (int i = 0; i < 3; i++) /* in another order on each rank */
        assert_int_equal(pthread_create(&threads[i], NULL, split_and_sum, groups[(i + rank) % 3]),
                         0);
    for (int i = 0; i < 3; i++) {
        void *result;
        assert_int_equal(pthread_join(threads[i], &result), 0);
        assert_non_null(result);
        wf_group_close(result);
    }
}

static void several_requests_are_in_flight_together(void **state) {
    (void)state;
    const int64_t count = 30000;
    wf_request *requests[3];
    wf_collective sums[3];
    for (int i = 0; i < 3; i++) {
        sums[i] = (wf_collective){WF_ALL_REDUCE, NULL, filled(count, i * count), count};
        sums[i].scratch = filled(wf_collective_scratch(&sums[i], rank, ranks), 0);
        assert_ok(wf_request_open(&requests[i], wf_world_group(world), device));
        wf_request_start(requests[i], &sums[i]);
        for (int polls = 0; polls < rank; polls++)
            wf_collectives_progress();
    }
    for (int i = 2; i >= 0; i--) {
        wf_request_close(requests[i]); /* which waits */
        for (int64_t j = 0; j < count; j++)
            assert_near(((float *)sums[i].receive)[j], ordered_sum(i * count + j), 0);
        wf_free(sums[i].receive);
        wf_free(sums[i].scratch);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(all_reduce_sums_in_the_order_of_the_ranks),
        cmocka_unit_test(an_all_reduce_in_bf16_rounds_only_the_whole_sum),
        cmocka_unit_test(reduce_scatter_gives_each_rank_its_sum),
        cmocka_unit_test(an_empty_scratch_may_lie_anywhere),
        cmocka_unit_test(a_smaller_all_reduce_needs_no_more_scratch),
        cmocka_unit_test(all_gather_lays_the_parts_end_to_end),
        cmocka_unit_test(all_to_all_delivers_every_part),
        cmocka_unit_test(a_rank_with_nothing_to_exchange_stays_in_step),
        cmocka_unit_test(a_count_beyond_mpi_is_refused_and_the_group_lives_on),
        cmocka_unit_test(host_values_are_gathered_summed_and_compared),
        cmocka_unit_test(all_hear_of_the_lowest_rank_that_failed),
        cmocka_unit_test(a_mesh_groups_the_ranks_along_any_axes),
        cmocka_unit_test(threads_use_different_groups_at_once),
        cmocka_unit_test(several_requests_are_in_flight_together),
    };
    return cmocka_run_group_tests(tests, ranks_join, ranks_leave);
}
