/* A run's metrics.jsonl and optionally its run.json, on their way to a report. */
#include "fuzz.h"

#include "io/path.h"

#include <weft/report.h>

static weft_status run(wf_bytes input) {
    assert_ok(wf_folder_make("run"));
    fuzz_write("run/metrics.jsonl", fuzz_take_part(&input));
    fuzz_write("run/run.json", input);
    return weft_report(NULL, NULL, (const char *[]){"run"}, 1);
}

const fuzz_target fuzz_report = {"report", run};
