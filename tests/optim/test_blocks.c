/* Blocks over ranks. CTest runs this as one process, and test_block_ranks.py under mpirun. */
#include "optim/rig.h"
#include "support/traffic.h"

#include "base/memory.h"
#include "base/random.h"
#include "spmd/ranks.h"

#include <math.h>

#define CUT(dimension, ...)                                                                        \
    { WF_SPLIT, dimension, __VA_ARGS__ }

static void the_largest_goes_to_the_least_loaded(void **state) {
    (void)state;
    const int64_t rows[] = {2, 7, 3, 5, 4, 6};
    const int owners[] = {0, 0, 1, 2, 2, 1};
    wf_mesh mesh = {1, {{"ranks", 3}}};
    wf_parameter parameters[WF_COUNT(rows) + 3] = {
        {.layout = {&mesh, {2, {90, 90}}}, .layer = WF_NO_LAYER},
        {.layout = {&mesh, {2, {90, 90}}}, .is_frozen = true},
        {.layout = {&mesh, {1, {900}}}}};
    for (size_t i = 0; i < WF_COUNT(rows); i++)
        parameters[3 + i].layout = (wf_layout){&mesh, {2, {rows[i], 10}}};
    static char name[] = "matrix";
    for (size_t i = 0; i < WF_COUNT(parameters); i++)
        parameters[i].name = name;
    wf_optimizer_settings muon = rig_settings("muon");
    wf_block_table table;
    assert_ok(
        wf_block_table_make(&table, &(wf_block_plan){parameters, WF_COUNT(parameters), &mesh,
                                                     wf_optimizer_for(&muon)->matrices, 4, 1000}));
    assert_int_equal(table.count, WF_COUNT(rows));
    for (size_t i = 0; i < table.count; i++)
        assert_int_equal(table.blocks[i].owner, owners[table.blocks[i].parameter - 3]);
    wf_block_table_release(&table);
}

static void step(rig *r, float *values) {
    for (int64_t i = 0; i < rig_elements(r); i++)
        values[i] = wf_random_normal((uint64_t)r->updates, (uint64_t)i);
    assert_ok(rig_step(r, values));
}

/* The collectives of one more step, without the rig's own gathering. */
static void check_traffic(rig *r) {
    wf_preconditioner *p = &r->preconditioner;
    test_traffic before = test_traffic_read();
    int64_t failures;
    assert_ok(wf_preconditioner_run(
        &failures, p, r->gradients.tensors,
        &(wf_update){.settings = &r->settings, .updates = ++r->updates, .gradient_scale = 1}));
    test_traffic after = test_traffic_read();
    const wf_exchange_needs *needs = &p->needs.exchange;
    const int64_t calls[WF_COLLECTIVE_KINDS] = {
        [WF_ALL_TO_ALL] = p->table.shards > 1 ? 2 * needs->buckets : 0,
        [WF_ALL_GATHER] = p->table.copies > 1 ? needs->buckets : 0};
    const int64_t bytes[WF_COLLECTIVE_KINDS] = {
        [WF_ALL_TO_ALL] =
            needs->bytes_sent[WF_GRADIENTS_TO_OWNERS] + needs->bytes_sent[WF_DIRECTIONS_TO_SHARDS],
        [WF_ALL_GATHER] = needs->bytes_sent[WF_DIRECTIONS_TO_COPIES]};
    for (int kind = 0; kind < WF_COLLECTIVE_KINDS; kind++) {
        assert_int_equal(after.collectives[kind] - before.collectives[kind], calls[kind]);
        assert_int_equal(after.bytes_sent[kind] - before.bytes_sent[kind], bytes[kind]);
    }
}

/* `many` has its mesh and its layouts. Each rank compares its own shards, so that a replica which
 * got nothing back would show. */
