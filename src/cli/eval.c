/* weft eval */
#include "command.h"
#include "console.h"
#include "job.h"
#include "output.h"

#include <math.h>

/* JSON has no way to write a value that is not finite. */
static weft_status print_field(const weft_metrics *metrics, const char *before, const char *name) {
    double value;
    CLI_TRY(weft_metrics_value(&value, metrics, name));
    if (isfinite(value))
        return output_format("%s\"%s\": %.15g", before, name, value);
    console_line("warning: the %s is not finite (%g)", name, value);
    return output_format("%s\"%s\": null", before, name);
}

static weft_status print_result(const weft_metrics *metrics) {
    console_clear();
    CLI_TRY(print_field(metrics, "{", "loss"));
    CLI_TRY(print_field(metrics, ", ", "tokens"));
    CLI_TRY(print_field(metrics, ", ", "perplexity"));
    return output_format("}\n");
}

static weft_status run(const weft_settings *settings) {
    weft_evaluate_options options = WEFT_INIT(weft_evaluate_options);
    options.world = job_world();
    weft_metrics *metrics;
    CLI_TRY(weft_evaluate(&metrics, settings, &options));
    weft_status status = print_result(metrics);
    weft_metrics_free(metrics);
    return status;
}

const cli_command cli_eval = {
    .name = "eval",
    .id = WEFT_COMMAND_EVAL,
    .summary = "measure a model's loss on some data",
    .description = "Makes one pass over data.path and prints a JSON object: loss (the mean over "
                   "the targets, in nats), tokens (the number of targets) and perplexity.",
    .examples = "  weft eval model.path=runs/mine data.path=test.txt\n"
                "  weft eval runs/mine/config.yaml data.path=test.jsonl data.packing=none\n",
    .on_every_rank = true,
    .run = run,
};
