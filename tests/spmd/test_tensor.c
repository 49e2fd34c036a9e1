#include "spmd/ranks.h"
#include "support/traffic.h"

#include "base/memory.h"
#include "spmd/spec.h"

#include <math.h>

#define SPEC(partial, ...)                                                                         \
    (&(weft_spec){sizeof(weft_spec), WF_COUNT(((const char *[]){__VA_ARGS__})),                    \
                  (const char *[]){__VA_ARGS__}, partial})

static weft_mesh *open_line(void) {
    weft_mesh *mesh;
    assert_ok(weft_mesh_open(&mesh, world, 2, (const char *[]){"x", "one"}, (int64_t[]){-1, 1}));
    return mesh;
}

static void data_with_no_spec_is_read_back_in_silence(void **state) {
    (void)state;
    weft_mesh *mesh = open_line();
    const float values[4] = {1, -0.0F, NAN, 1e-42F};
    float local[4], whole[4];
    weft_tensor *tensor;
    test_traffic before = test_traffic_read();
    assert_ok(weft_tensor_from_whole(&tensor, mesh, values, 2, (int64_t[]){2, 2}, NULL));
    assert_ok(weft_tensor_read_local(local, 4, tensor));
    assert_ok(weft_tensor_gather(whole, 4, tensor));
    test_traffic after = test_traffic_read();
    assert_memory_equal(&after, &before, sizeof after);
    assert_memory_equal(local, values, sizeof values);
    assert_memory_equal(whole, values, sizeof values);
    weft_tensor_free(tensor);
    weft_mesh_close(mesh);
}

static void a_large_tensor_is_gathered_in_rounds_by_the_rank_that_wants_it(void **state) {
    (void)state;
    weft_mesh *mesh = open_line();
    const int64_t shape[2] = {1501, 2999}, elements = shape[0] * shape[1];
    float *values;
    assert_ok(WF_NEW(values, elements));
    const weft_spec *specs[] = {SPEC(NULL, NULL, "x"), SPEC("x", NULL)};
    for (int s = 0; s < (ranks <= 3 ? 2 : 1); s++) {
        for (int64_t i = 0; i < elements; i++)
            values[i] = (float)i;
        weft_tensor *tensor;
        assert_ok(weft_tensor_from_whole(&tensor, mesh, values, 2, shape, specs[s]));
        for (int64_t i = 0; i < elements; i++)
            values[i] = -1;
        bool wants = rank == ranks - 1;
        assert_ok(weft_tensor_gather(wants ? values : NULL, wants ? (size_t)elements : 0, tensor));
        int64_t wrong = 0;
        for (int64_t i = 0; wants && i < elements; i++)
            wrong += values[i] != (float)i;
        assert_int_equal(wrong, 0);
        weft_tensor_free(tensor);
    }
    wf_free(values);
    weft_mesh_close(mesh);
}

static void a_bad_mesh_is_refused(void **state) {
    (void)state;
    const struct {
        const char *names[2];
        int64_t sizes[2];
        const char *words;
    } cases[] = {{{"x", "x"}, {-1, 1}, "two axes are named \"x\""},
                 {{"x", "a,b"}, {-1, 1}, "cannot name an axis"},
                 {{"x", ""}, {-1, 1}, "cannot name an axis"},
                 {{"x", NULL}, {-1, 1}, "NULL"},
                 {{"x", "y"}, {-1, -1}, "one may be -1"},
                 {{"x", "y"}, {ranks, 0}, "\"y\" has the size 0"},
                 {{"x", "y"}, {ranks, 2}, "is not the number of ranks"},
                 {{"x", "y"}, {INT64_MAX, INT64_MAX}, "is not the number of ranks"},
                 {{"x", "y"}, {-1, 5}, "does not divide"}};
    weft_mesh *mesh;
    for (size_t i = 0; i < WF_COUNT(cases); i++) {
        assert_fails(weft_mesh_open(&mesh, world, 2, cases[i].names, cases[i].sizes),
                     WEFT_ERROR_ARGUMENT, cases[i].words);
        assert_null(mesh);
    }
    assert_fails(weft_mesh_open(&mesh, world, 9, NULL, NULL), WEFT_ERROR_ARGUMENT, "up to 8");
    assert_fails(weft_world_set_timeout(world, NAN), WEFT_ERROR_ARGUMENT, "more than 0");
}

