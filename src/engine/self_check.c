#include "engine/self_check.h"

#include "base/memory.h"
#include "engine/engine.h"

#include <math.h>
#include <stdatomic.h>

enum {
    TOKENS = 72, /* more than a tile of keys, in two documents */
    FIRST_DOCUMENT = 5,
    QUERY_WEIGHTS = 128 * 128,
    KEY_WEIGHTS = 64 * 128,
    WITNESSES = 3
};

/* The loss says little about a model that starts at random, so deep gradients are compared too.
 * Attention is nearly flat there, so an error in one of its three hardly shows in the others. */
static const struct witness {
    const char *name;
    size_t count;
} witnesses[WITNESSES] = {{"model.layers.0.self_attn.q_proj.weight", QUERY_WEIGHTS},
                          {"model.layers.0.self_attn.k_proj.weight", KEY_WEIGHTS},
                          {"model.layers.0.self_attn.v_proj.weight", KEY_WEIGHTS}};

typedef struct outcome {
    float gradients[WITNESSES][QUERY_WEIGHTS];
    float logprobs[TOKENS]; /* after the update */
} outcome;

static weft_status take_step(outcome *out, weft_engine *engine) {
    int32_t ids[TOKENS], documents[TOKENS];
    for (int32_t i = 0; i < TOKENS; i++) {
        ids[i] = i * i % 23;
        documents[i] = i < FIRST_DOCUMENT ? 1 : 2;
    }
    weft_batch batch = {sizeof batch, 1, TOKENS, ids, .segment_ids = documents};
    WF_TRY(weft_engine_compile(engine, 1, TOKENS));
    WF_TRY(weft_engine_fwd_bwd(engine, &batch));
    for (size_t i = 0; i < WITNESSES; i++)
        WF_TRY(weft_engine_read_gradient(out->gradients[i], witnesses[i].count, engine,
                                         witnesses[i].name));
    WF_TRY(weft_engine_update(
        engine, &(weft_update_options){sizeof(weft_update_options), &(double){1e-3}}));
    return weft_engine_score(&(weft_scores){sizeof(weft_scores), out->logprobs}, engine, &batch, 1);
}

/* Takes the device. */
static weft_status run_on(outcome *out, wf_device *device, int precision) {
    weft_settings *settings = NULL;
    weft_engine *engine = NULL;
    weft_status status = weft_settings_new(&settings);
    if (status == WEFT_OK)
        status = weft_settings_set(settings, "model.preset", "micro");
    if (status != WEFT_OK) {
        device->methods->close(device);
        goto done;
    }
    settings->model.precision = precision;
    settings->run.threads = settings->train.micro_batch_size = 1;
    WF_CHECK(wf_engine_open_with(&engine, settings, device));
    status = take_step(out, engine);
done:;
    wf_failure failure = {0};
    wf_failure_keep(&failure, status);
    wf_failure_keep(&failure, weft_engine_close(engine));
    weft_settings_free(settings);
    return wf_failure_take(&failure);
}

static double distance(const float *values, const float *expected, size_t count) {
    double apart = 0, size = 0;
    for (size_t i = 0; i < count; i++) {
        apart += pow((double)values[i] - expected[i], 2);
        size += pow(expected[i], 2);
    }
    return sqrt(apart / size);
}

static weft_status compare(outcome results[2], int gpu, int precision) {
    wf_device *device;
    WF_TRY(wf_cuda_open(&device, gpu, 1));
    WF_TRY(run_on(&results[0], device, precision));
    WF_TRY(wf_cpu_open(&device, 1, NULL));
    WF_TRY(run_on(&results[1], device, WF_PRECISION_FP32));
    double gradient = 0;
    for (size_t i = 0; i < WITNESSES; i++) {
        double apart =
            distance(results[0].gradients[i], results[1].gradients[i], witnesses[i].count);
        gradient = apart > gradient || isnan(apart) ? apart : gradient;
    }
    double scores = distance(results[0].logprobs, results[1].logprobs, TOKENS);
    double allowed = precision == WF_PRECISION_BF16 ? 0.05 : 1e-3;
    if (gradient <= allowed && scores <= allowed / 5)
        return WEFT_OK;
    return wf_fail(WEFT_ERROR_DEVICE,
                   "GPU %d fails its self-check: in one small step its gradient is %.2g%% from the "
                   "CPU's, and its scores %.2g%%",
                   gpu, 100 * gradient, 100 * scores);
}

weft_status wf_self_check(int gpu, int precision) {
    static atomic_int passed = -1;
    int check = 2 * gpu + (precision == WF_PRECISION_BF16);
    if (passed == check)
        return WEFT_OK;
    outcome *results;
    WF_TRY(WF_NEW(results, 2));
    weft_status status = compare(results, gpu, precision);
    wf_free(results);
    if (status == WEFT_OK)
        passed = check;
    return status;
}
