#include "engine/against_one.h"

#include "base/memory.h"

#include <math.h>
#include <string.h>

weft_world *world;

int open_world(void **state) {
    (void)state;
    assert_ok(weft_world_open(&world));
    return 0;
}

int close_world(void **state) {
    (void)state;
    weft_world_close(world);
    return 0;
}

/* Gives every vector values of its own, since a bias of zero could be added twice unnoticed, and
 * the last matrix too, and the half of each LoRA pair that starts at zero. */
void write_waves(weft_engine *engine) {
    bool wrote_matrix = false;
    for (size_t p = weft_engine_parameter_count(engine); p-- > 0;) {
        weft_parameter_info info = WEFT_INIT(weft_parameter_info);
        assert_ok(weft_engine_parameter_at(&info, engine, p));
        if (info.frozen || (info.dimensions > 1 && wrote_matrix && !strstr(info.name, "lora_B")))
            continue;
        wrote_matrix = wrote_matrix || info.dimensions > 1;
        float values[SMALL_VOCAB * 20],
            middle = info.dimensions > 1 || strstr(info.name, "bias") ? 0.0F : 0.7F;
        assert_true((size_t)info.elements <= WF_COUNT(values));
        for (size_t i = 0; i < (size_t)info.elements; i++)
            values[i] = middle + sinf((float)(i * i + p)) / 4;
        assert_ok(weft_engine_write_parameter(engine, info.name, values, (size_t)info.elements));
    }
}

weft_status open_on_world(weft_engine **out, const char *assignments) {
    weft_settings *settings = small_settings(assignments);
    weft_status status = weft_engine_open_on(out, settings, world);
    weft_settings_free(settings);
    return status;
}

void compare_with_one(mesh_check *check, const char *config, const char *shared,
                      const char *settings) {
    if (weft_world_rank(world) == 0)
        print_message("%s with %s\n", settings, config);
    small_config(config);
    weft_engine *alone = small_engine(shared), *meshed;
    assert_ok(open_on_world(&meshed, settings));
    write_waves(alone);
    write_waves(meshed);
    check(alone, meshed);
    assert_ok(weft_engine_close(alone));
    assert_ok(weft_engine_close(meshed));
}

/* One parameter at a time, so that a small one's error cannot hide behind a large one. */
void assert_same_gradients(weft_engine *alone, weft_engine *meshed) {
    small_vector expected = small_gradients(alone), actual = small_gradients(meshed);
    for (size_t p = 0, first = 0; p < weft_engine_parameter_count(alone); p++) {
        weft_parameter_info info = WEFT_INIT(weft_parameter_info);
        assert_ok(weft_engine_parameter_at(&info, alone, p));
        double size = 0, error = 0;
        for (int64_t i = 0; i < info.elements; i++, first++) {
            size += pow(expected.values[first], 2);
            error += pow((double)expected.values[first] - actual.values[first], 2);
        }
        if (!(sqrt(error) <= 2e-5 * sqrt(size)))
            fail_msg("%s is off by %g of its norm", info.name, sqrt(error / size));
    }
    assert_near(small_distance(expected, actual), 0, 1e-5);
}

void train_steps(weft_engine *alone, weft_engine *meshed, uint64_t steps) {
    /* Among them: fewer rows than ranks, fewer tokens than ranks, and a batch with no target. */
    static const char *const layouts[][2] = {
        {"70 1 9|2 66|100", "2"}, {"100|100|100|100", "1"}, {"33", "5 5|7"}};
    static const char *const of_routers[] = {"balance_loss", "z_loss", "expert_load_max",
                                             "expert_load_min"};
    assert_near(small_distance(small_weights(alone), small_weights(meshed)), 0, 0);
    for (uint64_t step = 0; step < steps; step++) {
        weft_engine *both[] = {alone, meshed};
        for (int e = 0; e < 2; e++)
            for (int i = 0; i < 2; i++)
                small_fwd_bwd(both[e], layouts[step % 3][i], step);
        if (step == 0)
            assert_same_gradients(alone, meshed);
        for (int e = 0; e < 2; e++)
            assert_ok(weft_engine_update(
                both[e], &(weft_update_options){sizeof(weft_update_options), &(double){1e-3}}));
        double loss = small_metric(alone, "loss"), norm = small_metric(alone, "grad_norm");
        assert_near(small_metric(meshed, "loss"), loss, 1e-5 * loss);
        assert_near(small_metric(meshed, "grad_norm"), norm, 1e-4 * norm);
        assert_near(small_metric(meshed, "tokens"), small_metric(alone, "tokens"), 0);
        for (size_t i = 0; i < WF_COUNT(of_routers); i++) {
            double expected = small_metric(alone, of_routers[i]);
            if (!isnan(expected))
                assert_near(small_metric(meshed, of_routers[i]), expected, 1e-5 * expected);
        }
    }
}

