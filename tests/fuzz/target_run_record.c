/* A stopped run's run.json, from which it is checked for a resume, and its checkpoint exported. */
#include "stopped_run.h"

#include <limits.h>
#include <unistd.h>

static weft_settings *training, *exporting;

static void open_run(void) {
    training = stopped_run_make();
    assert_ok(weft_settings_new(&exporting));
    assert_ok(weft_settings_set(exporting, "run.dir", "work/run"));
    assert_ok(weft_settings_set(exporting, "run.threads", "1"));
    assert_ok(weft_settings_set(exporting, "out", "exported"));
}

static void close_run(void) {
    weft_settings_free(training);
    weft_settings_free(exporting);
}

/* A record has absolute paths, so "@" stands for the working folder. */
static void write_record(wf_bytes input) {
    char here[PATH_MAX];
    assert_non_null(getcwd(here, sizeof here));
    wf_buffer text = {0};
    for (const char *at = input.data; at < input.data + input.length; at++)
        assert_ok(*at == '@' ? wf_buffer_format(&text, "%s", here)
                             : wf_buffer_append(&text, at, 1));
    fuzz_write("work/run/run.json", (wf_bytes){text.data, text.length});
    wf_buffer_release(&text);
}

static weft_status run(wf_bytes input) {
    write_record(input);
    weft_status resumed = weft_train_check(training, NULL, 1);
    fuzz_check_refusal(resumed);
    WF_TRY(weft_export(exporting));
    return resumed;
}

const fuzz_target fuzz_run_record = {"run_record", run, open_run, close_run};
