"""Times a full fine-tune in Weft and in transformers' Trainer, in turns, on the same examples.

The examples are whole batches of Trainer's own length-grouped order over all the data, evenly
spaced through one group, so the peer pads as little as it would in a real epoch. Weft packs the
same examples into rows. Exits 1 if Weft misses its target.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from machine import physical_cores, processor
from trainers import peer_environment
from transformers.trainer_pt_utils import get_length_grouped_indices

TARGET = 1.3
BATCH_SIZE = 8  # Trainer's default
GROUP_BATCHES = 50  # Trainer sorts this many batches by length at a time
ROW_LENGTH = 1024

Example = dict[str, list[int]]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weft", type=Path, required=True, help="the command to time")
    parser.add_argument(
        "--python", type=Path, action="append", required=True, help="one for each PyTorch build"
    )
    parser.add_argument("--data", type=Path, required=True, help="GSM8K's train.jsonl, say")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--batches", type=int, default=3, help="in each turn (default 3)")
    parser.add_argument("--rounds", type=int, default=3, help="turns for each trainer (default 3)")
    parser.add_argument("--threads", type=int, default=physical_cores(), help="default: all cores")
    return parser.parse_args()


def read_examples(arguments: argparse.Namespace) -> list[Example]:
    """The tokens and labels that Weft would train on, so that both sides get the very same."""
    settings = [f"model.path={arguments.model}", f"data.path={arguments.data}"]
    settings += [f"data.seq_len={ROW_LENGTH}", "data.packing=none", "data.shuffle=false"]
    output = subprocess.check_output([arguments.weft, "data", *settings], text=True)
    examples = []
    for row in map(json.loads, output.splitlines()):
        length = row["segment_ids"].count(1)
        labels = [-100, *row["targets"][: length - 1]]
        examples.append({"input_ids": row["input_ids"][:length], "labels": labels})
    return examples


def choose(examples: list[Example], batches: int) -> list[Example]:
    lengths = [len(example["input_ids"]) for example in examples]
    generator = torch.Generator().manual_seed(0)
    order = get_length_grouped_indices(lengths, BATCH_SIZE, generator=generator)
    starts = [(2 * i + 1) * GROUP_BATCHES // (2 * batches) * BATCH_SIZE for i in range(batches)]
    return [examples[index] for start in starts for index in order[start : start + BATCH_SIZE]]


def time_weft(arguments: argparse.Namespace, folder: Path, examples: list[Example]) -> float:
    """Seconds for the second epoch; the first warms up. It ends before it would save or export."""
    run = Path(tempfile.mkdtemp(dir=folder))
    tokens = sum(len(example["input_ids"]) for example in examples)
    targets = sum(label != -100 for example in examples for label in example["labels"])
    # As many steps as the peer takes, or more.
    rows = max(tokens // ROW_LENGTH // arguments.batches, 1)
    settings = [f"model.path={arguments.model}", f"data.path={folder / 'examples.jsonl'}"]
    settings += [f"run.dir={run}", f"run.threads={arguments.threads}", f"train.batch_size={rows}"]
    settings += [f"data.seq_len={ROW_LENGTH}", "train.epochs=100", "checkpoint.every=0"]
    metrics = run / "metrics.jsonl"
    process = subprocess.Popen([arguments.weft, "train", *settings], stderr=subprocess.DEVNULL)
    try:
        while process.poll() is None:
            time.sleep(0.25)
            lines = metrics.read_text().split("\n")[:-1] if metrics.exists() else []
            done, seconds = 0, 0.0
            for step in map(json.loads, lines):
                done += step["tokens"]
                seconds += step["step_seconds"] if done > targets else 0
                if done == 2 * targets:
                    return seconds
        raise RuntimeError(f"weft exited {process.returncode}: {process.args!r}")
    finally:
        process.kill()
        process.wait()


def time_peer(arguments: argparse.Namespace, folder: Path, python: Path) -> tuple[str, float]:
    script = Path(__file__).with_name("trainer_peer.py")
    output = subprocess.check_output(
        [python, script, arguments.model, folder, str(BATCH_SIZE)],
        env=peer_environment(arguments.threads),
    )
    result = json.loads(output.splitlines()[-1])
    return f"Trainer, {result['blas']}", result["seconds"]


def main() -> int:
    arguments = parse_arguments()
    examples = choose(read_examples(arguments), arguments.batches)
    seconds: dict[str, list[float]] = {"Weft": []}
    with tempfile.TemporaryDirectory(prefix="weft-bench-") as name:
        folder = Path(name)
        (folder / "examples.jsonl").write_text("".join(json.dumps(e) + "\n" for e in examples))
        for index in range(arguments.rounds):
            print(f"round {index + 1} of {arguments.rounds}", file=sys.stderr)
            seconds["Weft"].append(time_weft(arguments, folder, examples))
            for python in arguments.python:
                peer, taken = time_peer(arguments, folder, python)
                seconds.setdefault(peer, []).append(taken)

    rates = {key: len(examples) / statistics.median(turns) for key, turns in seconds.items()}
    print("| trainer | examples/s | Weft's ratio |\n| --- | ---: | ---: |")
    for key, rate in rates.items():
        print(f"| {key} | {rate:.2f} | {rates['Weft'] / rate:.2f}x |")
    met = rates.pop("Weft") >= TARGET * max(rates.values())
    print(f"\n{processor()}, {arguments.threads} threads; {len(examples)} examples a turn.")
    print(f"The target of {TARGET}x is {'met' if met else 'missed'}.")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
