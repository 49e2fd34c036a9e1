/* Random shapes between random placements on random meshes, through the public API. What each rank
 * must hold, and the least that could be sent, are worked out here one element at a time. */
#include "spmd/ranks.h"
#include "support/traffic.h"

#include "base/memory.h"
#include "base/random.h"

#include <stdio.h>
#include <string.h>
#include <weft/tensor.h>

enum {
    AXES = 4,
    MOST_DIMENSIONS = 4,
    MOST_ELEMENTS = 7 * 7 * 7 * 7,
    MOST_RANKS = 8,
    MESHES = 6,
    TRIALS = 40,
    COPIED = -1,
    PARTIAL = -2
};

static const char *const names[AXES] = {"a", "b", "c", "d"};
static int64_t sizes[AXES], shape[MOST_DIMENSIONS];
static int dimensions;
static int64_t elements;

/* The same stream on every rank. */
static int draw(int bound) {
    static uint64_t drawn;
    return (int)(wf_random_bits(20 + (uint64_t)ranks, drawn++) % (uint64_t)bound);
}

typedef struct placement {
    int roles[AXES]; /* a dimension, COPIED or PARTIAL */
    int order[AXES]; /* in which the axes cut */
    char text[MOST_DIMENSIONS + 1][16];
    const char *splits[MOST_DIMENSIONS];
    weft_spec spec;
} placement;

static void draw_placement(placement *p) {
    *p = (placement){.order = {0}};
    uint64_t key = (uint64_t)draw(1 << 30);
    for (int i = 0; i < AXES; i++) {
        int axis = p->order[i] = (int)wf_random_permute(key, i, AXES);
        int role = p->roles[axis] = dimensions && draw(2) ? draw(dimensions) : -1 - draw(5) / 3;
        char *text = p->text[role >= 0 ? role : MOST_DIMENSIONS];
        if (role != COPIED)
            snprintf(text + strlen(text), 4, "%s%s", *text ? "," : "", names[axis]);
    }
    for (int d = 0; d < dimensions; d++)
        p->splits[d] = p->text[d];
    p->spec = (weft_spec){sizeof p->spec, (size_t)dimensions, p->splits, p->text[MOST_DIMENSIONS]};
}

static int coordinate(int of_rank, int axis) {
    for (int a = AXES - 1; a > axis; a--)
        of_rank /= (int)sizes[a];
    return of_rank % (int)sizes[axis];
}

/* Follows the element's index down through the cuts, dealing out the parts' lengths in turn. */
static bool holds(const placement *p, int of_rank, int64_t element) {
    for (int d = dimensions - 1; d >= 0; element /= shape[d--]) {
        int64_t index = element % shape[d], length = shape[d];
        for (int i = 0; i < AXES; i++) {
            int axis = p->order[i], part = 0;
            if (p->roles[axis] != d)
                continue;
            int64_t lengths[MOST_RANKS] = {0};
            for (int64_t dealt = 0; dealt < length; dealt++)
                lengths[dealt % sizes[axis]]++;
            while (part < MOST_RANKS - 1 && index >= lengths[part])
                index -= lengths[part++];
            if (part != coordinate(of_rank, axis))
                return false;
            length = lengths[part];
        }
    }
    return true;
}

/* Numbers the rank by its coordinates along the axes that are partial in both placements. */
static int term_of(const placement *p, const placement *q, int of_rank) {
    int term = 0;
    for (int a = 0; a < AXES; a++)
        if (p->roles[a] == PARTIAL && q->roles[a] == PARTIAL)
            term = term * (int)sizes[a] + coordinate(of_rank, a);
    return term;
}

static int terms(const placement *p, const placement *q) {
    return term_of(p, q, ranks - 1) + 1;
}

/* Whole numbers, so that any order of summing them is exact. */
static float term_value(int64_t element, int term) {
    return (float)(wf_random_bits((uint64_t)term, (uint64_t)element) % 100000 + 1);
}

/* Ranks that differ only along axes that become partial are one customer: any may hold the value.
 */
static int customer_of(const placement *from, const placement *to, int of_rank) {
    int customer = 0;
    for (int a = 0; a < AXES; a++)
        if (to->roles[a] != PARTIAL || from->roles[a] == PARTIAL)
            customer = customer * (int)sizes[a] + coordinate(of_rank, a);
    return customer;
}

/* Joining n terms takes n - 1 sends. Then each customer takes one, except one that held a term;
 * and where there was nothing to join, except all that held it. */
