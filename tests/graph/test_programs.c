/* Whole compiled programs: their gradients, and that no pass changes them. */
#include "support/small_engine.h"

#include "base/memory.h"
#include "base/random.h"
#include "graph/op.h"
#include "graph/ops.h"
#include "graph/passes.h"
#include "model/mesh.h"
#include "model/model.h"

#include <math.h>

static const char layout[] = "70 1 9|2 66|100";

static double loss_of(weft_engine *engine) {
    small_batch batch;
    weft_metrics *metrics;
    double loss;
    assert_ok(weft_engine_eval_step(engine, small_batch_fill(&batch, layout, 1)));
    assert_ok(weft_engine_eval_finish(&metrics, engine, NULL));
    assert_ok(weft_metrics_value(&loss, metrics, "loss"));
    weft_metrics_free(metrics);
    return loss;
}

/* Steps each parameter along its gradient plus noise of the same size, so that an error in any
 * direction shows. */
static void check_by_differences(weft_engine *engine, const weft_parameter_info *info) {
    enum {
        MOST = 1024
    };
    size_t count = (size_t)info->elements;
    float start[MOST], gradient[MOST], direction[MOST], moved[MOST];
    assert_true(count <= MOST);
    assert_ok(weft_engine_read_parameter(start, count, engine, info->name));
    assert_ok(weft_engine_read_gradient(gradient, count, engine, info->name));
    double norm = 0, slope = 0, losses[2], step = 5e-3;
    for (size_t i = 0; i < count; i++)
        norm = hypot(norm, gradient[i]);
    for (size_t i = 0; i < count; i++) {
        direction[i] = (float)(gradient[i] / norm + wf_random_normal(7, i) / sqrt((double)count));
        slope += (double)direction[i] * gradient[i];
    }
    for (int side = 0; side < 2; side++) {
        for (size_t i = 0; i < count; i++)
            moved[i] = (float)(start[i] + (side ? step : -step) * direction[i]);
        assert_ok(weft_engine_write_parameter(engine, info->name, moved, count));
        losses[side] = loss_of(engine);
    }
    assert_ok(weft_engine_write_parameter(engine, info->name, start, count));
    assert_near((losses[1] - losses[0]) / (2 * step), slope, 2e-3 * norm);
}

static void gradients_match_finite_differences(void **state) {
    (void)state;
    for (int tied = 0; tied < 2; tied++) {
        small_config(tied ? "" : "\"tie_word_embeddings\": false");
        weft_engine *engine = small_engine("");
        small_fwd_bwd(engine, layout, 1);
        assert_int_equal(weft_engine_parameter_count(engine), tied ? 29 : 30);
        for (size_t i = 0; i < weft_engine_parameter_count(engine); i++) {
            weft_parameter_info info = WEFT_INIT(weft_parameter_info);
            assert_ok(weft_engine_parameter_at(&info, engine, i));
            check_by_differences(engine, &info);
        }
        assert_ok(weft_engine_close(engine));
    }
}

/* As torch.nn.Embedding's padding_idx, which transformers sets from pad_token_id. */
static void lookups_do_not_train_the_padding_row(void **state) {
    (void)state;
    small_config("\"tie_word_embeddings\": false, \"pad_token_id\": 2");
    weft_engine *engine = small_engine("");
    float gradient[SMALL_VOCAB][20];
    weft_batch batch = {sizeof batch, 1, 4, (const int32_t[]){1, 2, 3, 4}};
    assert_ok(weft_engine_fwd_bwd(engine, &batch));
    assert_ok(weft_engine_read_gradient(gradient[0], sizeof gradient / sizeof(float), engine,
                                        "model.embed_tokens.weight"));
    assert_true(gradient[1][0] != 0 && gradient[2][0] == 0 && gradient[3][0] != 0);
    assert_ok(weft_engine_close(engine));
}

static small_vector gradients_under(const char *settings) {
    weft_engine *engine = small_engine(settings);
    small_fwd_bwd(engine, "5 5", 9); /* stale values for the next step to overwrite */
    assert_ok(weft_engine_discard(engine));
    small_fwd_bwd(engine, layout, 1);
    small_fwd_bwd(engine, "33", 2);
    small_vector gradients = small_gradients(engine);
    assert_ok(weft_engine_close(engine));
    return gradients;
}

