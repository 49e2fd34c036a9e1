"""Holds int8's and bf16's validation loss to fp32's, and exits 1 if one is more than 1% above it.

From scratch, a small model trains on the text with each of several seeds. Then a pretrained model
is fine-tuned on it. Each result is measured on the end of the text, which none trains on: in its
own precision, and in fp32, which is how an export is most often used. Runs repeat bit for bit, so
this needs no idle machine.
"""

import argparse
import json
import math
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from machine import physical_cores, processor
from table import Table

TARGET = 0.01
PRECISIONS = ["int8", "bf16"]
PARTS = ["scratch", "finetune"]
HELD_OUT = 0.05

Settings = Mapping[str, object]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--weft", type=Path, required=True, help="the command")
    add("--data", type=Path, required=True, help="a text file of a megabyte or so")
    add("--parts", nargs="+", choices=PARTS, default=PARTS, help="what to run")
    add("--precisions", nargs="+", choices=PRECISIONS, default=PRECISIONS, help="beside fp32")
    add("--threads", type=int, default=physical_cores(), help="for each run")
    add("--preset", default="micro", help="the model that starts from scratch")
    add("--seeds", type=int, default=3, help="runs from scratch in each precision")
    add("--steps", type=int, default=250, help="from scratch, of 16 rows of 128 tokens")
    add("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="the one to fine-tune")
    add("--finetune-steps", type=int, default=12, help="of 2 rows of 256 tokens")
    add("--finetune-lr", type=float, default=1e-4, help="enough for so few steps to tell")
    add("--finetune-eval-characters", type=int, default=10_000, help="of the text held out")
    arguments = parser.parse_args()
    for name, value in vars(arguments).items():
        if isinstance(value, int | float) and value <= 0:
            parser.error(f"--{name.replace('_', '-')} must be above 0")
    if not arguments.data.is_file():
        parser.error(f"there is no file {arguments.data}")
    return arguments


@dataclass(frozen=True)
class Losses:
    own: float  # measured in the precision that it trained in
    in_fp32: float


@dataclass(frozen=True)
class Experiment:
    arguments: argparse.Namespace
    training: Path
    validation: Path
    row_length: int

    def weft(self, command: str, settings: Settings) -> str:
        common = {
            "run.device": "cpu",
            "run.threads": self.arguments.threads,
            "data.seq_len": self.row_length,
        }
        words = [f"{key}={value}" for key, value in {**common, **settings}.items()]
        line = [self.arguments.weft, command, f"data.cache_dir={self.training.parent}", *words]
        result = subprocess.run(line, capture_output=True, text=True, check=False)
        if result.returncode != 0:
            raise RuntimeError(f"weft {command} {' '.join(words)} failed:\n{result.stderr}")
        return result.stdout

    def evaluate(self, model: object, precision: str) -> float:
        settings = {"model.path": model, "model.precision": precision, "data.path": self.validation}
        loss = json.loads(self.weft("eval", settings))["loss"]
        return float("inf" if loss is None else loss)

    def train(self, settings: Settings, precision: str) -> Losses:
        with tempfile.TemporaryDirectory(dir=self.training.parent) as run:
            own = {"run.dir": run, "model.precision": precision, "data.path": self.training}
            self.weft("train", {**settings, **own, "checkpoint.every": 0})
            by_precision = {
                each: self.evaluate(f"{run}/model", each) for each in {precision, "fp32"}
            }
        losses = Losses(by_precision[precision], by_precision["fp32"])
        print(f"{precision}, {settings}: {losses}", file=sys.stderr)
        return losses

    def compare(self, title: str, runs: list[Settings]) -> Table:
        table = Table([[title, "loss of each run", "mean", "over fp32", "the same, read in fp32"]])
        baseline = 0.0
        for precision in ["fp32", *self.arguments.precisions]:
            losses = [self.train(settings, precision) for settings in runs]
            own = statistics.mean(each.own for each in losses)
            in_fp32 = statistics.mean(each.in_fp32 for each in losses)
            baseline = baseline or own
            if not math.isfinite(baseline):
                raise RuntimeError(f"{title}: the loss in fp32 is not finite; lower the rate")
            verdicts = [
                table.judge(f"{excess:+.2%}", f"{TARGET:.0%}", excess <= TARGET)
                for excess in (own / baseline - 1, in_fp32 / baseline - 1)
            ]
            figures = [", ".join(f"{each.own:.4f}" for each in losses), f"{own:.4f}"]
            table.rows.append(
                [precision, *figures, *(["", ""] if precision == "fp32" else verdicts)]
            )
        return table


def split_text(data: Path, folder: Path, most_held_out: int | None) -> tuple[Path, Path]:
    text = data.read_text(encoding="utf-8")
    cut = int(len(text) * (1 - HELD_OUT))
    training, validation = folder / "training.txt", folder / "validation.txt"
    training.write_text(text[:cut], encoding="utf-8")
    validation.write_text(text[cut:][:most_held_out], encoding="utf-8")
    return training, validation


def from_scratch(arguments: argparse.Namespace, folder: Path) -> Table:
    experiment = Experiment(arguments, *split_text(arguments.data, folder, None), row_length=128)
    run = {"model.preset": arguments.preset, "train.steps": arguments.steps, "train.batch_size": 16}
    title = f"{arguments.preset} from scratch, {arguments.steps} steps"
    return experiment.compare(title, [run | {"train.seed": n} for n in range(arguments.seeds)])


def fine_tune(arguments: argparse.Namespace, folder: Path) -> Table:
    texts = split_text(arguments.data, folder, arguments.finetune_eval_characters)
    experiment = Experiment(arguments, *texts, row_length=256)
    run = {
        "model.path": arguments.model,
        "train.steps": arguments.finetune_steps,
        "train.batch_size": 2,
        "optimizer.lr": arguments.finetune_lr,
    }
    table = experiment.compare(f"{arguments.model}, {arguments.finetune_steps} steps", [run])
    before = experiment.evaluate(arguments.model, "fp32")
    table.notes.append(f"Before fine-tuning, its loss in fp32 is {before:.4f}.")
    return table


def main() -> int:
    arguments = parse_arguments()
    all_met = True
    for part in arguments.parts:
        with tempfile.TemporaryDirectory(prefix="weft-bench-") as folder:
            table = (from_scratch if part == "scratch" else fine_tune)(arguments, Path(folder))
        table.show()
        all_met &= table.all_met
    print(f"{processor()}; {arguments.data.name}.")
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())
