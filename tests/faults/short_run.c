#include "short_run.h"

#include "base/memory.h"
#include "base/system.h"
#include "engine/checkpoint.h"
#include "io/metrics_file.h"
#include "io/path.h"
#include "io/publish.h"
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

/* In memory that forked processes share. */
static struct published { int64_t step, versions; } * published;

static weft_settings *training, *exporting, *evaluating;
static double score; /* 0 until this process has got to the end */
static wf_buffer undisturbed;

bool is_soaking(void) {
    return getenv("WEFT_SOAK") != NULL;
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

static weft_status do_the_rest(void) {
    for (weft_train_result result = WEFT_INIT(weft_train_result); !result.finished;) {
        WF_TRY(weft_train(&result, training, NULL));
        weft_free(result.folder);
    }
    WF_TRY(weft_export(exporting));
    weft_metrics *metrics;
    WF_TRY(weft_evaluate(&metrics, evaluating, NULL));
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
        if (wf_text_ends_with(v->name, "loss") || strcmp(v->name, "grad_norm") == 0)
            WF_TRY(wf_buffer_format(out, "%" PRId64 " %s %a\n", step, v->name, v->value));
    return WEFT_OK;
}

static weft_status describe_outcome(wf_buffer *out) {
    static const char *const paths[] = {
        "work/run/model/model.safetensors",      "work/run/model/config.json",
        "work/run/model/generation_config.json", "work/run/model/tokenizer.json",
        "work/run/model/tokenizer_config.json",  "work/run/config.yaml",
        "work/exported/model.safetensors",       "work/exported/config.json",
        (STAGED "/latest/model.safetensors")};
    for (size_t i = 0; i < WF_COUNT(paths); i++) {
        wf_buffer bytes = {0};
        weft_status status = wf_file_load(&bytes, paths[i], SIZE_MAX);
        uint64_t hash = XXH3_64bits(bytes.data, bytes.length);
        wf_buffer_release(&bytes);
        WF_TRY(status);
        WF_TRY(wf_buffer_format(out, "%s %016" PRIx64 "\n", paths[i], hash));
    }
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

static void make_settings(void) {
    test_write("text.txt", "the cat sat on the mat, and the rat ate the hat; then the cat ate.\n");
    small_config("\"num_hidden_layers\": 1, \"hidden_size\": 2, \"intermediate_size\": 2, "
                 "\"num_attention_heads\": 1, \"num_key_value_heads\": 1, \"head_dim\": 2, "
                 "\"vocab_size\": 260");
#define BOTH "data.path=text.txt data.seq_len=8 data.cache_dir=work/" SHORT_RUN_CACHE
    training = small_settings(BOTH " run.dir=work/run train.steps=4 train.stop_at=2 "
                                   "train.batch_size=1 eval.fraction=0.2 eval.every=2 "
                                   "checkpoint.every=3 checkpoint.keep=1 sync.dir=" STAGED
                                   " sync.every=3 sync.keep=1");
    evaluating = small_settings(BOTH " model.path=work/exported");
    assert_ok(weft_settings_new(&exporting));
    assert_ok(weft_settings_set(exporting, "run.dir", "work/run"));
    assert_ok(weft_settings_set(exporting, "run.threads", "1"));
    assert_ok(weft_settings_set(exporting, "out", "work/exported"));
}

int short_run_enter_on_disk(void **state) {
    assert_int_equal(test_enter(state), 0);
    wf_file file;
    void *shared;
    assert_ok(wf_file_open(&file, "published", WF_FILE_CREATE));
    assert_ok(wf_file_truncate(&file, sizeof *published));
    assert_ok(wf_system_map_file(&shared, file.descriptor, sizeof *published, true));
    wf_file_close(&file);
    published = shared;
    make_settings();
    int64_t calls;
    assert_ok(short_run_go(&calls, (fault){0}));
    assert_int_equal(published->step, 4);
    assert_true(published->versions > 2);
    assert_ok(describe_outcome(&undisturbed));
    short_run_clear();
    return 0;
}

int short_run_enter(void **state) {
    char *usual;
    assert_ok(wf_text_copy(&usual, getenv("TMPDIR")));
    if (access("/dev/shm", W_OK) == 0)
        setenv("TMPDIR", "/dev/shm", 1);
    short_run_enter_on_disk(state);
    int result = usual ? setenv("TMPDIR", usual, 1) : unsetenv("TMPDIR");
    wf_free(usual);
    return result;
}

int short_run_leave(void **state) {
    weft_settings_free(training);
    weft_settings_free(exporting);
    weft_settings_free(evaluating);
    wf_buffer_release(&undisturbed);
    wf_system_unmap(published, sizeof *published);
    return test_leave(state);
}