static void only_fusion_changes_even_the_rounding(void **state) {
    (void)state;
    static const char *const exact[][2] = {
        {"model.compile=false", "model.compile=reuse"},
        {"model.compile=false", "model.compile=false model.recompute=1"},
        {"model.compile=fuse", "model.compile=true"},
        {"", "model.recompute=0.5"},
        {"", "model.recompute=1"},
        {"", "run.threads=3"},
    };
    for (size_t i = 0; i < WF_COUNT(exact); i++)
        assert_near(small_distance(gradients_under(exact[i][0]), gradients_under(exact[i][1])), 0,
                    0);
    assert_near(small_distance(gradients_under("model.compile=false"), gradients_under("")), 0,
                1e-5);
}

static int64_t memory_under(const char *settings) {
    weft_engine *engine = small_engine(settings);
    weft_engine_info info = WEFT_INIT(weft_engine_info);
    assert_ok(weft_engine_compile(engine, 64, 100));
    assert_ok(weft_engine_get_info(&info, engine));
    assert_ok(weft_engine_close(engine));
    return info.memory_bytes;
}

static void reuse_and_recompute_save_memory(void **state) {
    (void)state;
    small_config("\"num_hidden_layers\": 12");
    int64_t plain = memory_under("model.compile=false"), reused = memory_under("");
    int64_t half = memory_under("model.recompute=0.5"), all = memory_under("model.recompute=1");
    assert_true(reused < plain / 2);
    assert_true(all < half && half < reused && all < reused / 3);
}

static void fusion_leaves_no_addition(void **state) {
    (void)state;
    weft_settings *settings = small_settings("");
    weft_model *model;
    wf_graph graph;
    assert_ok(weft_model_open(&model, settings));
    wf_model_build(&graph, model, WF_PURPOSE_TRAIN, (wf_capacity){8, 8, 8, 8});
    assert_ok(wf_pass_backward(&graph, 2));
    assert_ok(wf_pass_prune(&graph));
    size_t before = graph.node_count;
    assert_ok(wf_pass_fuse(&graph));
    assert_ok(wf_pass_verify(&graph));
    assert_true(graph.node_count < before);
    for (size_t n = 0; n < graph.node_count; n++)
        assert_true(graph.nodes[n].op != &wf_op_add);
    wf_graph_release(&graph);
    weft_model_close(model);
    weft_settings_free(settings);
}

static void faulty_graphs_are_caught(void **state) {
    (void)state;
    wf_mesh mesh = wf_training_mesh(&(wf_mesh_settings){1, 1, 1, 1, 1}, 1);
    wf_graph graph;
    wf_graph_begin(&graph, &mesh, WF_PURPOSE_TRAIN, (wf_capacity){8, 8, 8, 8});
    wf_dim rows = {.size = 5};
    wf_value_id table =
        wf_graph_parameter(&graph, "a", rows, (wf_dim){.size = 4}, WF_INITIALIZE_ONES);
    wf_value_id other =
        wf_graph_parameter(&graph, "b", rows, (wf_dim){.size = 3}, WF_INITIALIZE_ONES);
    wf_value_id x = wf_embed(&graph, table, -1);
    assert_int_equal(wf_linear(&graph, x, other, WF_KEEPS_FLOATS), WF_NO_VALUE);
    assert_fails(wf_graph_status(&graph), WEFT_ERROR_INTERNAL, "`linear` do not fit");

    wf_head(&graph, x, table);
    assert_ok(wf_pass_backward(&graph, 0));
    assert_fails(wf_pass_verify(&graph), WEFT_ERROR_INTERNAL, "only 1 of 2 parameters");
    graph.nodes[0].op = NULL;
    wf_graph_compact(&graph);
    assert_fails(wf_pass_verify(&graph), WEFT_ERROR_INTERNAL, "not ready");
    wf_graph_release(&graph);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        test_in_scratch(gradients_match_finite_differences),
        test_in_scratch(lookups_do_not_train_the_padding_row),
        test_in_scratch(only_fusion_changes_even_the_rounding),
        test_in_scratch(reuse_and_recompute_save_memory),
        test_in_scratch(fusion_leaves_no_addition),
        cmocka_unit_test(faulty_graphs_are_caught),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
