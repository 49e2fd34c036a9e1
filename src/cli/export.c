/* weft export */
#include "command.h"

const cli_command cli_export = {
    .name = "export",
    .id = WEFT_COMMAND_EXPORT,
    .summary = "turn a checkpoint into a Hugging Face folder",
    .description = "Writes the weights of a checkpoint, with its run's tokenizer, to the folder "
                   "`out`. The run may be finished, stopped or still going, and from any mesh. It "
                   "takes one process, and memory for the weights alone. Under LoRA, out/adapter "
                   "has the adapter by itself.",
    .examples = "  weft export run.dir=runs/mine out=mine-now model.export_dtype=bf16\n"
                "  weft export checkpoint.path=runs/mine/checkpoints/step-00000500 out=mine-500\n",
    .run = weft_export,
};
