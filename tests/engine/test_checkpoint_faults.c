/* Saving while the process is killed, the disk fills or memory is short, with one checkpoint kept.
 */
#include "support/test.h"

#include "base/random.h"
#include "base/system.h"
#include "io/path.h"
#include "saved_model.h"
#include "support/faults.h"

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static wf_checkpoint_writer *open_writer(void) {
    wf_checkpoint_writer *writer;
    assert_ok(wf_checkpoint_writer_open(&writer, 1));
    return writer;
}

/* Saves each step twice, so that kills also land in a replacement, and sends a byte once it is
 * safe. */
static _Noreturn void save_until_killed(const saved_model *model, int64_t step, int report) {
    wf_checkpoint_writer *writer = open_writer();
    while (saved_model_save(model, writer, ++step, false) == WEFT_OK &&
           wf_checkpoint_wait(writer) == WEFT_OK && write(report, "+", 1) == 1 &&
           saved_model_save(model, writer, step, true) == WEFT_OK) {
    }
    _exit(1);
}

/* Returns the last step that the child knew to be saved. */
static int64_t kill_a_saver(const saved_model *model, int64_t step, double seconds) {
    int report[2], status;
    assert_int_equal(pipe(report), 0);
    pid_t child = fork();
    assert_true(child >= 0);
    if (child == 0)
        save_until_killed(model, step, report[1]);
    close(report[1]);
    nanosleep(
        &(struct timespec){(time_t)seconds, (long)((seconds - (double)(time_t)seconds) * 1e9)},
        NULL);
    assert_int_equal(kill(child, SIGKILL), 0);
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
    for (char byte; read(report[0], &byte, 1) == 1;)
        step++;
    close(report[0]);
    return step;
}

static void a_kill_at_any_moment_loses_nothing(void **state) {
    (void)state;
    saved_model model;
    saved_model_open(&model, 2000);
    wf_checkpoint_writer *writer = open_writer();
    test_capture_log();
    /* The moments are spread over several saves, however fast this disk is. */
    double start = wf_system_seconds();
    for (int i = 0; i < 5; i++)
        assert_ok(saved_model_save(&model, writer, 1, true));
    double span = wf_system_seconds() - start;
    int64_t step = 1;
    for (uint64_t round = 0; round < 100 || step < 10; round++) {
        int64_t safe = kill_a_saver(&model, step,
                                    span * wf_random_uniform(7, round) * (1 + (double)round / 100));
        step = saved_model_resume(&model);
        assert_in_range(step, safe, safe + 1);
    }
    assert_false(test_logged("damaged"));
    assert_ok(saved_model_save(&model, writer, 1000000, true));
    assert_saved("1000000");
    wf_checkpoint_writer_close(writer);
    saved_model_close(&model);
}

static void a_full_disk_leaves_the_previous_one(void **state) {
    (void)state;
    saved_model model;
    saved_model_open(&model, 20);
    wf_checkpoint_writer *writer = open_writer();
    assert_ok(saved_model_save(&model, writer, 1, true));
    /* The manifest is the largest file, so the limits fall in headers, in data and in it. */
    int64_t largest = test_file_size(SAVED_FOLDER "/step-00000001/manifest.json");
    for (int64_t limit = 0, round = 0; limit < largest; limit += 37, round++) {
        test_fill_disk(limit);
        weft_status status = saved_model_save(&model, writer, 1 + round % 2, round % 4 < 2);
        if (status == WEFT_OK)
            status = wf_checkpoint_wait(writer);
        test_free_disk();
        assert_fails(status, WEFT_ERROR_IO, "make room");
        assert_ok(wf_checkpoint_wait(writer));
        assert_saved("1");
        assert_int_equal(saved_model_resume(&model), 1);
    }
    assert_ok(saved_model_save(&model, writer, 2, false));
    wf_checkpoint_writer_close(writer);
    assert_saved("2");
    saved_model_close(&model);
}

static void *poll_until_failure(void *writer) {
    while (wf_checkpoint_poll(writer) == WEFT_OK)
        nanosleep(&(struct timespec){.tv_nsec = 100000}, NULL);
    return NULL;
}