/* It couples the rows, and uses all three scores. */
static weft_status coupled_loss(weft_loss_output *out, const weft_loss_input *in, void *user) {
    (void)user;
    int64_t cells = in->batch->rows * in->batch->row_length;
    double total = 0;
    for (int64_t i = 0; i < cells; i++)
        total += in->logprobs[i] + 0.3 * in->logsumexp[i] + 2 * in->entropy[i];
    for (int64_t i = 0; i < cells; i++) {
        float slope = in->batch->targets[i] == WEFT_NO_TARGET ? 0 : (float)total;
        out->d_logprobs[i] = slope;
        out->d_logsumexp[i] = 0.3F * slope;
        out->d_entropy[i] = 2 * slope;
    }
    out->sum = total * total / 2;
    out->weight = (double)cells;
    return WEFT_OK;
}

void use_the_rest_of_the_api(weft_engine *alone, weft_engine *meshed) {
    weft_engine *both[] = {alone, meshed};
    weft_loss loss = {sizeof loss, WEFT_LOSS_CALLBACK, .temperature = 1.5, .callback = coupled_loss,
                      .entropy = true};
    float logprobs[2][SMALL_CELLS];
    weft_sample samples[2] = {WEFT_INIT(weft_sample), WEFT_INIT(weft_sample)};
    weft_completion *completions[2];
    for (int e = 0; e < 2; e++) {
        small_batch b;
        assert_ok(weft_engine_eval_step(both[e], small_batch_fill(&b, "50", 1)));
        assert_ok(weft_engine_eval_finish(NULL, both[e], NULL));
        assert_ok(weft_engine_score(&(weft_scores){sizeof(weft_scores), logprobs[e]}, both[e],
                                    small_batch_fill(&b, "9 30|100|4", 1), 0.7));
        weft_generate_options options = {sizeof options, 1, (const int32_t *[]){b.ids},
                                         (size_t[]){5}, .max_tokens = 6};
        assert_ok(weft_engine_generate(&completions[e], both[e], &options));
        assert_ok(weft_completion_at(&samples[e], completions[e], 0));
        assert_ok(weft_engine_set_loss(both[e], &loss));
        small_fwd_bwd(both[e], "9 30|100|4", 2);
    }
    assert_near(small_metric(meshed, "eval_loss"), small_metric(alone, "eval_loss"), 1e-5);
    assert_near(small_metric(meshed, "eval_tokens"), 49, 0);
    for (int i = 0; i < 3 * SMALL_ROW_LENGTH; i++)
        assert_near(logprobs[1][i], logprobs[0][i], 2e-4);
    assert_memory_equal(samples[0].ids, samples[1].ids, 6 * sizeof(int32_t));
    weft_completion_free(completions[0]);
    weft_completion_free(completions[1]);
    assert_same_gradients(alone, meshed);

    assert_ok(weft_engine_export(meshed, "exported"));
    if (weft_world_rank(world) == 0) {
        assert_ok(weft_engine_export(alone, "expected"));
        weft_engine *exported = small_engine("model.path=exported");
        weft_engine *expected = small_engine("model.path=expected");
        assert_near(small_distance(small_weights(expected), small_weights(exported)), 0, 0);
        assert_ok(weft_engine_close(expected));
        assert_ok(weft_engine_close(exported));
    }
}
