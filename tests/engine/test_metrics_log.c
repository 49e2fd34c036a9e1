#include "support/test.h"

#include "base/memory.h"
#include "engine/metrics_log.h"
#include "io/path.h"
#include "io/tfrecord.h"
#include "support/faults.h"

#include <math.h>
#include <string.h>
#include <unistd.h>

#define LINES "run/metrics.jsonl"
#define EVENTS "run/tensorboard"

static wf_metrics_log *open_log(void) {
    wf_metrics_log *log;
    assert_ok(wf_metrics_log_open(&log, "run"));
    return log;
}

/* Each letter of `names` is a metric, whose value is 1. */
static weft_status write_step(wf_metrics_log *log, int64_t step, const char *names) {
    weft_metrics *metrics;
    assert_ok(weft_metrics_new(&metrics));
    for (; *names; names++)
        assert_ok(weft_metrics_add_sum(metrics, (char[]){*names, '\0'}, 1, 1));
    assert_ok(weft_metrics_add_scalar(metrics, "step", (double)step, WEFT_REDUCE_LAST));
    weft_status status = wf_metrics_log_write(log, metrics);
    weft_metrics_free(metrics);
    return status;
}

/* For steps below 128 and tags of one letter, every field has a fixed place. */
static void show_event(wf_buffer *shown, const char *event, size_t length) {
    enum {
        STEP = 10,
        KIND = 11,
        SUMMARY = 0x2a,
        FIRST_TAG = 17,
        VALUE_SIZE = 10
    };
    for (size_t at = FIRST_TAG; event[KIND] == SUMMARY && at < length; at += VALUE_SIZE)
        assert_ok(wf_buffer_format(shown, "%d%c ", event[STEP], event[at]));
}

/* Every scalar in the event files, which must be whole records end to end, as "1a 2a 2b ". */
static void assert_events(const char *expected) {
    wf_names names;
    wf_buffer shown = {0};
    assert_ok(wf_buffer_append(&shown, "", 0));
    assert_ok(wf_folder_list(&names, EVENTS));
    for (size_t i = 0; i < names.count; i++) {
        char *path;
        assert_ok(wf_path_join(&path, EVENTS, names.items[i]));
        const char *next = test_read(path), *end = next + test_file_size(path);
        for (uint64_t length; next < end; next += WF_TFRECORD_HEAD + length + WF_TFRECORD_TAIL) {
            memcpy(&length, next, sizeof length);
            show_event(&shown, next + WF_TFRECORD_HEAD, length);
        }
        assert_ptr_equal(next, end);
        wf_free(path);
    }
    assert_string_equal(shown.data, expected);
    wf_buffer_release(&shown);
    wf_names_release(&names);
}

static void a_line_is_valid_json_with_the_step_first(void **state) {
    (void)state;
    wf_metrics_log *log = open_log();
    assert_ok(wf_metrics_log_trim(log, 0));
    assert_ok(wf_metrics_log_sync(log));
    assert_false(wf_path_exists("run"));
    weft_metrics *metrics;
    assert_ok(weft_metrics_new(&metrics));
    assert_ok(weft_metrics_add_sum(metrics, "loss", 1, 3));
    assert_fails(wf_metrics_log_write(log, metrics), WEFT_ERROR_ARGUMENT, "\"step\"");
    assert_ok(weft_metrics_add_scalar(metrics, "step", 7, WEFT_REDUCE_LAST));
    assert_ok(weft_metrics_add_scalar(metrics, "bytes", 5e10, WEFT_REDUCE_MAX));
    assert_ok(weft_metrics_add_scalar(metrics, "a\"b", INFINITY, WEFT_REDUCE_SUM));
    assert_ok(wf_folder_make("elsewhere"));
    assert_int_equal(chdir("elsewhere"), 0);
    assert_ok(wf_metrics_log_write(log, metrics));
    assert_ok(wf_metrics_log_sync(log));
    assert_string_equal(test_read("../" LINES), "{\"step\": 7, \"loss\": 0.3333333333333333, "
                                                "\"bytes\": 50000000000, \"a\\\"b\": null}\n");
    assert_fails(write_step(log, 6, "a"), WEFT_ERROR_STATE, "already reaches step 7");
    weft_metrics_free(metrics);
    wf_metrics_log_close(log);
}

static void writing_the_last_step_again_replaces_it(void **state) {
    (void)state;
    wf_metrics_log *log = open_log();
    assert_ok(write_step(log, 1, "a"));
    assert_ok(write_step(log, 2, "a"));
    assert_ok(write_step(log, 2, "abc"));
    assert_ok(write_step(log, 2, "b"));
    assert_string_equal(test_read(LINES), "{\"step\": 1, \"a\": 1}\n{\"step\": 2, \"b\": 1}\n");
    assert_events("1a 2a 2b 2c ");
    wf_metrics_log_close(log);

    log = open_log();
    assert_ok(write_step(log, 2, "ad"));
    assert_string_equal(test_read(LINES),
                        "{\"step\": 1, \"a\": 1}\n{\"step\": 2, \"a\": 1, \"d\": 1}\n");
    assert_events("1a 2a 2d ");
    wf_metrics_log_close(log);
}

