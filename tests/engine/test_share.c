/* How rows go to ranks, and which meshes a model takes. */
#include "support/small_engine.h"

#include "engine/share.h"
#include "model/mesh.h"

/* Four rows of equal length: two are one document, whose attention costs far more. */
static void rows_go_to_ranks_by_their_cost(void **state) {
    (void)state;
    weft_settings *settings = small_settings("");
    weft_model *model;
    assert_ok(weft_model_open(&model, settings));
    assert_ok(wf_model_lay_out(model, &(wf_mesh_settings){2, 1, 1, 1, 1}));
    const char *const layouts[] = {"100|100|25 25 25 25|25 25 25 25",
                                   "100|25 25 25 25|100|25 25 25 25"};
    for (int code = 0; code < 4; code++) {
        small_batch b;
        wf_staged_batch staged = {0};
        wf_share share = {0};
        model->mesh.axes[WF_AXIS_DATA].coordinate = code % 2;
        assert_ok(wf_batch_stage(&staged, small_batch_fill(&b, layouts[code / 2], 1),
                                 &(wf_batch_limits){2, 2, 100, SMALL_VOCAB}));
        assert_ok(wf_share_batch(&share, &staged.batch, model, 2));
        assert_true(share.list.tokens == 200 && share.list.documents == 5);
        assert_true(share.list.outputs == 195 && share.outputs == 390);
        wf_share_release(&share);
        wf_staged_batch_release(&staged);
    }
    weft_model_close(model);
    weft_settings_free(settings);
}

static void a_mesh_that_does_not_fit_is_refused_with_some_that_do(void **state) {
    (void)state;
    wf_model_config config = {.heads = 9, .kv_heads = 3, .mlp_width = 64, .vocab_size = 64};
    wf_mesh_settings sizes = {WF_AUTO, WF_AUTO, WF_AUTO, WF_AUTO, WF_AUTO};
    assert_ok(wf_mesh_resolve(&sizes, &config, 6));
    assert_true(sizes.data == 1 && sizes.fsdp == 6 && sizes.sequence == 1 && sizes.tensor == 1);
    assert_fails(wf_mesh_resolve(&sizes, &config, 4), WEFT_ERROR_SETTINGS, "needs 6 ranks");
    assert_fails(wf_mesh_resolve(&(wf_mesh_settings){1, 3, 1, 2}, &config, 6), WEFT_ERROR_SETTINGS,
                 "mesh.tensor=3 mesh.fsdp=2");
    assert_fails(wf_mesh_resolve(&(wf_mesh_settings){1, 1, 1, 2}, &config, 1), WEFT_ERROR_SETTINGS,
                 "cannot share out this model's 9 heads");
    assert_ok(wf_mesh_resolve(&(wf_mesh_settings){1, 1, 3, 3}, &config, 9));
}

static void a_mesh_is_judged_without_an_engine(void **state) {
    (void)state;
    weft_settings *settings = small_settings("mesh.fsdp=3");
    weft_model *model;
    assert_ok(weft_model_open(&model, settings));
    assert_ok(weft_model_check_mesh(model, settings, 3));
    assert_fails(weft_model_check_mesh(model, settings, 2), WEFT_ERROR_SETTINGS, "needs 3 ranks");
    assert_fails(weft_model_check_mesh(model, settings, 0), WEFT_ERROR_ARGUMENT, "one rank");
    assert_fails(weft_model_check_mesh(NULL, settings, 3), WEFT_ERROR_ARGUMENT, "model");
    assert_fails(weft_model_check_mesh(model, NULL, 3), WEFT_ERROR_ARGUMENT, "settings");
    weft_model_close(model);
    weft_settings_free(settings);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        test_in_scratch(rows_go_to_ranks_by_their_cost),
        cmocka_unit_test(a_mesh_that_does_not_fit_is_refused_with_some_that_do),
        test_in_scratch(a_mesh_is_judged_without_an_engine),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