static int64_t least_sends(const placement *from, const placement *to, int64_t element) {
    int kept = terms(from, to), joined = terms(from, from) / kept;
    bool needs[MOST_RANKS] = {0}, has[MOST_RANKS] = {0}, summer_needs[MOST_RANKS] = {0};
    for (int r = 0; r < ranks; r++) {
        if (!holds(to, r, element))
            continue;
        needs[customer_of(from, to, r)] = true;
        if (holds(from, r, element))
            has[customer_of(from, to, r)] = summer_needs[term_of(from, to, r)] = true;
    }
    int64_t sends = (int64_t)kept * (joined - 1);
    for (int i = 0; i < ranks; i++)
        sends += needs[i] - (joined > 1 ? summer_needs[i] : has[i]);
    return sends;
}

static weft_tensor *make(weft_mesh *mesh, const placement *p, float *whole) {
    float shard[MOST_ELEMENTS];
    size_t count = 0;
    for (int64_t e = 0; e < elements; e++) {
        whole[e] = 0;
        for (int term = 0; term < terms(p, p); term++)
            whole[e] += term_value(e, term);
        if (holds(p, rank, e))
            shard[count++] = term_value(e, term_of(p, p, rank));
    }
    weft_tensor *tensor;
    assert_ok(
        weft_tensor_from_local(&tensor, mesh, shard, count, (size_t)dimensions, shape, &p->spec));
    return tensor;
}

/* Each rank gathers from the copies nearest to it, so all copies get checked. */
static void check_value(const weft_tensor *tensor, const placement *p, const float *whole) {
    float gathered[MOST_ELEMENTS], shard[MOST_ELEMENTS] = {0};
    assert_ok(weft_tensor_gather(gathered, (size_t)elements, tensor));
    assert_memory_equal(gathered, whole, (size_t)elements * sizeof(float));
    weft_tensor_info info = WEFT_INIT(weft_tensor_info);
    assert_ok(weft_tensor_get_info(&info, tensor));
    assert_ok(weft_tensor_read_local(shard, (size_t)info.local_elements, tensor));
    int64_t held = 0;
    for (int64_t e = 0; e < elements; e++)
        if (holds(p, rank, e) && (held++, terms(p, p) == 1))
            assert_near(shard[held - 1], whole[e], 0);
    assert_int_equal(held, info.local_elements);
}

static int64_t total_bytes(const test_traffic *traffic) {
    int64_t bytes = 0;
    for (int kind = 0; kind < WF_COLLECTIVE_KINDS; kind++)
        bytes += traffic->bytes_sent[kind];
    return bytes;
}

static void trial(weft_mesh *mesh) {
    dimensions = draw(MOST_DIMENSIONS + 1);
    elements = 1;
    for (int d = 0; d < dimensions; d++)
        elements *= shape[d] = draw(30) ? 1 + draw(dimensions == 1 ? 70 : 7) : 0;
    placement from, to;
    draw_placement(&from);
    draw_placement(&to);
    float whole[MOST_ELEMENTS] = {0};
    weft_tensor *tensor = make(mesh, &from, whole), *moved, *direct;

    test_traffic before = test_traffic_read();
    assert_ok(weft_tensor_reshard(&moved, tensor, &to.spec));
    test_traffic after = test_traffic_read();
    double sent = (double)(total_bytes(&after) - total_bytes(&before));
    assert_ok(wf_group_sum(wf_world_group(world), &sent, 1));
    int64_t least = 0;
    for (int64_t e = 0; e < elements; e++)
        least += least_sends(&from, &to, e);
    assert_int_equal((int64_t)sent, 4 * least);
    if (least == 0)
        assert_memory_equal(&after, &before, sizeof after);

    check_value(moved, &to, whole);
    assert_ok(weft_tensor_from_whole(&direct, mesh, whole, (size_t)dimensions, shape, &to.spec));
    check_value(direct, &to, whole);
    weft_tensor_free(direct);
    weft_tensor_free(moved);
    weft_tensor_free(tensor);
}

static void resharding_keeps_the_value_and_sends_the_least(void **state) {
    (void)state;
    for (int m = 0; m < MESHES; m++) {
        for (int a = 0; a < AXES; a++)
            sizes[a] = 1;
        for (int left = ranks, factor = 2; left > 1; factor++)
            for (; left % factor == 0; left /= factor)
                sizes[draw(AXES)] *= factor;
        weft_mesh *mesh;
        assert_ok(weft_mesh_open(&mesh, world, AXES, names, sizes));
        for (int t = 0; t < TRIALS; t++)
            trial(mesh);
        weft_mesh_close(mesh);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(resharding_keeps_the_value_and_sends_the_least),
    };
    return cmocka_run_group_tests(tests, ranks_join, ranks_leave);
}