static void a_bad_tensor_is_refused(void **state) {
    (void)state;
    weft_mesh *mesh = open_line();
    const struct {
        size_t dimensions;
        int64_t shape[7];
        const weft_spec *spec;
        const char *words;
    } cases[] = {{1, {2}, SPEC(NULL, "y"), "one=1) has no axis \"y\""},
                 {1, {2}, SPEC(NULL, "x,"), "has no axis \"\""},
                 {2, {2, 1}, SPEC(NULL, "x", "one, x"), "\"x\" twice"},
                 {1, {2}, SPEC("x", "x"), "\"x\" twice"},
                 {1, {2}, SPEC(NULL, "x", NULL), "the spec has 2 dimensions"},
                 {1, {-2}, NULL, "negative"},
                 {3, {1LL << 40, 1LL << 40, 0}, NULL, "too large"},
                 {7, {1, 1, 1, 1, 1, 1, 1}, NULL, "up to 6"}};
    float values[2] = {0};
    weft_tensor *tensor;
    for (size_t i = 0; i < WF_COUNT(cases); i++)
        assert_fails(weft_tensor_from_whole(&tensor, mesh, values, cases[i].dimensions,
                                            cases[i].shape, cases[i].spec),
                     WEFT_ERROR_ARGUMENT, cases[i].words);
    assert_fails(weft_tensor_from_whole(&tensor, mesh, NULL, 0, NULL, NULL), WEFT_ERROR_ARGUMENT,
                 "NULL");
    assert_fails(
        weft_tensor_from_local(&tensor, mesh, values, 2, 1, (int64_t[]){ranks}, SPEC(NULL, "x")),
        WEFT_ERROR_ARGUMENT, "this rank's shard is [1]");
    weft_mesh_close(mesh);
}

static void one_ranks_mistake_fails_the_call_on_all(void **state) {
    (void)state;
    weft_mesh *mesh = open_line(), *other;
    float values[16] = {0};
    weft_tensor *tensor, *moved;
    assert_ok(weft_tensor_from_whole(&tensor, mesh, values, 2, (int64_t[]){4, 4}, SPEC(NULL, "x")));
    assert_fails(weft_tensor_gather(values, rank == ranks - 1 ? 15 : 16, tensor),
                 WEFT_ERROR_ARGUMENT, "16 elements and not 15");
    if (ranks > 1) {
        assert_fails(weft_tensor_reshard(&moved, tensor, rank ? NULL : SPEC(NULL, NULL, "x")),
                     WEFT_ERROR_ARGUMENT, "ranks 0 and 1 made different calls");
        assert_fails(
            weft_mesh_open(&other, world, 1, (const char *[]){rank ? "p" : "q"}, (int64_t[]){-1}),
            WEFT_ERROR_ARGUMENT, "different calls");
    }
    weft_mesh_close(mesh); /* which its tensor outlives */
    assert_ok(weft_tensor_gather(values, 16, tensor));
    weft_tensor_free(tensor);
}

static void expect_picture(wf_mesh mesh, wf_shape shape, const weft_spec *spec,
                           const char *expected) {
    wf_layout layout;
    wf_buffer picture = {0};
    assert_ok(wf_layout_parse(&layout, &mesh, (size_t)shape.rank, shape.dims, spec));
    assert_ok(wf_layout_draw(&picture, &layout));
    assert_string_equal(picture.data, expected);
    wf_buffer_release(&picture);
}

static void a_picture_shows_who_holds_what(void **state) {
    (void)state;
    wf_mesh cube = {3, {{"x", 2}, {"y", 2}, {"z", 2}}}, many = {1, {{"x", 1024}}};
    expect_picture(cube, (wf_shape){2, {5, 6}}, SPEC("z", "x", "y"),
                   "[5, 6] on (x=2, y=2, z=2), split (x, y), partial over z\n"
                   "      0:3   3:6\n"
                   "    +-----+-----+\n"
                   "0:3 | 0+1 | 2+3 |\n"
                   "    +-----+-----+\n"
                   "3:5 | 4+5 | 6+7 |\n"
                   "    +-----+-----+");
    expect_picture(cube, (wf_shape){1, {3}}, SPEC(NULL, "y,x"),
                   "[3] on (x=2, y=2, z=2), split ((y,x))\n"
                   "  0:1    1:2    2:3    3:3\n"
                   "+------+------+------+------+\n"
                   "| 0, 1 | 4, 5 | 2, 3 | 6, 7 |\n"
                   "+------+------+------+------+");
    expect_picture(cube, (wf_shape){3, {2, 3, 4}}, SPEC("x", NULL, "z"),
                   "[2, 3, 4] on (x=2, y=2, z=2), split (-, z, -), partial over x\n"
                   "           0:4\n"
                   "         +----------+\n"
                   "0:2, 0:2 | 0+4, 2+6 |\n"
                   "         +----------+\n"
                   "0:2, 2:3 | 1+5, 3+7 |\n"
                   "         +----------+");
    expect_picture(many, (wf_shape){0}, NULL,
                   "[] on (x=1024), replicated\n"
                   "+------------------------------------------+\n"
                   "| 0, 1, 2, 3, 4, 5, 6, 7, ... (1024 ranks) |\n"
                   "+------------------------------------------+");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(data_with_no_spec_is_read_back_in_silence),
        cmocka_unit_test(a_large_tensor_is_gathered_in_rounds_by_the_rank_that_wants_it),
        cmocka_unit_test(a_bad_mesh_is_refused),
        cmocka_unit_test(a_bad_tensor_is_refused),
        cmocka_unit_test(one_ranks_mistake_fails_the_call_on_all),
        cmocka_unit_test(a_picture_shows_who_holds_what),
    };
    return cmocka_run_group_tests(tests, ranks_join, ranks_leave);
}
