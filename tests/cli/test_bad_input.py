"""Each case gives one message and a failing status, and leaves everything as it was."""

import json
import os
import resource
import shutil
import subprocess
from pathlib import Path

import pytest
from runs import (
    MODEL,
    ON_IDS,
    ON_TEXT,
    VOCABULARY,
    assert_refused,
    assert_same_run,
    checkpoints,
    column,
    metrics,
    snapshot,
    started,
    wait_for_step,
    weights_file,
)


def assert_no_run(weft, args, status, *words):
    before = set(Path().rglob("*"))
    for folder in [[], ["run.dir=new/nested/run"]]:
        assert_refused(weft("train", *args, *folder, check=False), status, *words)
        assert set(Path().rglob("*")) == before


@pytest.mark.parametrize(
    ("key", "name", "content", "words"),
    [
        ("data.path", "a.txt", None, "a.txt"),
        ("data.path", "*.nothing", None, "*.nothing"),
        ("data.path", "a.txt", "", "a.txt"),
        ("data.path", "a.jsonl", '{"text": "a"}\n{"text": "b', "a.jsonl, line 2"),
        ("data.path", "a.jsonl", '{"body": "a"}\n', "a.jsonl, line 1"),
        ("data.path", "a.jsonl", json.dumps({"input_ids": [1, VOCABULARY]}), str(VOCABULARY)),
        ("data.path", "a.jsonl", '{"input_ids": [1]}\n', "target"),
        ("eval.path", "a.txt", None, "a.txt"),
        ("tokenizer.path", "a.json", None, "a.json"),
        ("tokenizer.path", "a.json", '{"model": {', "a.json"),
        ("model.config", "a.json", None, "a.json"),
        ("model.config", "a.json", "", "a.json"),
        ("model.config", "a.json", json.dumps(MODEL)[:-9], "a.json"),
        ("model.config", "a.json", json.dumps({**MODEL, "model_type": "mamba"}), "mamba"),
        ("model.config", "a.json", json.dumps({**MODEL, "hidden_act": "relu"}), "hidden_act"),
    ],
)
def test_a_bad_file(weft, key, name, content, words):
    if content is not None:
        Path(name).write_text(content)
    assert_no_run(weft, [*ON_TEXT, f"{key}={name}"], 1, words)


def test_a_model_folder_that_is_missing_cut_short_or_has_no_tokenizer(weft):
    args = [*ON_IDS[1:], "model.path=base"]
    assert_no_run(weft, args, 1, "base")
    weft("train", *ON_IDS, "train.steps=1", "run.dir=base")
    assert_no_run(weft, [*args, "data.path=text.txt"], 1, "tokenizer.path")
    os.truncate(weights_file("base"), 5000)
    assert_no_run(weft, args, 1, "model.safetensors")


def test_a_run_that_cannot_fit_in_memory(weft):
    huge = {**MODEL, "hidden_size": 65536, "intermediate_size": 1 << 22, "head_dim": 64}
    Path("huge.json").write_text(json.dumps(huge))
    assert_no_run(weft, [*ON_TEXT, "model.config=huge.json"], 1, "memory")
    rows = ["train.batch_size=4000000", "train.micro_batch_size=4000000", "data.seq_len=256"]
    assert_no_run(weft, [*ON_TEXT, *rows], 1, "memory", "train.micro_batch_size")


def train_on_a_full_disk(weft, limit, *args):
    return subprocess.run(
        [weft.binary, "train", *args],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
        capture_output=True,
        text=True,
        check=False,
    )


@pytest.mark.parametrize("limit", [0, 600, 3000, 30_000])
def test_a_full_disk_loses_nothing(weft, limit):
    args = [*ON_TEXT, "optimizer.schedule=constant", "optimizer.warmup_steps=0"]
    args += ["checkpoint.keep=1", "checkpoint.every=3"]
    weft("train", *args, "train.steps=8", "run.dir=whole")
    result = train_on_a_full_disk(weft, limit, *args, "train.steps=2", "run.dir=run")
    assert_refused(result, 1, "cannot write", "make room")

    weft("train", *args, "train.steps=2", "run.dir=run")
    (saved,) = checkpoints("run")
    before = snapshot(saved)
    result = train_on_a_full_disk(weft, limit, *args, "train.steps=8", "run.dir=run")
    assert_refused(result, 1, "cannot write", "make room")
    assert snapshot(saved) == before
    assert "resuming after step 2" in weft("train", *args, "train.steps=8", "run.dir=run").stderr
    assert_same_run("run", "whole")


def test_a_second_process_in_the_same_folder(weft):
    args = ["train", *ON_TEXT, "train.steps=1e9", "run.dir=run"]
    with started(weft, *args) as first:
        wait_for_step("run", 3, first)
        assert_refused(weft(*args, check=False), 1, "in use")
        first.terminate()
        assert first.wait() == 143
    assert column("run", "step") == list(range(1, len(metrics("run")) + 1))


def test_processes_that_start_together_make_one_run(weft):
    args = ["train", *ON_TEXT, "train.steps=20"]
    weft(*args, "run.dir=whole")
    rivals = [
        subprocess.Popen([weft.binary, *args, "run.dir=run"], stderr=subprocess.PIPE, text=True)
        for _ in range(4)
    ]
    for rival in rivals:
        log = rival.communicate()[1]
        assert rival.returncode == 0 or "in use" in log
    assert any(rival.returncode == 0 for rival in rivals)
    assert_same_run("run", "whole")


@pytest.mark.parametrize(
    "name",
    ["config.yaml", "metrics.jsonl", "run.json", "model/a", "checkpoints/a", "tokenizer/a"],
)
def test_a_folder_with_files_that_are_not_the_runs(weft, name):
    path = Path("run", name)
    path.parent.mkdir(parents=True)
    path.write_text('{"mine": true}')
    before = snapshot("run")
    result = weft("train", *ON_TEXT, "run.dir=run", check=False)
    assert_refused(result, 1 if name == "run.json" else 2, name.split("/")[0], "run.dir")
    assert snapshot("run") == before


def test_a_folder_with_other_files_is_shared(weft):
    Path("run").mkdir()
    shutil.copy("text.txt", "run")
    assert_no_run(weft, [*ON_TEXT, "model.config=missing.json"], 1, "missing.json")
    weft("train", *ON_TEXT, "data.path=run/text.txt", "train.steps=1", "run.dir=run")
    assert Path("run/text.txt").read_text() == Path("text.txt").read_text()
