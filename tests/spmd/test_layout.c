#include "support/test.h"

#include "spmd/tensor.h"

static void an_unannotated_tensor_is_whole_on_every_rank(void **state) {
    (void)state;
    wf_mesh mesh = {2, {{"x", 2, 1}, {"y", 3, 2}}};
    wf_layout layout = {&mesh, {2, {7, 5}}};
    wf_box box = wf_layout_local(&layout);
    assert_true(wf_shape_equal(&box.shape, &layout.shape));
    assert_true(box.offsets[0] == 0 && box.offsets[1] == 0);
}

static void uneven_and_nested_splits_cover_each_element_once(void **state) {
    (void)state;
    for (int second_dim = 0; second_dim < 2; second_dim++) {
        int covered[7 * 2] = {0};
        for (int rank = 0; rank < 6; rank++) {
            wf_mesh mesh = {2, {{"x", 2, rank / 3}, {"y", 3, rank % 3}}};
            wf_layout layout = {&mesh, {2, {7, 2}}, {{WF_SPLIT, 0}, {WF_SPLIT, second_dim}}};
            wf_box box = wf_layout_local(&layout);
            for (int64_t i = 0; i < wf_layout_local_elements(&layout); i++)
                covered[wf_box_locate(&box, &layout.shape, i)]++;
        }
        for (int i = 0; i < 7 * 2; i++)
            assert_int_equal(covered[i], 1);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_unannotated_tensor_is_whole_on_every_rank),
        cmocka_unit_test(uneven_and_nested_splits_cover_each_element_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
