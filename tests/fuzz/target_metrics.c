/* What a resumed run finds: its metrics.jsonl, and then the pieces of a TensorBoard file. No search
 * finds a checksum, so each piece is framed as a record, unless it begins with "!". */
#include "fuzz.h"

#include "engine/metrics_log.h"
#include "io/metrics_file.h"
#include "io/path.h"
#include "io/tfrecord.h"

#include <string.h>

#define METRICS "run/" WF_METRICS_FILE
#define EVENTS "run/tensorboard/events.out.tfevents.0000000001.weft"

enum {
    RESTORED_STEP = 3
};

static void write_events(wf_bytes pieces) {
    wf_buffer file = {0};
    while (pieces.data) {
        wf_bytes piece = fuzz_take_part(&pieces);
        if (piece.length > 0 && piece.data[0] == '!')
            assert_ok(wf_buffer_append(&file, piece.data + 1, piece.length - 1));
        else
            assert_ok(wf_tfrecord_append(&file, piece.data, piece.length));
    }
    fuzz_write(EVENTS, (wf_bytes){file.data, file.length});
    wf_buffer_release(&file);
}

typedef struct tally {
    int64_t kept, later, last_step;
} tally;

static weft_status count_line(int64_t step, const wf_logged_value *values, size_t count,
                              void *user) {
    (void)values, (void)count;
    tally *lines = user;
    *(step <= RESTORED_STEP ? &lines->kept : &lines->later) += 1;
    lines->last_step = step;
    return WEFT_OK;
}

/* Whatever was there, the log takes the next step. */
static void resume(wf_metrics_log *log) {
    weft_metrics *metrics;
    bool is_held;
    assert_ok(weft_metrics_new(&metrics));
    assert_ok(weft_metrics_add_scalar(metrics, "step", RESTORED_STEP + 1, WEFT_REDUCE_MAX));
    assert_ok(weft_metrics_add_sum(metrics, "loss", 5, 2));
    assert_ok(wf_metrics_log_holds(&is_held, log, metrics));
    assert_ok(wf_metrics_log_trim(log, RESTORED_STEP));
    assert_in_range(wf_metrics_log_last_step(log), 0, RESTORED_STEP);
    assert_ok(wf_metrics_log_write(log, metrics));
    weft_metrics_free(metrics);
}

static weft_status run(wf_bytes input) {
    assert_ok(wf_path_remove("run/tensorboard"));
    assert_ok(wf_folder_make("run/tensorboard"));
    fuzz_write(METRICS, fuzz_take_part(&input));
    write_events(input);
    tally before = {0}, after = {0};
    bool was_whole = wf_metrics_file_read(METRICS, count_line, &before) == WEFT_OK;
    wf_metrics_log *log;
    WF_TRY(wf_metrics_log_open(&log, "run"));
    resume(log);
    wf_metrics_log_close(log);
    weft_status status = wf_metrics_file_read(METRICS, count_line, &after);
    /* What a report could show of the steps up to the checkpoint, it still can. */
    if (was_whole) {
        assert_ok(status);
        assert_int_equal(after.kept, before.kept);
        assert_true(after.later == 1 && after.last_step == RESTORED_STEP + 1);
    }
    return status;
}

const fuzz_target fuzz_metrics = {"metrics", run};
