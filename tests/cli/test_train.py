"""What a run does, says and leaves behind."""

import fcntl
import math
import os
import pty
import re
import struct
import termios
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from runs import (
    ON_IDS,
    ON_TEXT,
    SMALL,
    assert_refused,
    assert_same_run,
    checkpoints,
    column,
    json_lines,
    metrics,
    started,
    weights,
    write_records,
)


def test_text_alone_makes_a_whole_run(weft):
    result = weft("train", "data.path=text.txt", "train.steps=3", "data.seq_len=16")
    (folder,) = Path("runs").iterdir()
    assert result.stdout == ""
    for words in ["parameters", "3 steps", "epochs", "fill rate", "of memory", "cpu", str(folder)]:
        assert words in result.stderr
    for name in ["config.yaml", "tensorboard", "tokenizer/tokenizer.json", "model/tokenizer.json"]:
        assert (folder / name).exists()
    assert [path.name for path in checkpoints(folder)] == ["step-00000003"]
    names = {"step", "loss", "grad_norm", "lr", "tokens", "step_seconds", "tokens_per_second"}
    assert set(metrics(folder)[0]) >= names | {"flops_per_second", "peak_memory_bytes"}


def test_each_run_without_a_folder_gets_its_own(weft):
    for _ in range(3):
        weft("train", *ON_IDS, "train.steps=1")
    assert len(list(Path("runs").glob("*/model"))) == 3


def test_default_lengths(weft):
    steps_per_epoch = math.ceil(len(weft("data", *ON_TEXT).stdout.splitlines()) / 4)
    scratch = weft("train", *ON_TEXT, "run.dir=scratch")
    losses = column("scratch", "loss")
    assert len(losses) == 10 * steps_per_epoch
    assert np.mean(losses[-10:]) < 0.7 * losses[0]
    assert "no validation" in scratch.stderr

    tuned = weft("train", *ON_TEXT[1:], "model.path=scratch", "run.dir=tuned")
    assert len(metrics("tuned")) == steps_per_epoch
    assert column("tuned", "loss")[0] < 0.8 * losses[0]
    assert "no validation" not in tuned.stderr

    weft("train", *SMALL, "data.path=synthetic", "run.dir=dummy")
    assert len(metrics("dummy")) == 100


