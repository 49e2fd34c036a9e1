"""Compares the optimizers on real text: validation loss against steps and against seconds.

Each optimizer's learning rate is swept by factors of two until the best has a worse one on either
side. The winners are then timed in turns, without validation. Runs repeat bit for bit, so the sweep
needs no idle machine and can be reused. Exits 1 if the best optimizer misses its target.
"""

import argparse
import json
import math
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
from machine import physical_cores, processor

ROOT = Path(__file__).resolve().parent.parent
TEXTS = ("tinyshakespeare.txt", "wikitext2_valid.txt", "c4_demo.jsonl")
FIRST_RATES = {"adamw": 4e-3, "muon": 16e-3, "shampoo": 4e-3, "soap": 4e-3}
MOST_RATES = 8
VALIDATIONS = 20
STEPS_TARGET, TIME_TARGET = 0.6, 0.8  # as shares of AdamW's

Step = dict[str, Any]  # a line of metrics.jsonl
Sweep = dict[str, list[float]]  # by rate: the validation losses


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    texts = [ROOT.parent / "shared" / "data" / "text" / name for name in TEXTS]
    parser.add_argument("--weft", type=Path, required=True, help="the command to time")
    parser.add_argument("--data", type=Path, nargs="+", default=texts)
    parser.add_argument("--preset", default="micro")
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--steps", type=int, default=200, help=f"a multiple of {VALIDATIONS}")
    parser.add_argument("--optimizers", nargs="+", choices=list(FIRST_RATES)[1:])
    parser.add_argument("--threads", type=int, default=physical_cores(), help="default: all cores")
    parser.add_argument("--rounds", type=int, default=3, help="timed turns; 0 only sweeps")
    parser.add_argument("--reuse", action="store_true", help="keep the runs that --results has")
    parser.add_argument("--results", type=Path, default=ROOT / "docs" / "optimizers.json")
    parser.add_argument("--plot", type=Path, default=ROOT / "docs" / "optimizers.svg")
    arguments = parser.parse_args()
    if arguments.steps <= 0 or arguments.steps % VALIDATIONS:
        parser.error(f"--steps must be a multiple of {VALIDATIONS}")
    for path in arguments.data:
        if not path.exists():
            parser.error(f"there is no {path}; name some text with --data")
    return arguments


def train(arguments: argparse.Namespace, name: str, rate: str, eval_every: int) -> list[Step]:
    with tempfile.TemporaryDirectory(prefix="weft-bench-") as folder:
        settings = {
            "run.dir": folder,
            "run.threads": arguments.threads,
            "model.preset": arguments.preset,
            "data.path": json.dumps([str(path) for path in arguments.data]),
            "eval.fraction": 0.015,
            "eval.every": eval_every,
            "train.steps": arguments.steps,
            "train.batch_size": arguments.batch_size,
            "checkpoint.every": 0,
            "optimizer.name": name,
            "optimizer.lr": rate,
        }
        command = [arguments.weft, "train", *(f"{key}={value}" for key, value in settings.items())]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        if result.returncode != 0:
            raise RuntimeError(f"{name} at {rate} exited {result.returncode}:\n{result.stderr}")
        return [json.loads(line) for line in Path(folder, "metrics.jsonl").read_text().splitlines()]


def best_rate(sweep: Sweep) -> str:
    return min(sweep, key=lambda rate: sweep[rate][-1])


def next_rate(name: str, sweep: Sweep) -> str | None:
    """A neighbour of the best that has not been tried."""
    if not sweep:
        return f"{FIRST_RATES[name]:g}"
    neighbours = (f"{float(best_rate(sweep)) * factor:g}" for factor in (0.5, 2))
    return next((rate for rate in neighbours if rate not in sweep), None)


