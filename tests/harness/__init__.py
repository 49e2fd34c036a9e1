"""One training run by three routes: `weft train`, a C program and Python.

Each route leaves `metrics.jsonl` and `model/` in its folder. The model is the default one.
"""

import hashlib
import json
import os
import subprocess
from pathlib import Path

import numpy as np

import weft

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ["WEFT_BUILD"])

SCENARIOS = ["plain", "extra", "micro_batches", "ragged"]
OPTIMIZER = {"beta1": 0.9, "beta2": 0.95, "eps": 1e-8, "weight_decay": 0.1, "grad_clip": 1.0}
STEPS, WARMUP, RATE = 4, 2, 1e-3


def run(*command, **options):
    """Runs a program that must succeed, and returns what it printed."""
    command = list(map(str, command))
    result = subprocess.run(command, capture_output=True, text=True, timeout=1200, **options)
    said = result.stdout[-4000:] + result.stderr
    assert result.returncode == 0, f"{command} exited {result.returncode}:\n{said}"
    return result.stdout


def compile_c(source, program):
    """Builds a program as a user would, with the public headers and the shared library alone."""
    library = BUILD / "lib"
    flags = ["-std=c11", "-Wall", "-Wextra", "-Wno-missing-field-initializers", "-Werror"]
    linking = [f"-L{library}", f"-Wl,-rpath,{library}", "-lweft", "-lm"]
    run("cc", *flags, f"-I{ROOT / 'include'}", source, "-o", program, *linking)
    return Path(program).resolve()


def write_ragged(path, count, seed):
    generator = np.random.default_rng(seed)
    documents = [generator.integers(200, size=generator.integers(2, 17)) for _ in range(count)]
    path.write_text("".join(json.dumps({"input_ids": ids.tolist()}) + "\n" for ids in documents))
    return path


def make_settings(scenario, folder):
    """Nine rows in twos are five micro-batches; ragged rows give each its own number of targets."""
    settings = {
        "data.path": "synthetic",
        "data.seq_len": 16,
        "train.steps": STEPS,
        "train.batch_size": 2,
        "train.micro_batch_size": 2,
        "optimizer.lr": RATE,
        "optimizer.schedule": "cosine",
        "optimizer.warmup_steps": WARMUP,
        "optimizer.final_lr_ratio": 0.1,
        **{f"optimizer.{key}": value for key, value in OPTIMIZER.items()},
    }
    if scenario == "extra":
        settings |= {"eval.path": write_ragged(folder / "held.jsonl", 7, 1), "eval.every": 2}
    if scenario in ("micro_batches", "ragged"):
        settings["train.batch_size"] = 9
    if scenario == "ragged":
        records = write_ragged(folder / "ragged.jsonl", 9 * STEPS, 2)
        settings |= {"data.path": records, "data.packing": "none"}
    return settings


def micro_batches(batch, rows):
    return [batch[first : first + rows] for first in range(0, len(batch), rows)]


def cross_entropy(seen):
    total, targets = seen.logprobs.sum(dtype=np.float64), seen.has_target.sum()
    metrics = {"logprob": weft.Mean(total, targets), "least_logprob": weft.Min(seen.logprobs.min())}
    return weft.LossOutput(-total, targets, np.where(seen.has_target, -1, 0), metrics=metrics)


def through_command(settings, folder):
    pairs = [f"{key}={value}" for key, value in settings.items()]
    run(BUILD / "bin" / "weft", "train", *pairs, f"run.dir={folder}")
    return folder


def through_c(settings, folder, program):
    """Also returns the most computations that were in flight."""
    folder.mkdir()
    words = [word for pair in settings.items() for word in pair]
    mode = "extra" if "eval.path" in settings else "plain"
    return folder, int(run(program, mode, *words, "run.dir", folder, cwd=folder))


def through_python(settings, folder):
    extra, rows = "eval.path" in settings, settings["train.micro_batch_size"]
    with weft.Loader(settings) as loader, weft.Engine(settings, {"run.dir": folder}) as engine:
        if extra:
            engine.set_loss(cross_entropy)
        for step in range(1, STEPS + 1):
            for part in micro_batches(loader.read(step), rows):
                engine.fwd_bwd(part)
                if extra:
                    engine.record({"rows": weft.Sum(len(part))})
            engine.update()
            if extra and step % settings["eval.every"] == 0:
                for batch in weft.Loader(settings, split="eval"):
                    for part in micro_batches(batch, rows):
                        engine.eval_step(part)
                engine.eval_finish()
        engine.export(folder / "model")
    return folder


def read_metrics(folder, *keys):
    steps = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
    return [{key: step[key] for key in keys if key in step} for step in steps] if keys else steps


def outcome(folder):
    """What must be the same, bit for bit, by every route."""
    weights = hashlib.sha256((folder / "model" / "model.safetensors").read_bytes()).hexdigest()
    return read_metrics(folder, "step", "loss", "grad_norm", "lr", "tokens", "eval_loss"), weights
