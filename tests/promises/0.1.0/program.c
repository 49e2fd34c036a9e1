/* A user's program, which every later release must run as it is. It starts in a copy of stored/,
 * and prints "kept" if every result is what the headers said it would be. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <weft/weft.h>

#define EXPECT(condition) expect(condition, #condition, __LINE__)
#define MUST(call) EXPECT((call) == WEFT_OK)

static void expect(bool holds, const char *text, int line) {
    if (holds)
        return;
    fprintf(stderr, "line %d: not so: %s (last error: %s)\n", line, text, weft_last_error());
    exit(1);
}

static bool is_near(double a, double b) {
    return fabs(a - b) <= 1e-5 * fabs(b);
}

static double value_of(const weft_metrics *metrics, const char *name) {
    double value = NAN;
    MUST(weft_metrics_value(&value, metrics, name));
    return value;
}

static weft_settings *settings_of(const char *const *pairs) {
    weft_settings *settings;
    MUST(weft_settings_new(&settings));
    MUST(weft_settings_set(settings, "run.threads", "1"));
    for (; *pairs; pairs += 2)
        MUST(weft_settings_set(settings, pairs[0], pairs[1]));
    return settings;
}
#define SETTINGS(...) settings_of((const char *const[]){__VA_ARGS__, NULL})

static weft_status cross_entropy(weft_loss_output *out, const weft_loss_input *in, void *calls) {
    ++*(int *)calls;
    for (int64_t i = 0; i < in->batch->rows * in->batch->row_length; i++)
        if (in->batch->targets[i] != WEFT_NO_TARGET) {
            out->sum -= in->logprobs[i];
            out->weight += 1;
            out->d_logprobs[i] = -1;
        }
    return weft_metrics_add_scalar(out->metrics, "passes", 1, WEFT_REDUCE_SUM);
}

/* Scoring, evaluating and a loss of the program's own agree about one batch. */
static void take_a_step(weft_engine *engine, const weft_batch *batch) {
    float logprobs[32];
    EXPECT(batch->rows * batch->row_length == 32);
    MUST(weft_engine_score(&(weft_scores){sizeof(weft_scores), logprobs}, engine, batch, 1));
    double sum = 0;
    for (int i = 0; i < 32; i++)
        sum -= logprobs[i];

    weft_metrics *evaluated;
    MUST(weft_engine_eval_step(engine, batch));
    MUST(weft_engine_eval_finish(&evaluated, engine, NULL));
    double loss = value_of(evaluated, "loss");
    EXPECT(is_near(sum / value_of(evaluated, "tokens"), loss));
    weft_metrics_free(evaluated);

    int calls = 0;
    double rate = 0.125;
    weft_loss own = {sizeof own, WEFT_LOSS_CALLBACK, .callback = cross_entropy, .user = &calls};
    weft_history *history;
    MUST(weft_engine_set_loss(engine, &own));
    MUST(weft_engine_fwd_bwd(engine, batch));
    MUST(weft_engine_fwd_bwd(engine, batch));
    MUST(weft_engine_update(engine, &(weft_update_options){sizeof(weft_update_options), &rate}));
    MUST(weft_engine_get_metrics(&history, engine, WEFT_METRICS_WAIT | WEFT_METRICS_CLEAR));
    const weft_metrics *step = weft_history_at(history, weft_history_count(history) - 1);
    EXPECT(is_near(value_of(step, "loss"), loss));
    EXPECT(value_of(step, "lr") == rate && value_of(step, "passes") == 2 && calls == 2);
    weft_history_free(history);
    MUST(weft_engine_set_loss(engine, NULL));
}

static void save_and_restore(weft_engine *engine) {
    const char *name = "model.norm.weight";
    weft_parameter_info info = WEFT_INIT(weft_parameter_info);
    MUST(weft_engine_parameter_find(&info, engine, name));
    EXPECT(info.elements == 8 && info.dimensions == 1 && info.shape[0] == 8 && !info.frozen);

    float before[8], after[8] = {0};
    char *metadata;
    MUST(weft_engine_read_parameter(before, 8, engine, name));
    MUST(weft_engine_save(engine, &(weft_save_options){sizeof(weft_save_options), "own", "note"}));
    MUST(weft_engine_write_parameter(engine, name, after, 8));
    MUST(weft_engine_restore(&metadata, engine, "own"));
    MUST(weft_engine_read_parameter(after, 8, engine, name));
    for (int i = 0; i < 8; i++)
        EXPECT(after[i] == before[i]);
    EXPECT(strcmp(metadata, "note") == 0);
    weft_free(metadata);

    weft_progress progress = WEFT_INIT(weft_progress);
    MUST(weft_engine_get_progress(&progress, engine));
    EXPECT(progress.step == 1 && progress.micro_step == 0 && progress.inflight == 0);
}