def complete_sweep(arguments: argparse.Namespace, results: dict[str, Any], name: str) -> None:
    sweep: Sweep = results["sweeps"].setdefault(name, {})
    while rate := next_rate(name, sweep):
        if len(sweep) == MOST_RATES:
            raise RuntimeError(f"{name}'s best rate is still at the edge after {MOST_RATES} runs")
        steps = train(arguments, name, rate, arguments.steps // VALIDATIONS)
        losses = (step["eval_loss"] for step in steps if "eval_loss" in step)
        sweep[rate] = [math.inf if loss is None else round(loss, 4) for loss in losses]
        print(f"{name} at {rate}: {sweep[rate][-1]}", file=sys.stderr)
        store(arguments, results)


def store(arguments: argparse.Namespace, results: dict[str, Any]) -> None:
    lines = (f" {json.dumps(key)}: {json.dumps(value)}" for key, value in results.items())
    arguments.results.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def time_winners(arguments: argparse.Namespace, sweeps: dict[str, Sweep]) -> dict[str, list[float]]:
    """Seconds of training up to each validation, as medians over the rounds."""
    every = arguments.steps // VALIDATIONS
    turns: dict[str, list[list[float]]] = {name: [] for name in sweeps}
    for index in range(arguments.rounds):
        print(f"round {index + 1} of {arguments.rounds}", file=sys.stderr)
        for name, sweep in sweeps.items():
            steps = train(arguments, name, best_rate(sweep), 0)
            if round(steps[-1]["eval_loss"], 4) != sweep[best_rate(sweep)][-1]:
                raise RuntimeError("the sweep is of another build or machine; run without --reuse")
            elapsed = list(accumulate(step["step_seconds"] for step in steps))
            turns[name].append(elapsed[every - 1 :: every])
    return {
        name: [round(statistics.median(point), 3) for point in zip(*rounds, strict=True)]
        for name, rounds in turns.items()
    }


@dataclass
class Curve:
    name: str
    rate: str
    steps: range
    seconds: list[float]
    losses: list[float]

    def shares_to_reach(self, other: "Curve") -> tuple[float, float] | None:
        """Of the other's steps and time, at the first validation that is as good as its last."""
        for step, seconds, loss in zip(self.steps, self.seconds, self.losses, strict=True):
            if loss <= other.losses[-1]:
                return step / other.steps[-1], seconds / other.seconds[-1]
        return None


def plot(path: Path, curves: list[Curve]) -> None:
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "weft", "font.size": 9})
    figure, panels = plt.subplots(1, 2, figsize=(8, 3.2), sharey=True, layout="constrained")
    for panel, unit in zip(panels, ("steps", "seconds"), strict=True):
        for curve in curves:
            panel.plot(getattr(curve, unit), curve.losses, label=f"{curve.name}, lr {curve.rate}")
        panel.axhline(curves[0].losses[-1], color="gray", linestyle=":", linewidth=1)
        panel.set_xlabel(unit)
    panels[0].set_ylabel("validation loss")
    panels[1].legend(frameon=False)
    figure.savefig(path, metadata={"Date": None})


def report(curves: list[Curve]) -> bool:
    adamw = curves[0]
    print("| optimizer | best rate | final loss | seconds | steps to AdamW's loss | time to it |")
    print("| --- | ---: | ---: | ---: | ---: | ---: |")
    met = False
    for curve in curves:
        shares = (1.0, 1.0) if curve is adamw else curve.shares_to_reach(adamw)
        reached = f"{shares[0]:.0%} | {shares[1]:.0%}" if shares else "never | never"
        figures = f"{curve.losses[-1]:.3f} | {curve.seconds[-1]:.1f} | {reached}"
        print(f"| `{curve.name}` | {curve.rate} | {figures} |")
        met |= shares is not None and shares[0] <= STEPS_TARGET and shares[1] <= TIME_TARGET
    return met


def main() -> int:
    arguments = parse_arguments()
    workload = {key: getattr(arguments, key) for key in ("preset", "batch_size", "steps")}
    workload["data"] = [path.name for path in arguments.data]
    results: dict[str, Any] = {"workload": workload, "sweeps": {}}
    if arguments.reuse:
        stored = json.loads(arguments.results.read_text())
        if stored["workload"] != workload:
            sys.exit(f"{arguments.results} is of another workload: {stored['workload']}")
        results["sweeps"] = stored["sweeps"]
    names = ["adamw", *(arguments.optimizers or list(FIRST_RATES)[1:])]
    for name in names:
        complete_sweep(arguments, results, name)
    if arguments.rounds == 0:
        return 0

    sweeps = {name: results["sweeps"][name] for name in names}
    results["seconds"] = time_winners(arguments, sweeps)
    results["machine"] = f"{processor()}, {arguments.threads} threads"
    store(arguments, results)
    every = arguments.steps // VALIDATIONS
    steps = range(every, arguments.steps + 1, every)
    curves = [
        Curve(name, best_rate(sweep), steps, results["seconds"][name], sweep[best_rate(sweep)])
        for name, sweep in sweeps.items()
    ]
    plot(arguments.plot, curves)
    met = report(curves)
    print(f"\n{results['machine']}; the plot is {arguments.plot}.")
    target = f"{STEPS_TARGET:.0%} of the steps and {TIME_TARGET:.0%} of the time"
    print(f"The target of {target} is {'met' if met else 'missed'}.")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
