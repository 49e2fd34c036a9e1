"""Small runs of train.objective=grpo, on the task of examples/grpo.yaml."""

import sys
from pathlib import Path

from runs import json_lines, metrics, weights_file

ROOT = Path(__file__).parents[2]
TASK = ROOT / "examples/grpo"
PROMPTS = (
    f"model.config={TASK}/config.json",
    f"tokenizer.path={TASK}",
    f"data.path={TASK}/held-out.csv",
    "data.seq_len=32",
    "train.objective=grpo",
    "train.batch_size=4",
    "grpo.max_tokens=5",
    "run.threads=1",
)
TRAIN = (
    "train",
    *PROMPTS,
    "grpo.group_size=4",
    "optimizer.lr=0.003",
    "optimizer.schedule=constant",
    "optimizer.warmup_steps=0",
)
# About a third of a random model's completions earn this, so most groups have a signal.
SEVENS = "reward.pattern=7"
CLOCKS = {"step_seconds", "tokens_per_second", "flops_per_second", "peak_memory_bytes"}


def grader(body, before=""):
    """A reward.command that runs `body` on each `rollout`, and keeps them in seen.jsonl."""
    Path("grade.py").write_text(
        f"import json, os, sys, time\n{before}\n"
        "lines = sys.stdin.readlines()\n"
        "open('seen.jsonl', 'a').writelines(lines)\n"
        "for index, rollout in enumerate(map(json.loads, lines)):\n"
        f"    {body}\n"
    )
    return f"reward.command=[{sys.executable}, -S, grade.py]"


def seen():
    return json_lines(Path("seen.jsonl").read_text())


def outcome(folder, without=()):
    """All of a run that does not depend on the clock."""
    skipped = CLOCKS | set(without)
    lines = [{k: v for k, v in line.items() if k not in skipped} for line in metrics(folder)]
    return lines, weights_file(folder).read_bytes()


def assert_learned_the_example(folder):
    lines = metrics(folder)
    assert lines[0]["reward"] < 0.3
    assert lines[0]["initial_eval_reward"] < 0.3
    assert sum(line["reward"] for line in lines[-10:]) / 10 > 0.8
    assert lines[-1]["eval_reward"] > 0.8
    assert max(line["logprob_gap"] for line in lines if "logprob_gap" in line) <= 1e-5