static void generate(weft_engine *engine) {
    weft_tokenizer *tokenizer;
    int32_t *ids;
    size_t count, length;
    char *text;
    MUST(weft_tokenizer_open(&tokenizer, "sync/latest"));
    MUST(weft_tokenizer_encode(&ids, &count, tokenizer, "the loom", 8, false));
    MUST(weft_tokenizer_decode(&text, &length, tokenizer, ids, count, true));
    EXPECT(strcmp(text, "the loom") == 0);

    weft_generate_options options = {
        sizeof options,  1,     &(const int32_t *){ids}, &count, .max_tokens = 3,
        .stop_ids = ids, .n = 2};
    weft_completion *completion;
    weft_sample first = WEFT_INIT(weft_sample), second = first;
    MUST(weft_engine_generate(&completion, engine, &options));
    MUST(weft_completion_at(&first, completion, 0));
    MUST(weft_completion_at(&second, completion, 1));
    EXPECT(first.length == 3 && !first.stopped && first.logprobs[0] < 0);
    EXPECT(memcmp(first.ids, second.ids, 3 * sizeof *first.ids) == 0); /* both are greedy */
    weft_completion_free(completion);
    weft_free(text);
    weft_free(ids);
    weft_tokenizer_close(tokenizer);
}

static void hand_over(weft_engine *engine) {
    weft_manifest *manifest;
    weft_manifest_info info = WEFT_INIT(weft_manifest_info);
    MUST(weft_engine_prepare_weight_sync(&manifest, engine));
    MUST(weft_manifest_get_info(&info, manifest));
    EXPECT(info.version == 1 && info.step == 1 && strcmp(info.dtype, "fp32") == 0);

    weft_settings *settings = SETTINGS("data.seq_len", "16");
    weft_receiver *receiver;
    weft_weights *weights;
    weft_engine *worker;
    char digest[WEFT_DIGEST_SIZE];
    MUST(weft_receiver_open(&receiver, "handed", NULL));
    MUST(weft_receiver_take(&weights, receiver, 300));
    MUST(weft_engine_open_with_weights(&worker, settings, weights));
    MUST(weft_engine_digest_weights(digest, worker, "fp32"));
    EXPECT(strcmp(digest, info.digest) == 0);
    MUST(weft_engine_close(worker));
    weft_weights_free(weights);
    weft_receiver_close(receiver);
    weft_manifest_free(manifest);
    weft_settings_free(settings);
}

static void own_loop(void) {
    weft_settings *settings = SETTINGS("model.path", "sync/latest", "data.path", "text.txt",
                                       "data.seq_len", "16", "sync.dir", "handed");
    weft_loader *loader;
    weft_engine *engine;
    weft_batch batch = WEFT_INIT(weft_batch);
    MUST(weft_run_open_loader(&loader, settings, WEFT_SPLIT_TRAIN));
    MUST(weft_loader_read(&batch, loader, 1, 0, 2));
    MUST(weft_engine_open(&engine, settings));
    MUST(weft_engine_compile(engine, 2, 16));
    EXPECT(weft_engine_restore(NULL, engine, "nowhere") == WEFT_ERROR_NOT_FOUND);
    take_a_step(engine, &batch);
    save_and_restore(engine);
    generate(engine);
    hand_over(engine);
    MUST(weft_engine_close(engine));
    weft_loader_close(loader);
    weft_settings_free(settings);
}

static weft_status count_step(const weft_metrics *metrics, void *last) {
    return weft_metrics_value(last, metrics, "step");
}

static void whole_run(void) {
    weft_settings *settings = SETTINGS("train.seed", "1");
    EXPECT(weft_settings_set(settings, "train.sed", "1") == WEFT_ERROR_SETTINGS);
    MUST(weft_settings_load(settings, "adamw/config.yaml"));
    double last = 0;
    weft_train_options options = {sizeof options, .on_step = count_step, .user = &last};
    weft_train_result result = WEFT_INIT(weft_train_result);
    MUST(weft_train(&result, settings, &options));
    EXPECT(result.finished && result.step == 6 && last == 6);

    weft_metrics *metrics;
    MUST(weft_evaluate(&metrics, settings, NULL));
    EXPECT(is_near(value_of(metrics, "perplexity"), exp(value_of(metrics, "loss"))));
    weft_metrics_free(metrics);
    weft_free(result.folder);
    weft_settings_free(settings);
}

static void sharded_tensor(void) {
    const char *const axes[] = {"data"};
    const float values[] = {1, 2, 3, 4};
    float gathered[4];
    weft_mesh *mesh;
    weft_tensor *tensor;
    weft_spec spec = {sizeof spec, 1, axes};
    MUST(weft_mesh_open(&mesh, NULL, 1, axes, (int64_t[]){-1}));
    MUST(weft_tensor_from_whole(&tensor, mesh, values, 2, (int64_t[]){2, 2}, &spec));
    MUST(weft_tensor_gather(gathered, 4, tensor));
    EXPECT(gathered[0] == 1 && gathered[3] == 4);
    weft_tensor_free(tensor);
    weft_mesh_close(mesh);
}

int main(void) {
    own_loop();
    whole_run();
    sharded_tensor();
    return puts("kept") < 0;
}
