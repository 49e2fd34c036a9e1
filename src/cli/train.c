/* weft train */
#include "command.h"
#include "console.h"
#include "job.h"
#include "signals.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    LINES_IN_A_LOG = 20 /* at least, however quick the run */
};

/* The speed that is shown follows the steps of about this long. */
static const double SMOOTHING_SECONDS = 10;

typedef struct display {
    int64_t first_step;
    int64_t steps;
    double start_time;
    int64_t seconds_shown; /* of the wait for the first step */
    /* Sums over recent steps, in which older ones fade. */
    double recent_steps;
    double recent_seconds;
    double recent_tokens;
} display;

static double metric(const weft_metrics *metrics, const char *name, double otherwise) {
    double value;
    return weft_metrics_value(&value, metrics, name) == WEFT_OK ? value : otherwise;
}

static void format_duration(char *out, size_t size, double seconds) {
    int64_t whole = (int64_t)fmin(seconds + 0.5, 1e15);
    if (whole < 60)
        snprintf(out, size, "%" PRId64 "s", whole);
    else if (whole < 3600)
        snprintf(out, size, "%" PRId64 "m%02" PRId64 "s", whole / 60, whole % 60);
    else
        snprintf(out, size, "%" PRId64 "h%02" PRId64 "m", whole / 3600, whole / 60 % 60);
}

static weft_status on_start(const weft_train_plan *plan, void *user) {
    display *view = user;
    view->first_step = plan->first_step;
    view->steps = plan->steps;
    view->start_time = console_seconds();
    signals_defer();
    return WEFT_OK;
}

static void update_speed(display *view, const weft_metrics *metrics) {
    double seconds = fmax(metric(metrics, "step_seconds", 0), 1e-9);
    double kept = exp(-seconds / SMOOTHING_SECONDS);
    view->recent_steps = view->recent_steps * kept + 1;
    view->recent_seconds = view->recent_seconds * kept + seconds;
    view->recent_tokens = view->recent_tokens * kept + metric(metrics, "tokens", 0);
}

static weft_status on_step(const weft_metrics *metrics, void *user) {
    display *view = user;
    update_speed(view, metrics);
    int64_t step = (int64_t)metric(metrics, "step", 0);
    char left[48], progress[48], validation[48] = "", text[512];
    format_duration(left, sizeof left,
                    (double)(view->steps - step) * view->recent_seconds / view->recent_steps);
    /* A policy's loss is near 0 however well it does. */
    bool has_rollouts = !isnan(metric(metrics, "completion_length", NAN));
    const char *name = has_rollouts ? "reward" : "loss";
    snprintf(progress, sizeof progress, "%s %.4f", name, metric(metrics, name, NAN));
    double held_out;
    if (weft_metrics_value(&held_out, metrics, has_rollouts ? "eval_reward" : "eval_loss") ==
        WEFT_OK)
        snprintf(validation, sizeof validation, "  eval %s %.4f", name, held_out);
    snprintf(text, sizeof text, "step %" PRId64 "/%" PRId64 "  %s%s%s  %.0f tokens/s  %s left",
             step, view->steps, progress, metric(metrics, "skipped", 0) > 0 ? " (skipped)" : "",
             validation, view->recent_tokens / view->recent_seconds, left);

    int64_t interval = (view->steps + LINES_IN_A_LOG - 1) / LINES_IN_A_LOG;
    bool is_milestone = step == view->first_step || step % interval == 0;
    if (step == view->steps || *validation || (is_milestone && !console_is_live()))
        console_line("%s", text);
    else
        console_progress(text);
    return WEFT_OK;
}

/* A large model's first step can take minutes, and until it ends there is no speed to show. */
static void show_first_wait(display *view) {
    double seconds = floor(console_seconds() - view->start_time);
    if (view->steps == 0 || view->recent_steps > 0 || seconds <= (double)view->seconds_shown)
        return;
    view->seconds_shown = (int64_t)seconds;
    char elapsed[48], text[96];
    format_duration(elapsed, sizeof elapsed, seconds);
    snprintf(text, sizeof text, "training: %s so far", elapsed);
    console_progress(text);
}

/* The run asks several times a second while it waits. */
static bool should_stop(void *user) {
    show_first_wait(user);
    return signals_received();
}

/* So that a command that is shown can be pasted. */
static void quote_for_shell(char *out, size_t size, const char *path) {
    bool plain = !strpbrk(path, " \t\n!\"#$&'()*;<>?[\\]^`{|}~");
    size_t length = (size_t)snprintf(out, size, "%s", plain ? "" : "'");
    for (; *path && length + sizeof "'\\'''" < size; path++)
        length +=
            (size_t)snprintf(out + length, size - length, *path == '\'' ? "'\\'%c" : "%c", *path);
    snprintf(out + length, size - length, "%s", plain ? "" : "'");
}

static void say_what_is_next(const weft_train_result *result, const display *view) {
    char folder[2048], elapsed[48], launcher[48] = "";
    quote_for_shell(folder, sizeof folder, result->folder);
    format_duration(elapsed, sizeof elapsed, console_seconds() - view->start_time);
    if (weft_world_size(job_world()) > 1)
        snprintf(launcher, sizeof launcher, "mpirun -n %d ", weft_world_size(job_world()));
    /* How a job starts its ranks is its script's business. */
    if (!result->finished && getenv("SLURM_JOB_ID"))
        console_line("stopped after step %" PRId64 "; the job resumes when it is requeued, or "
                     "submitted again with run.dir=%s",
                     result->step, folder);
    else if (!result->finished)
        console_line("stopped after step %" PRId64 "; resume with: %sweft train %s/config.yaml",
                     result->step, launcher, folder);
    else if (view->steps > 0)
        console_line("done in %s; the model is in %s/model", elapsed, folder);
}

static weft_status run(const weft_settings *settings) {
    display view = {0};
    weft_train_options options = WEFT_INIT(weft_train_options);
    options.on_start = on_start;
    options.on_step = on_step;
    options.should_stop = should_stop;
    options.user = &view;
    options.world = job_world();
    weft_train_result result = WEFT_INIT(weft_train_result);
    CLI_TRY(weft_train(&result, settings, &options));
    say_what_is_next(&result, &view);
    weft_free(result.folder);
    return result.finished ? WEFT_OK : signals_obeyed(job_world());
}

const cli_command cli_train = {
    .name = "train",
    .id = WEFT_COMMAND_TRAIN,
    .summary = "train a model, or resume a run",
    .description =
        "Trains a model on data.path and leaves a Hugging Face folder in run.dir/model. With no "
        "model named, it learns a tokenizer and trains a small one from scratch. The same command "
        "resumes the run in run.dir. SIGINT, SIGTERM and SIGUSR1 save and stop.",
    .examples = "  weft train data.path=corpus.txt\n"
                "  weft train data.path='texts/*.jsonl' model.preset=small eval.fraction=0.01\n"
                "  weft train model.path=base-model data.path=mine.txt run.dir=runs/mine\n"
                "  weft train runs/mine/config.yaml train.steps=5000\n",
    .on_every_rank = true,
    .run = run,
};
