#include "short_run.h"

#include "scenarios.h"

#include "base/memory.h"
#include "base/system.h"
#include "engine/checkpoint.h"
#include "io/metrics_file.h"
#include "io/path.h"
#include "io/publish.h"
#include "support/byte_tokenizer.h"
#include "support/small_engine.h"
#include "sync/folder.h"
#include "sync/weights.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>
#include <xxhash.h>

#define CHECKPOINTS "work/" SHORT_RUN_CHECKPOINTS
#define STAGED "work/" SHORT_RUN_STAGED

enum {
    FEWEST_CASES = 3
};

/* In memory that forked processes share. */
static struct published { int64_t step, versions; } * published;

static const scenario *chosen;
static weft_settings *training, *exporting, *judging;
static double score; /* 0 until this process has got to the end */
static wf_buffer undisturbed;

bool is_soaking(void) {
    return getenv("WEFT_SOAK") != NULL;
}

bool short_run_is_plain(void) {
    return chosen == scenarios;
}

int64_t short_run_stride(int64_t calls, int64_t quick_cases) {
    return is_soaking() ? 1 : calls / (short_run_is_plain() ? quick_cases : FEWEST_CASES);
}

weft_settings *short_run_settings(void) {
    return training;
}

void short_run_clear(void) {
    assert_ok(wf_path_remove("work"));
    *published = (struct published){0};
    score = 0;
}

static void note_rename(const char *destination) {
    const char *checkpoint = strstr(destination, "/step-");
    if (checkpoint && !wf_text_ends_with(checkpoint, WF_DRAFT_SUFFIX))
        published->step = strtoll(checkpoint + strlen("/step-"), NULL, 10);
    published->versions += wf_text_ends_with(destination, "/latest");
}

/* Sums the log-probabilities of the samples, and the lengths of their texts. */
static weft_status score_samples(double *out, const weft_completion *completion,
                                 const weft_tokenizer *tokenizer) {
    double sum = 0;
    for (size_t i = 0; i < weft_completion_count(completion); i++) {
        weft_sample sample = WEFT_INIT(weft_sample);
        weft_text_cursor cursor = WEFT_INIT(weft_text_cursor);
        WF_TRY(weft_completion_at(&sample, completion, i));
        for (size_t count = 1; count <= sample.length; count++) {
            char *text;
            size_t length;
            WF_TRY(weft_tokenizer_decode_more(&text, &length, &cursor, tokenizer, sample.ids, count,
                                              count == sample.length));
            weft_free(text);
            sum += sample.logprobs[count - 1] + (double)length;
        }
    }
    *out = sum;
    return WEFT_OK;
}

/* As `weft generate chat=true` does, but for two prompts and two samples of each. */
static weft_status generate(void) {
    weft_settings *settings = NULL;
    weft_tokenizer *tokenizer = NULL;
    weft_engine *engine = NULL;
    weft_completion *completion = NULL;
    char *chat = NULL;
    int32_t *ids = NULL;
    size_t length, lengths[2] = {1};
    weft_status status;
    WF_CHECK(weft_run_inference_settings(&settings, judging, NULL));
    WF_CHECK(weft_run_open_tokenizer(&tokenizer, settings));
    WF_CHECK(weft_tokenizer_render_chat(
        &chat, &length, tokenizer, "{\"messages\": [{\"role\": \"user\", \"content\": \"a\"}]}"));
    WF_CHECK(weft_tokenizer_encode(&ids, &lengths[1], tokenizer, chat, length, false));
    WF_CHECK(weft_engine_open(&engine, settings));
    weft_generate_options options = {sizeof options,
                                     2,
                                     (const int32_t *[]){ids, ids},
                                     lengths,
                                     .max_tokens = 4,
                                     .temperature = 1,
                                     .top_p = 0.9,
                                     .vocab_limit = BYTE_TOKENS,
                                     .n = 2};
    WF_CHECK(weft_engine_generate(&completion, engine, &options));
    status = score_samples(&score, completion, tokenizer);
done:
    weft_completion_free(completion);
    wf_failure failure = {0};
    wf_failure_keep(&failure, status);
    wf_failure_keep(&failure, weft_engine_close(engine));
    weft_free(ids);
    weft_free(chat);
    weft_tokenizer_close(tokenizer);
    weft_settings_free(settings);
    return wf_failure_take(&failure);
}

