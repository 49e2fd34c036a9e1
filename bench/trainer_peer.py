"""The peer of finetune.py: transformers' Trainer, on batches that are already grouped by length.

It takes the first batch once to warm up, then all of them, and prints the seconds that those took.
"""

import json
import sys
import time
from pathlib import Path

import torch
import transformers
from torch_peer import describe


class Clock(transformers.TrainerCallback):  # type: ignore[misc]
    def __init__(self) -> None:
        self.ends: list[float] = []

    def on_step_end(self, *_: object, **__: object) -> None:
        self.ends.append(time.perf_counter())


def pad(examples: list[dict[str, list[int]]]) -> dict[str, torch.Tensor]:
    """On the right, where causal attention needs no mask, which is the quickest for SDPA."""
    return {
        key: torch.nn.utils.rnn.pad_sequence(
            [torch.tensor(example[key]) for example in examples], True, filler
        )
        for key, filler in (("input_ids", 0), ("labels", -100))
    }


def main() -> None:
    name, folder, batch_size = sys.argv[1], Path(sys.argv[2]), int(sys.argv[3])
    examples = [json.loads(line) for line in (folder / "examples.jsonl").read_text().splitlines()]
    model = transformers.AutoModelForCausalLM.from_pretrained(
        name, dtype=torch.float32, attn_implementation="sdpa", use_cache=False
    )
    options = transformers.TrainingArguments(
        output_dir=str(folder / "trainer"),
        per_device_train_batch_size=batch_size,
        train_sampling_strategy="sequential",
        num_train_epochs=1,
        optim="adamw_torch_fused",
        use_cpu=True,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    clock = Clock()
    data = examples[:batch_size] + examples
    transformers.Trainer(model, options, pad, data, callbacks=[clock]).train()
    print(json.dumps({**describe(), "seconds": clock.ends[-1] - clock.ends[0]}))


if __name__ == "__main__":
    main()
