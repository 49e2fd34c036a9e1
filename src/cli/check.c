/* weft check */
#include "command.h"
#include "console.h"
#include "job.h"
#include "output.h"
#include "signals.h"

#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

static bool should_stop(void *user) {
    (void)user;
    return signals_received();
}

static weft_status conclude(const weft_check_result *result) {
    console_clear();
    weft_status status = output_bytes(result->table, strlen(result->table));
    if (status == WEFT_OK)
        status = output_flush();
    if (result->skipped > 0)
        return signals_obeyed(job_world());
    if (result->failed == 0)
        return status;
    output_forget_reader();
    return cli_fail(WEFT_ERROR_STATE, "%" PRId64 " of %" PRId64 " cases failed", result->failed,
                    result->failed + result->passed);
}

static weft_status check(const weft_settings *settings, const char *suite,
                         const char *const *overrides) {
    char program[PATH_MAX];
    weft_check_options options = WEFT_INIT(weft_check_options);
    options.program = realpath("/proc/self/exe", program);
    options.overrides = overrides;
    options.should_stop = should_stop;
    weft_check_result result = WEFT_INIT(weft_check_result);
    signals_defer();
    CLI_TRY(weft_check(&result, settings, suite, &options));
    weft_status status = conclude(&result);
    weft_free(result.table);
    return status;
}

static weft_status run_on(const weft_settings *settings, size_t count,
                          const char *const *operands) {
    if (weft_world_size(job_world()) > 1)
        return cli_fail(WEFT_ERROR_SETTINGS,
                        "`weft check` starts each case's ranks itself; run it as one process");
    if (count > 1)
        return cli_fail(WEFT_ERROR_SETTINGS,
                        "`weft check` takes one suite; to choose cases, write check.cases=%s",
                        operands[1]);
    return check(settings, operands[0], operands + count + 1);
}

const cli_command cli_check = {
    .name = "check",
    .id = WEFT_COMMAND_CHECK,
    .summary = "run a regression suite against its baselines",
    .description =
        "Runs the cases of a suite, compares their metrics with stored baselines or "
        "with one another, prints a table that names the first step that differs, and "
        "writes JUnit XML. A setting of train or eval, or one under slurm, wins over the "
        "suite's in every case.",
    .examples = "  weft check suite.yaml check.update=true\n"
                "  weft check suite.yaml\n"
                "  weft check suite.yaml check.cases='mesh-*' model.recompute=1\n",
    .operands = "SUITE.yaml",
    .passes_settings_on = true,
    .run_on = run_on,
};
