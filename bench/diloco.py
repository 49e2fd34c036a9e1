"""What DiLoCo saves in traffic and costs in validation loss, beside data parallelism, on real text.

Every run has the same model, batches and schedule. Data parallelism takes each step in one pass, so
it reduces its gradients once a step. Open MPI's monitoring counts all that goes between the ranks,
from the start of the job to its end. Prints a table, and exits 1 if int8 misses its target.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from mesh import OPEN_MPI, say
from table import Table

TEXT = Path(__file__).resolve().parents[2] / "shared/data/text"
FILES = ("tinyshakespeare.txt", "wikitext2_valid.txt", "c4_demo.jsonl")
LEAST_SAVING = 150
ROWS_PER_RANK = 4


@dataclass
class Outcome:
    loss: float
    bytes_sent: int
    messages: int


def read_counts(prefix: Path) -> tuple[int, int]:
    """A line E has a sender, a receiver, the bytes and the messages, collectives' included."""
    texts = (path.read_text() for path in prefix.parent.glob(f"{prefix.name}.*.prof"))
    pairs = [line.split() for text in texts for line in text.splitlines() if line.startswith("E\t")]
    others = [pair for pair in pairs if pair[1] != pair[2]]
    return sum(int(pair[3]) for pair in others), sum(int(pair[5]) for pair in others)


def train(arguments: argparse.Namespace, ranks: int, seed: int, settings: list[str]) -> Outcome:
    with tempfile.TemporaryDirectory(prefix="weft-bench-") as name:
        folder = Path(name)
        counting = {
            "OMPI_MCA_pml": "ob1,monitoring",
            "OMPI_MCA_pml_monitoring_enable": "1",
            "OMPI_MCA_pml_monitoring_enable_output": "3",
            "OMPI_MCA_pml_monitoring_filename": str(folder / "sent"),
        }
        common = {
            "run.dir": folder / "run",
            "run.threads": 1,
            "model.preset": "micro",
            "data.path": json.dumps([str(path) for path in arguments.data]),
            "eval.fraction": 0.05,
            "eval.every": 0,
            "checkpoint.every": 0,
            "train.seed": seed,
            "train.steps": arguments.steps,
            "train.batch_size": ROWS_PER_RANK * ranks,
            "train.micro_batch_size": ROWS_PER_RANK,
        }
        launcher = [arguments.mpirun, "-n", str(ranks), "--bind-to", "none"]
        pairs = [f"{key}={value}" for key, value in common.items()]
        result = subprocess.run(
            [*launcher, arguments.weft, "train", *pairs, *settings, *arguments.settings],
            env=OPEN_MPI | dict(os.environ) | counting,
            capture_output=True,
            text=True,
            check=False,
        )
        if result.returncode != 0:
            sys.exit(result.stderr)
        last = json.loads((folder / "run/metrics.jsonl").read_text().splitlines()[-1])
        outcome = Outcome(last["eval_loss"], *read_counts(folder / "sent"))
    if ranks > 1 and outcome.bytes_sent == 0:
        sys.exit("nothing was counted: this benchmark needs Open MPI with its monitoring component")
    return outcome


def measure(arguments: argparse.Namespace, name: str, ranks: int, settings: list[str]) -> Outcome:
    runs = [train(arguments, ranks, seed, settings) for seed in range(arguments.seeds)]
    for run in runs:
        say(f"{name}: loss {run.loss:.4f}, {run.bytes_sent} bytes in {run.messages} messages")
    return Outcome(statistics.mean(run.loss for run in runs), runs[0].bytes_sent, runs[0].messages)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weft", type=Path, required=True, help="the command to run")
    parser.add_argument("--mpirun", default="mpirun", help="Open MPI's launcher")
    parser.add_argument("--data", type=Path, nargs="+", default=[TEXT / name for name in FILES])
    parser.add_argument("--islands", type=int, default=2, help="of one rank each (default 2)")
    parser.add_argument("--steps", type=int, default=1000, help="(default 1000)")
    parser.add_argument("--every", type=int, default=50, help="diloco.every (default 50)")
    parser.add_argument("--seeds", type=int, default=1, help="runs to average (default 1)")
    parser.add_argument("settings", nargs="*", help="key=value, for every run")
    arguments = parser.parse_args()
    if arguments.islands < 2 or arguments.seeds < 1:
        parser.error("--islands must be at least 2, and --seeds at least 1")
    for path in arguments.data:
        if not path.exists():
            parser.error(f"{path} is missing; name some text with --data")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    ranks = arguments.islands
    islands = [f"mesh.diloco={ranks}", f"diloco.every={arguments.every}"]
    runs = {
        "data parallelism": (ranks, [f"mesh.data={ranks}"]),
        "DiLoCo, fp32": (ranks, islands),
        "DiLoCo, int8": (ranks, [*islands, "diloco.precision=int8"]),
        "DiLoCo, fp32, 0.7 and 0.9": (ranks, [*islands, "diloco.lr=0.7", "diloco.momentum=0.9"]),
        "one island alone": (1, []),
    }
    outcomes = {name: measure(arguments, name, *run) for name, run in runs.items()}
    base = outcomes["data parallelism"]
    table = Table([["run", "validation loss", "cost", "bytes", "times fewer", "messages"]])
    for name, outcome in outcomes.items():
        saving = base.bytes_sent / max(outcome.bytes_sent, 1)
        fewer = f"{saving:.1f}" if outcome.bytes_sent else ""
        if name == "DiLoCo, int8" and arguments.every == 50:
            fewer = table.judge(fewer, f"target {LEAST_SAVING}", saving >= LEAST_SAVING)
        losses = [f"{outcome.loss:.3f}", f"{outcome.loss - base.loss:+.3f}"]
        table.rows.append(
            [name, *losses, f"{outcome.bytes_sent:,}", fewer, f"{outcome.messages:,}"]
        )
    table.show()
    return 0 if table.all_met else 1


if __name__ == "__main__":
    sys.exit(main())