static void a_failure_in_the_background_is_heard_once(void **state) {
    (void)state;
    saved_model model;
    saved_model_open(&model, 2);
    wf_checkpoint_writer *writer = open_writer();
    test_write(SAVED_FOLDER, "a file in the way");
    assert_ok(saved_model_save(&model, writer, 1, false));
    assert_fails(saved_model_save(&model, writer, 2, false), WEFT_ERROR_IO, "step-00000001");
    assert_ok(wf_checkpoint_wait(writer));

    pthread_t poller;
    assert_int_equal(pthread_create(&poller, NULL, poll_until_failure, writer), 0);
    assert_ok(saved_model_save(&model, writer, 3, false));
    assert_int_equal(pthread_join(poller, NULL), 0);
    assert_ok(wf_checkpoint_wait(writer));
    wf_checkpoint_writer_close(writer);
    saved_model_close(&model);
}

static void two_writers_can_share_a_folder(void **state) {
    (void)state;
    saved_model model;
    saved_model_open(&model, 2000);
    wf_checkpoint_writer *writers[] = {open_writer(), open_writer()};
    for (int64_t i = 0; i < 20; i++)
        assert_ok(saved_model_save(&model, writers[i % 2], 1 + i / 2, false));
    for (size_t i = 0; i < 2; i++) {
        assert_ok(wf_checkpoint_wait(writers[i]));
        wf_checkpoint_writer_close(writers[i]);
    }
    assert_saved("10");
    assert_int_equal(saved_model_resume(&model), 10);
    saved_model_close(&model);
}

static void note_signal_mask(weft_log_level level, const char *message, void *mask) {
    (void)level;
    (void)message;
    pthread_sigmask(SIG_SETMASK, NULL, mask);
}

static void the_writing_thread_takes_no_signals(void **state) {
    (void)state;
    saved_model model;
    saved_model_open(&model, 2);
    wf_checkpoint_writer *writer = open_writer();
    sigset_t writers, callers;
    sigemptyset(&writers);
    /* An empty folder in the way is damage, which the thread reports. */
    assert_ok(wf_folder_make(SAVED_FOLDER "/step-00000001"));
    weft_log_set(note_signal_mask, &writers);
    assert_ok(saved_model_save(&model, writer, 1, false));
    wf_checkpoint_writer_close(writer);
    weft_log_set(NULL, NULL);
    pthread_sigmask(SIG_SETMASK, NULL, &callers);
    assert_true(sigismember(&writers, SIGINT) && sigismember(&writers, SIGXFSZ));
    assert_false(sigismember(&callers, SIGINT));
    saved_model_close(&model);
}

static void a_copy_that_would_not_fit_is_not_made(void **state) {
    (void)state;
    saved_model model;
    saved_model_open(&model, 100000);
    wf_checkpoint_writer *writer = open_writer();
    test_capture_log();
    /* 64 MiB more address space is enough to write in, and less than a copy must leave spare. */
    rlim_t mapped =
        strtoull(test_read("/proc/self/statm"), NULL, 10) * (rlim_t)sysconf(_SC_PAGESIZE);
    struct rlimit usual;
    assert_int_equal(getrlimit(RLIMIT_AS, &usual), 0);
    struct rlimit limit = {mapped + (64 << 20), usual.rlim_max};
    assert_int_equal(setrlimit(RLIMIT_AS, &limit), 0);
    weft_status status = saved_model_save(&model, writer, 1, false);
    assert_int_equal(setrlimit(RLIMIT_AS, &usual), 0);
    assert_ok(status);
    assert_true(test_logged("would not fit in memory"));
    assert_int_equal(saved_model_resume(&model), 1);
    wf_checkpoint_writer_close(writer);
    saved_model_close(&model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        test_in_scratch(a_kill_at_any_moment_loses_nothing),
        test_in_scratch(a_full_disk_leaves_the_previous_one),
        test_in_scratch(a_failure_in_the_background_is_heard_once),
        test_in_scratch(two_writers_can_share_a_folder),
        test_in_scratch(the_writing_thread_takes_no_signals),
        test_in_scratch(a_copy_that_would_not_fit_is_not_made),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
