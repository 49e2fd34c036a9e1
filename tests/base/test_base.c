#include "support/test.h"

#include "base/abi.h"
#include "base/memory.h"
#include "base/random.h"
#include "base/shape.h"
#include "base/system.h"
#include "base/text.h"

#include <errno.h>

static void messages_nest_and_name_the_way_out(void **state) {
    (void)state;
    weft_status status = wf_fail_system(ENOSPC, "cannot write %s", "a");
    assert_fails(wf_fail_within(status, "step %d", 3), WEFT_ERROR_IO,
                 "step 3: cannot write a: No space left on device; make room");
    assert_fails(wf_fail_system(ENOENT, "cannot read b"), WEFT_ERROR_NOT_FOUND, "No such file");
}

static void sizes_never_wrap(void **state) {
    (void)state;
    wf_shape head = {2, {32768, 151936}}, absurd = {3, {1 << 30, 1 << 30, 1 << 30}};
    assert_true(wf_shape_elements(&head) == 4978638848);
    assert_true(wf_shape_elements(&absurd) == INT64_MAX);
    assert_true(wf_round_up(INT64_MAX, 64) == INT64_MAX);
    double *values;
    assert_fails(WF_NEW(values, INT64_MAX), WEFT_ERROR_MEMORY, "out of memory");
    wf_free(values);
    void *pages;
    assert_fails(wf_system_map(&pages, INT64_MAX), WEFT_ERROR_MEMORY, "out of memory");
}

static void a_box_is_found_in_its_tensor(void **state) {
    (void)state;
    wf_shape whole = {2, {4, 10}};
    wf_box columns = {{1, 3}, {2, {2, 5}}}, rows = {{1, 0}, {2, {2, 10}}};
    assert_int_equal(wf_box_locate(&columns, &whole, 6), 24);
    assert_int_equal(wf_box_run(&columns, &whole), 5);
    assert_int_equal(wf_box_run(&rows, &whole), 20);
}

static void labels_read_well(void **state) {
    (void)state;
    assert_string_equal(wf_label_count(-123456).text, "-123,456");
    assert_string_equal(wf_label_count(1234567).text, "1,234,567");
    assert_string_equal(wf_label_bytes(3 << 29).text, "1.5 GiB");
}

static void structs_of_other_sizes_cross_the_boundary(void **state) {
    (void)state;
    struct {
        size_t struct_size;
        int64_t first, second;
    } local;
    size_t older[] = {16, 7}, newer[] = {32, 7, 8, 0}, unset[] = {0, 7};
    assert_ok(WF_STRUCT_IN(local, older));
    assert_true(local.first == 7 && local.second == 0);
    assert_ok(WF_STRUCT_IN(local, newer));
    assert_true(local.second == 8);
    local.first = 9;
    assert_ok(WF_STRUCT_OUT(older, local));
    assert_true(older[0] == 16 && older[1] == 9);
    newer[3] = 1;
    assert_fails(WF_STRUCT_IN(local, newer), WEFT_ERROR_UNSUPPORTED, "upgrade");
    assert_fails(WF_STRUCT_IN(local, unset), WEFT_ERROR_ARGUMENT, "WEFT_INIT");
}

static void permutations_visit_everything_once(void **state) {
    (void)state;
    for (int64_t count = 1; count < 300; count += 7) {
        bool seen[300] = {0};
        for (int64_t i = 0; i < count; i++) {
            int64_t value = wf_random_permute(5, i, count);
            assert_true(value >= 0 && value < count && !seen[value]);
            seen[value] = true;
        }
    }
    int firsts[5] = {0};
    for (uint64_t key = 0; key < 5000; key++)
        firsts[wf_random_permute(key, 0, 5)]++;
    for (int i = 0; i < 5; i++)
        assert_near(firsts[i], 1000, 120);
}

static void normal_numbers_have_the_right_moments(void **state) {
    (void)state;
    double sum = 0, squares = 0, fourths = 0, count = 200000;
    for (uint64_t i = 0; i < (uint64_t)count; i++) {
        double value = wf_random_normal(wf_random_key(1, "weights"), i);
        sum += value;
        squares += value * value;
        fourths += value * value * value * value;
    }
    assert_near(sum / count, 0, 0.01);
    assert_near(squares / count, 1, 0.015);
    assert_near(fourths / count, 3, 0.1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(messages_nest_and_name_the_way_out),
        cmocka_unit_test(sizes_never_wrap),
        cmocka_unit_test(a_box_is_found_in_its_tensor),
        cmocka_unit_test(labels_read_well),
        cmocka_unit_test(structs_of_other_sizes_cross_the_boundary),
        cmocka_unit_test(permutations_visit_everything_once),
        cmocka_unit_test(normal_numbers_have_the_right_moments),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
