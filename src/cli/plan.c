/* weft plan */
#include "command.h"
#include "output.h"

#include <string.h>

static weft_status run(const weft_settings *settings) {
    char *report;
    CLI_TRY(weft_plan(&report, settings));
    weft_status status = output_bytes(report, strlen(report));
    weft_free(report);
    return status;
}

const cli_command cli_plan = {
    .name = "plan",
    .id = WEFT_COMMAND_PLAN,
    .summary = "show what training would need on a mesh, without running it",
    .description = "Prints the memory that a rank would need, how each parameter is cut, what a "
                   "rank sends in a step, and what to change if it does not fit. The ranks are the "
                   "product of the mesh's sizes. It needs no launcher, data or weights.",
    .examples = "  weft plan model.preset=smol mesh.fsdp=4\n"
                "  weft plan model.config=llama-8b/config.json data.seq_len=8192 \\\n"
                "      train.batch_size=128 mesh.fsdp=128 mesh.tensor=8 plan.memory_gib=80\n",
    .run = run,
};