@pytest.mark.parametrize("packing", ["concat", "best_fit", "none"])
def test_announced_steps_are_run_and_the_schedule_ends_on_the_last(weft, packing):
    args = [*ON_IDS, f"data.packing={packing}"]
    rows = json_lines(weft("data", *args).stdout)
    schedule = ["optimizer.lr=0.01", "optimizer.warmup_steps=2", "optimizer.schedule=cosine"]
    result = weft("train", *args, *schedule, "train.epochs=2", "run.dir=run")
    steps = 2 * math.ceil(len(rows) / 4)
    assert f" {steps} steps of 4 rows (2 epochs)" in result.stderr
    assert column("run", "step") == list(range(1, steps + 1))
    decay = (1 + np.cos(np.pi * np.arange(steps - 1) / (steps - 2))) / 2
    assert column("run", "lr") == pytest.approx([0.005, *(0.001 + 0.009 * decay)], rel=1e-6)

    targets = [sum(target != -100 for target in row["targets"]) for row in rows]
    tokens = column("run", "tokens")
    assert tokens[: steps // 2] == [sum(targets[i : i + 4]) for i in range(0, len(rows), 4)]
    assert sum(tokens) == 2 * sum(targets)


def test_validation_matches_eval_and_leaves_training_alone(weft):
    write_records("held.jsonl", [{"input_ids": list(range(n))} for n in (2, 30, 7, 16, 50)])
    weft("train", *ON_IDS, "train.steps=7", "run.dir=plain")
    args = ["eval.path=held.jsonl", "eval.every=3", "train.micro_batch_size=4"]
    result = weft("train", *ON_IDS, "train.steps=7", *args, "run.dir=run")
    assert [line["step"] for line in metrics("run") if "eval_loss" in line] == [3, 6, 7]
    assert result.stderr.count("eval loss") == 3
    assert np.array_equal(weights("run"), weights("plain"))
    (measured,) = json_lines(weft("eval", "run/config.yaml", "data.path=held.jsonl").stdout)
    assert column("run", "eval_loss")[-1] == pytest.approx(measured["loss"], rel=1e-6)


def test_a_held_out_share_is_validated_about_ten_times(weft):
    weft("train", *ON_TEXT, "train.steps=40", "eval.fraction=0.2", "run.dir=run")
    assert [line["step"] for line in metrics("run") if "eval_loss" in line] == [*range(4, 41, 4)]


def test_checkpoints_follow_their_settings(weft):
    weft("train", *ON_IDS, "train.steps=10", "checkpoint.every=3", "checkpoint.keep=3", "run.dir=a")
    assert [int(path.name[5:]) for path in checkpoints("a")] == [6, 9, 10]


# Under SGD a gradient of the wrong scale shows in the weights; Adam would hide it.
SGD = ("optimizer.name=sgd", "optimizer.lr=0.3", "optimizer.grad_clip=0", "train.steps=8")


def assert_same_but_for_rounding(folder, reference):
    assert column(folder, "tokens") == column(reference, "tokens")
    assert column(folder, "loss") == pytest.approx(column(reference, "loss"), abs=1e-5)
    assert column(folder, "grad_norm") == pytest.approx(column(reference, "grad_norm"), rel=1e-4)
    np.testing.assert_allclose(weights(folder), weights(reference), atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    "change",
    [
        "train.micro_batch_size=1",
        "train.micro_batch_size=3",
        "train.micro_batch_size=9",
        "model.recompute=0.5",
        "model.recompute=1",
        "model.compile=false",
        "model.compile=[fuse]",
        "model.compile=[reuse]",
        "run.threads=3",
    ],
)
def test_how_the_work_is_divided_changes_only_rounding(weft, change):
    weft("train", *ON_IDS, *SGD, "run.dir=a")
    weft("train", *ON_IDS, *SGD, change, "run.dir=b")
    assert_same_but_for_rounding("b", "a")


def test_packed_equals_unpacked(weft):
    for packing in ["none", "best_fit"]:
        args = [f"data.packing={packing}", "train.batch_size=64", f"run.dir={packing}"]
        weft("train", *ON_IDS, *SGD, *args)
    assert_same_but_for_rounding("best_fit", "none")


def test_a_short_last_batch_weighs_like_a_full_one(weft):
    write_records("five.jsonl", [{"input_ids": [1, 2, 3, 4]}] * 5)
    args = ["data.packing=none", "train.batch_size=2", "train.epochs=1", "optimizer.lr=0"]
    weft("train", *SMALL, "data.path=five.jsonl", *args, "run.dir=run")
    assert column("run", "tokens") == [6, 6, 3]
    for name in ["loss", "grad_norm"]:
        assert column("run", name) == pytest.approx([column("run", name)[0]] * 3, rel=1e-5)


def test_the_queue_changes_nothing_and_the_seed_everything(weft):
    for limit in [1, 8]:
        args = [f"train.max_inflight_computations={limit}", "train.micro_batch_size=1"]
        weft("train", *ON_IDS, "train.steps=12", *args, f"run.dir={limit}")
    assert_same_run("8", "1")
    weft("train", *ON_IDS, "train.steps=12", "train.seed=1", "run.dir=other")
    assert set(column("other", "loss")).isdisjoint(column("1", "loss"))


def test_divergence_ends_the_run_and_never_reaches_the_weights(weft):
    args = [*ON_IDS, "optimizer.name=sgd", "optimizer.lr=1e25", "optimizer.grad_clip=0"]
    result = weft("train", *args, "train.steps=1000", "run.dir=long", check=False)
    assert_refused(result, 1, "diverged", "optimizer.lr")
    assert len(metrics("long")) < 100
    assert not Path("long/model").exists()

    result = weft("train", *args, "train.steps=8", "run.dir=short")
    assert "not finite" in result.stderr
    assert column("short", "skipped")[-1]
    assert np.isfinite(weights("short")).all()


def test_a_log_gets_a_few_plain_lines(weft):
    log = weft("train", *ON_IDS, "train.steps=200", "run.dir=run").stderr
    lines = re.findall(r"^step (\d+)/200  loss [\d.]+  \d+ tokens/s  \w+ left$", log, re.MULTILINE)
    assert (lines[0], lines[-1]) == ("1", "200")
    assert 20 <= len(lines) < 50
    assert "\x1b" not in log


@pytest.mark.parametrize("width", [100, 24])
def test_a_terminal_gets_one_live_line_that_fits(weft, width):
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, width, 0, 0))
    args = ["train", *ON_IDS, "train.steps=300", "run.dir=run"]
    shown = b""
    with started(weft, *args, stderr=theirs, env={**os.environ, "TERM": "xterm"}) as process:
        os.close(theirs)
        with suppress(OSError):  # how Linux reports that the other end has closed
            while chunk := os.read(ours, 4096):
                shown += chunk
        os.close(ours)
        assert process.wait() == 0
    live = re.findall(r"\r(step [^\r\n\x1b]*)\x1b\[K", shown.decode())
    assert live
    assert all(len(line) < width for line in live)
    assert all(("tokens/s" in line and line.endswith(" left")) == (width == 100) for line in live)
    assert re.findall(r"(step \d+)/300[^\r\x1b]*\r\n", shown.decode()) == ["step 300"]
