/* The harness's training loop on the public C API: loop plain|extra KEY VALUE ...
 * `extra` takes cross-entropy from a callback with metrics of its own, and goes through an adapter.
 * It prints the most computations that were in flight at once. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <weft/weft.h>

static void check(weft_status status) {
    if (status != WEFT_OK) {
        fprintf(stderr, "%s\n", weft_last_error());
        exit(1);
    }
}

static int64_t setting(const weft_engine *engine, const char *key) {
    char *text;
    check(weft_settings_get(&text, weft_engine_settings(engine), key));
    int64_t value = strtoll(text, NULL, 10);
    weft_free(text);
    return value;
}

static weft_status cross_entropy(weft_loss_output *out, const weft_loss_input *in, void *user) {
    (void)user;
    float least = 0;
    for (int64_t i = 0; i < in->batch->rows * in->batch->row_length; i++) {
        if (in->batch->targets[i] == WEFT_NO_TARGET)
            continue;
        out->sum -= in->logprobs[i];
        out->weight += 1;
        out->d_logprobs[i] = -1;
        least = in->logprobs[i] < least ? in->logprobs[i] : least;
    }
    check(weft_metrics_add_sum(out->metrics, "logprob", -out->sum, out->weight));
    return weft_metrics_add_scalar(out->metrics, "least_logprob", least, WEFT_REDUCE_MIN);
}

static weft_status unwrap(weft_batch *out, const void *payload, void *user) {
    (void)user;
    *out = *(const weft_batch *)payload;
    return WEFT_OK;
}

static weft_status fwd_bwd_and_record(weft_engine *engine, const weft_batch *batch) {
    weft_metrics *metrics;
    check(weft_engine_fwd_bwd_payload(engine, batch));
    check(weft_metrics_new(&metrics));
    check(weft_metrics_add_scalar(metrics, "rows", (double)batch->rows, WEFT_REDUCE_SUM));
    weft_status status = weft_engine_record(engine, metrics);
    weft_metrics_free(metrics);
    return status;
}

static void feed(weft_engine *engine, weft_loader *loader, int64_t step,
                 weft_status (*take)(weft_engine *, const weft_batch *)) {
    int64_t rows = setting(engine, "train.micro_batch_size");
    for (int64_t first = 0;; first += rows) {
        weft_batch batch = WEFT_INIT(weft_batch);
        check(weft_loader_read(&batch, loader, step, first, rows));
        if (batch.rows == 0)
            return;
        check(take(engine, &batch));
    }
}

static void validate(weft_engine *engine, const weft_settings *settings) {
    weft_loader *loader;
    weft_loader_info info = WEFT_INIT(weft_loader_info);
    check(weft_run_open_loader(&loader, settings, WEFT_SPLIT_EVAL));
    check(weft_loader_get_info(&info, loader));
    for (int64_t step = 1; step <= info.steps_per_epoch; step++)
        feed(engine, loader, step, weft_engine_eval_step);
    check(weft_engine_eval_finish(NULL, engine, NULL));
    weft_loader_close(loader);
}

int main(int argc, char **argv) {
    bool extra = strcmp(argv[1], "extra") == 0;
    weft_settings *settings;
    check(weft_settings_new(&settings));
    for (int i = 2; i + 1 < argc; i += 2)
        check(weft_settings_set(settings, argv[i], argv[i + 1]));

    weft_loader *loader;
    weft_engine *engine;
    check(weft_run_open_loader(&loader, settings, WEFT_SPLIT_TRAIN));
    check(weft_engine_open(&engine, settings));
    if (extra) {
        weft_loss loss = {sizeof loss, .kind = WEFT_LOSS_CALLBACK, .callback = cross_entropy};
        check(weft_engine_set_loss(engine, &loss));
        check(weft_engine_set_payload_adapter(engine, unwrap, NULL));
    }
    for (int64_t step = 1; step <= setting(engine, "train.steps"); step++) {
        feed(engine, loader, step, extra ? fwd_bwd_and_record : weft_engine_fwd_bwd);
        check(weft_engine_update(engine, NULL));
        if (extra && step % setting(engine, "eval.every") == 0)
            validate(engine, settings);
    }
    check(weft_engine_export(engine, "model"));

    weft_progress progress = WEFT_INIT(weft_progress);
    check(weft_engine_get_progress(&progress, engine));
    printf("%" PRId64 "\n", progress.peak_inflight);
    check(weft_engine_close(engine));
    weft_loader_close(loader);
    weft_settings_free(settings);
    return 0;
}