static void compare_with_one(rig many) {
    rig one = {.settings = many.settings};
    for (int i = 0; i < RIG_MOST_MATRICES; i++)
        one.layouts[i].shape = many.layouts[i].shape;
    assert_ok(wf_mesh_connect(&many.mesh, world));
    assert_ok(rig_open(&many));
    assert_ok(rig_open(&one));
    float *values;
    assert_ok(WF_NEW(values, rig_elements(&one)));
    for (int i = 0; i < 4; i++) {
        step(&many, values);
        step(&one, values);
        for (size_t p = 0; p < one.count; p++) {
            wf_box shard = wf_layout_local(&many.layouts[p]);
            for (int64_t j = 0; j < wf_shape_elements(&shard.shape); j++) {
                int64_t place = wf_box_locate(&shard, &one.layouts[p].shape, j);
                assert_true(((float *)many.gradients.tensors[p].data)[j] ==
                            ((float *)one.gradients.tensors[p].data)[place]);
            }
        }
    }
    double state = (double)many.preconditioner.needs.state;
    assert_ok(wf_group_sum(wf_world_group(world), &state, 1));
    assert_true(state == (double)one.preconditioner.needs.state);
    assert_true(many.preconditioner.state.bytes <
                many.preconditioner.needs.state + 64 * (int64_t)many.preconditioner.state.count);
    check_traffic(&many);
    wf_free(values);
    rig_close(&one);
    rig_close(&many);
}

/* Shards that are uneven or empty, cuts through blocks, stacks, replicas, and ranks with no block.
 */
static void every_layout_gives_the_unsplit_update(void **state) {
    (void)state;
    const rig choices[] = {
        {.layouts = {{.shape = {2, {21, 13}}, .placements = {CUT(0, 1), CUT(0, 0)}},
                     {.shape = {2, {9, 19}}, .placements = {CUT(0, 1), CUT(1, 0)}},
                     {.shape = {2, {2, 17}}, .placements = {CUT(0, 1)}},
                     {.shape = {2, {11, 5}}},
                     {.shape = {3, {3, 10, 7}}, .placements = {CUT(0, 0), CUT(2, 0)}},
                     {.shape = {3, {2, 5, 9}}, .placements = {CUT(1, 1), CUT(0, 0)}}},
         .bucket_elements = 100},
        {.layouts = {{.shape = {2, {21, 13}}, .placements = {{0}, CUT(0, 0)}},
                     {.shape = {2, {30, 9}}},
                     {.shape = {3, {4, 9, 9}}, .placements = {{0}, CUT(0, 0)}}},
         .bucket_elements = 150},
        {.layouts = {{.shape = {2, {3, 7}}, .placements = {CUT(0, 0)}}}},
    };
    const char *const names[] = {"muon", "shampoo", "soap"};
    for (int first = 1; first <= ranks; first++) {
        for (size_t i = 0; ranks % first == 0 && i < WF_COUNT(choices) * WF_COUNT(names); i++) {
            rig many = choices[i / WF_COUNT(names)];
            many.mesh = (wf_mesh){2, {{"first", first}, {"second", ranks / first}}};
            many.settings = rig_settings(names[i % WF_COUNT(names)]);
            compare_with_one(many);
        }
    }
}

static void every_rank_hears_of_one_owners_failure(void **state) {
    (void)state;
    rig r = {.mesh = {1, {{"ranks", ranks}}},
             .layouts = {{.shape = {2, {8, 8}}}},
             .settings = rig_settings("shampoo")};
    assert_ok(wf_mesh_connect(&r.mesh, world));
    assert_ok(rig_open(&r));
    float values[64] = {INFINITY};
    assert_ok(rig_step(&r, values));
    assert_ok(rig_step(&r, values));
    assert_int_equal(r.failures, 1);
    rig_close(&r);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_largest_goes_to_the_least_loaded),
        cmocka_unit_test(every_layout_gives_the_unsplit_update),
        cmocka_unit_test(every_rank_hears_of_one_owners_failure),
    };
    return cmocka_run_group_tests(tests, ranks_join, ranks_leave);
}
