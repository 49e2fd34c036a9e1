/* weft report */
#include "command.h"
#include "output.h"

static weft_status report(const weft_settings *settings, size_t count, const char *const *runs) {
    char *page;
    CLI_TRY(weft_report(&page, settings, runs, count));
    weft_status status = output_format("%s\n", page);
    weft_free(page);
    return status;
}

const cli_command cli_report = {
    .name = "report",
    .id = WEFT_COMMAND_REPORT,
    .summary = "draw the curves of runs on one HTML page",
    .description = "Writes one HTML page, which needs no network, with the curves of the runs "
                   "overlaid and the settings that differ, and prints its path. A RUN is a run's "
                   "folder, finished or still going, or a folder of them.",
    .examples = "  weft report runs/mine\n"
                "  weft report runs/adamw runs/muon out=compare.html\n",
    .operands = "RUN...",
    .run_on = report,
};
