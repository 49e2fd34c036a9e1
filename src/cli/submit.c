/* weft submit */
#include "command.h"
#include "output.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static weft_status run(const weft_settings *settings) {
    /* The job runs this very build, whatever its PATH may hold. */
    char *program = realpath("/proc/self/exe", NULL);
    weft_submit_options options = WEFT_INIT(weft_submit_options);
    options.program = program;
    weft_submit_result result = WEFT_INIT(weft_submit_result);
    weft_status status = weft_submit(&result, settings, &options);
    free(program);
    CLI_TRY(status);
    status = result.job_id ? output_format("%" PRId64 "\n", result.job_id)
                           : output_bytes(result.script, strlen(result.script));
    weft_free(result.script);
    weft_free(result.folder);
    return status;
}

const cli_command cli_submit = {
    .name = "submit",
    .id = WEFT_COMMAND_SUBMIT | WEFT_COMMAND_TRAIN,
    .summary = "train as a Slurm job",
    .description =
        "Checks the settings, submits `weft train` to Slurm with the resources in slurm.*, and "
        "prints the job's id. Before its time limit or a pre-emption the job saves, queues again "
        "and resumes. Its script and log are in run.dir/slurm.",
    .examples = "  weft submit data.path=corpus.txt slurm.cpus_per_task=16 slurm.time=4h\n"
                "  weft submit job.yaml slurm.nodes=4 slurm.tasks=32 slurm.memory_per_task=24G\n"
                "  weft submit job.yaml submit.print=true\n"
                "  weft submit job.yaml submit.wait=true\n",
    .run = run,
};