static weft_status do_the_rest(void) {
    if (!training)
        return generate();
    for (weft_train_result result = WEFT_INIT(weft_train_result); !result.finished;) {
        WF_TRY(weft_train(&result, training, NULL));
        weft_free(result.folder);
        if (result.finished || chosen->exports_twice)
            WF_TRY(weft_export(exporting));
    }
    weft_metrics *metrics;
    WF_TRY(weft_evaluate(&metrics, judging, NULL));
    assert_ok(weft_metrics_value(&score, metrics, "loss"));
    weft_metrics_free(metrics);
    return WEFT_OK;
}

weft_status short_run_go(int64_t *calls, fault planned) {
    planned.on_rename = note_rename;
    score = 0;
    wf_error_set("%s", "");
    fault_arm(planned);
    weft_status status = do_the_rest();
    *calls = fault_disarm();
    return status;
}

/* LLVM's OpenMP starts afresh in a child, and forgets what it had allocated. */
/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the sanitizer's name */
__attribute__((visibility("default"))) const char *__lsan_default_suppressions(void);
const char *__lsan_default_suppressions(void) {
    return "leak:libomp.so";
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

int short_run_fork(int (*work)(fault planned), fault planned) {
    fflush(NULL);
    pid_t child = fork();
    assert_true(child >= 0);
    if (child == 0) {
        /* Otherwise cmocka would go on to the next test in the child too. */
        setenv("CMOCKA_TEST_ABORT", "1", 1);
        alarm(200);
        exit(work(planned));
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    return status;
}

/* ---- After a fault ---- */

static weft_status check_checkpoint(int64_t *newest, const char *name) {
    char path[256];
    snprintf(path, sizeof path, CHECKPOINTS "/%s", name);
    wf_checkpoint *checkpoint;
    WF_TRY(wf_checkpoint_open(&checkpoint, path, NULL));
    *newest = wf_max(*newest, wf_checkpoint_describe(checkpoint)->step);
    wf_checkpoint_close(checkpoint);
    return WEFT_OK;
}

static weft_status check_version(const char *path) {
    weft_weights *weights;
    WF_TRY(wf_weights_map(&weights, path));
    weft_status status = wf_weights_verify(weights, 1);
    weft_weights_free(weights);
    return status;
}

weft_status short_run_check_nothing_lost(void) {
    wf_names names = {0}, versions = {0};
    int64_t newest = 0;
    weft_status status = WEFT_OK;
    if (wf_path_exists(CHECKPOINTS))
        WF_CHECK(wf_folder_list(&names, CHECKPOINTS));
    for (size_t i = 0; i < names.count; i++)
        if (names.items[i][0] != '.' && !wf_text_ends_with(names.items[i], WF_DRAFT_SUFFIX))
            WF_CHECK(check_checkpoint(&newest, names.items[i]));
    if (newest < published->step)
        WF_CHECK(wf_fail(WEFT_ERROR_STATE, "the checkpoint of step %" PRId64 " is lost",
                         published->step));
    if (wf_path_exists(STAGED))
        WF_CHECK(wf_sync_folder_list(&versions, STAGED));
    for (size_t i = 0; i < versions.count; i++)
        WF_CHECK(check_version(versions.items[i]));
    if (published->versions > 0)
        status = check_version(STAGED "/latest");
done:
    wf_names_release(&names);
    wf_names_release(&versions);
    return status;
}

static weft_status describe_step(int64_t step, const wf_logged_value *values, size_t count,
                                 void *out) {
    for (const wf_logged_value *v = values; v < values + count; v++)
        if (wf_text_ends_with(v->name, "loss") || wf_text_ends_with(v->name, "reward") ||
            strcmp(v->name, "grad_norm") == 0)
            WF_TRY(wf_buffer_format(out, "%" PRId64 " %s %a\n", step, v->name, v->value));
    return WEFT_OK;
}

static weft_status describe_outcome(wf_buffer *out) {
    static const char *const paths[] = {"work/run/model/model.safetensors",
                                        "work/run/model/config.json",
                                        "work/run/model/generation_config.json",
                                        "work/run/model/tokenizer.json",
                                        "work/run/model/tokenizer_config.json",
                                        "work/run/config.yaml",
                                        "work/exported/model.safetensors",
                                        "work/exported/config.json",
                                        "work/run/adapter/adapter_model.safetensors",
                                        "work/run/adapter/adapter_config.json",
                                        (STAGED "/latest/model.safetensors")};
    for (size_t i = 0; i < WF_COUNT(paths); i++) {
        if (!wf_path_exists(paths[i]))
            continue;
        wf_buffer bytes = {0};
        weft_status status = wf_file_load(&bytes, paths[i], SIZE_MAX);
        uint64_t hash = XXH3_64bits(bytes.data, bytes.length);
        wf_buffer_release(&bytes);
        WF_TRY(status);
        WF_TRY(wf_buffer_format(out, "%s %016" PRIx64 "\n", paths[i], hash));
    }
    if (training)
        WF_TRY(wf_metrics_file_read("work/run/" WF_METRICS_FILE, describe_step, out));
    return wf_buffer_format(out, "score %a\n", score);
}

weft_status short_run_check_finish(void) {
    int64_t calls;
    if (score == 0)
        WF_TRY(short_run_go(&calls, (fault){0}));
    wf_buffer outcome = {0};
    weft_status status = describe_outcome(&outcome);
    if (status == WEFT_OK && strcmp(outcome.data, undisturbed.data) != 0)
        status = wf_fail(WEFT_ERROR_STATE, "it ends with\n%sin place of\n%s", outcome.data,
                         undisturbed.data);
    wf_buffer_release(&outcome);
    return status;
}

/* ---- Setting up ---- */

static weft_settings *settings_of(const char *common, const char *own) {
    char text[1024];
    snprintf(text, sizeof text, "data.seq_len=8 data.cache_dir=work/" SHORT_RUN_CACHE " %s %s",
             common, own);
    return small_settings(text);
}

static void make_settings(void) {
    judging = settings_of("data.path=text.txt", chosen->judged);
    training = !chosen->training
                   ? NULL
                   : settings_of("run.dir=work/run train.steps=4 train.stop_at=2 "
                                 "train.batch_size=1 checkpoint.every=3 checkpoint.keep=1 "
                                 "sync.dir=" STAGED " sync.every=3 sync.keep=1",
                                 chosen->training);
    assert_ok(weft_settings_new(&exporting));
    assert_ok(weft_settings_set(exporting, "run.dir", "work/run"));
    assert_ok(weft_settings_set(exporting, "run.threads", "1"));
    assert_ok(weft_settings_set(exporting, "out", "work/exported"));
}

static void enter_folder(bool is_on_disk) {
    char *usual;
    assert_ok(wf_text_copy(&usual, getenv("TMPDIR")));
    if (!is_on_disk && access("/dev/shm", W_OK) == 0)
        setenv("TMPDIR", "/dev/shm", 1);
    assert_int_equal(test_enter(NULL), 0);
    assert_int_equal(usual ? setenv("TMPDIR", usual, 1) : unsetenv("TMPDIR"), 0);
    wf_free(usual);
}

static void map_published(void) {
    wf_file file;
    void *shared;
    assert_ok(wf_file_open(&file, "published", WF_FILE_CREATE));
    assert_ok(wf_file_truncate(&file, sizeof *published));
    assert_ok(wf_system_map_file(&shared, file.descriptor, sizeof *published, true));
    wf_file_close(&file);
    published = shared;
}

static int enter(void **state) {
    enter_folder(((const short_run_test *)*state)->is_on_disk);
    map_published();
    scenario_write_inputs(chosen);
    make_settings();
    int64_t calls;
    assert_ok(short_run_go(&calls, (fault){0}));
    assert_true(!training || (published->step == 4 && published->versions > 2));
    assert_ok(describe_outcome(&undisturbed));
    assert_null(strstr(undisturbed.data, "\n1 grad_norm 0x0p"));
    short_run_clear();
    return 0;
}

static int leave(void **state) {
    weft_settings_free(training);
    weft_settings_free(exporting);
    weft_settings_free(judging);
    wf_buffer_release(&undisturbed);
    wf_system_unmap(published, sizeof *published);
    return test_leave(state);
}

static bool suits(const short_run_test *test) {
    if (short_run_is_plain())
        return true;
    if (test->is_mostly_soaked && !is_soaking())
        return false;
    return test->reach == IN_EVERY_SCENARIO || (test->reach == IN_TRAINING && chosen->training);
}

int short_run_tests(const short_run_test *tests, size_t count) {
    int failed = 0;
    for (chosen = scenarios; chosen < scenarios + scenario_count; chosen++)
        for (const short_run_test *test = tests; test < tests + count; test++) {
            char name[128];
            snprintf(name, sizeof name, "%s/%s", chosen->name, test->name);
            const struct CMUnitTest group[] = {{name, test->body, enter, leave, (void *)test}};
            failed += suits(test) ? cmocka_run_group_tests(group, NULL, NULL) : 0;
        }
    return failed;
}