static void a_resume_shows_each_step_once(void **state) {
    (void)state;
    wf_metrics_log *log = open_log();
    for (int64_t step = 1; step <= 5; step++)
        assert_ok(write_step(log, step, "a"));
    wf_metrics_log_close(log);
    log = open_log();
    assert_int_equal(wf_metrics_log_last_step(log), 5);
    assert_ok(wf_metrics_log_trim(log, 3));
    assert_int_equal(wf_metrics_log_last_step(log), 3);
    assert_events("1a 2a 3a ");
    assert_ok(write_step(log, 4, "b"));
    assert_ok(write_step(log, 5, "b"));
    assert_events("1a 2a 3a 4b 5b ");
    assert_ok(wf_metrics_log_trim(log, 1));
    assert_ok(write_step(log, 2, "c"));
    assert_events("1a 2c ");
    assert_string_equal(test_read(LINES), "{\"step\": 1, \"a\": 1}\n{\"step\": 2, \"c\": 1}\n");

    test_write(EVENTS "/events.out.tfevents.1700000000.host", "another program's");
    assert_ok(wf_metrics_log_trim(log, 0));
    assert_string_equal(test_read(LINES), "");
    assert_int_equal(unlink(EVENTS "/events.out.tfevents.1700000000.host"), 0);
    assert_events("");
    wf_metrics_log_close(log);
}

static void every_step_of_a_long_log_can_be_trimmed_to(void **state) {
    (void)state;
    wf_metrics_log *log = open_log();
    static int64_t sizes[301];
    for (int64_t step = 1; step <= 300; step++) {
        assert_ok(write_step(log, step, &"abcdefg"[step % 7]));
        sizes[step] = test_file_size(LINES);
    }
    for (int64_t step = 300; step >= 2; step--) {
        assert_ok(wf_metrics_log_trim(log, step));
        assert_int_equal(test_file_size(LINES), sizes[step]);
    }
    assert_events("1b 1c 1d 1e 1f 1g 2c 2d 2e 2f 2g ");
    wf_metrics_log_close(log);
}

static void tear_events(int64_t bytes) {
    wf_names names;
    char *path;
    assert_ok(wf_folder_list(&names, EVENTS));
    assert_ok(wf_path_join(&path, EVENTS, names.items[names.count - 1]));
    assert_int_equal(truncate(path, test_file_size(path) - bytes), 0);
    wf_free(path);
    wf_names_release(&names);
}

static void a_torn_line_or_record_is_dropped(void **state) {
    (void)state;
    for (int64_t lost = 1; lost <= 20; lost++) {
        wf_metrics_log *log = open_log();
        assert_ok(write_step(log, 1, "a"));
        assert_ok(write_step(log, 2, "a"));
        wf_metrics_log_close(log);
        int64_t size = test_file_size(LINES) - lost;
        assert_int_equal(truncate(LINES, size), 0);
        tear_events(2 * lost - 1);
        log = open_log();
        assert_int_equal(wf_metrics_log_last_step(log), 1);
        assert_int_equal(test_file_size(LINES), size);
        assert_ok(write_step(log, 2, ""));
        assert_ok(write_step(log, 3, "b"));
        assert_string_equal(test_read(LINES),
                            "{\"step\": 1, \"a\": 1}\n{\"step\": 2}\n{\"step\": 3, \"b\": 1}\n");
        assert_events("1a 3b ");
        wf_metrics_log_close(log);
        assert_ok(wf_path_remove("run"));
    }
}

static void a_foreign_file_is_refused_but_a_crashed_one_is_not(void **state) {
    (void)state;
    wf_metrics_log *log;
    test_write(LINES, "{\"epoch\": 1}\n");
    assert_fails(wf_metrics_log_open(&log, "run"), WEFT_ERROR_FORMAT, "move it away");
    assert_null(log);
    test_write(LINES, "{\"ste");
    wf_metrics_log_close(open_log());
    test_write(LINES, "{\"loss\":2,\"step\":4}\n");
    assert_int_equal(truncate(LINES, 10000), 0);
    log = open_log();
    assert_int_equal(wf_metrics_log_last_step(log), 4);
    assert_ok(wf_metrics_log_trim(log, 4));
    assert_int_equal(test_file_size(LINES), 20);
    wf_metrics_log_close(log);
}

static void a_full_disk_leaves_only_whole_lines(void **state) {
    (void)state;
    wf_metrics_log *log = open_log();
    assert_ok(write_step(log, 1, "a"));
    for (int64_t step = 1; step <= 2; step++) {
        test_fill_disk(test_file_size(LINES) + 3);
        weft_status status = write_step(log, step, "ab");
        test_free_disk();
        assert_fails(status, WEFT_ERROR_IO, "metrics.jsonl");
        assert_string_equal(test_read(LINES), "{\"step\": 1, \"a\": 1}\n");
    }
    test_fill_disk(130); /* within the next event */
    weft_status status = write_step(log, 2, "ab");
    test_free_disk();
    assert_fails(status, WEFT_ERROR_IO, "tfevents");
    assert_events("1a ");
    assert_ok(write_step(log, 2, "ab"));
    assert_events("1a 2a 2b ");
    wf_metrics_log_close(log);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        test_in_scratch(a_line_is_valid_json_with_the_step_first),
        test_in_scratch(writing_the_last_step_again_replaces_it),
        test_in_scratch(a_resume_shows_each_step_once),
        test_in_scratch(every_step_of_a_long_log_can_be_trimmed_to),
        test_in_scratch(a_torn_line_or_record_is_dropped),
        test_in_scratch(a_foreign_file_is_refused_but_a_crashed_one_is_not),
        test_in_scratch(a_full_disk_leaves_only_whole_lines),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
