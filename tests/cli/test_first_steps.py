"""The honest mistakes of a first hour, each of which is told its way out."""

import json
import os
import pty
import sys
from pathlib import Path

import pytest
from policies import SEVENS, TRAIN
from runs import ON_TEXT, assert_refused, started, write_records

import weft as library


@pytest.fixture
def run(weft):
    return weft("train", *ON_TEXT, "run.dir=run", "train.steps=1", "train.batch_size=1")


def test_a_folder_in_place_of_a_setting(weft, run):
    assert " 1 step of 1 row " in run.stderr
    assert_refused(weft("train", "run", check=False), 2, "run/config.yaml resumes")
    for folder in ("run", "run/model"):
        assert_refused(weft("generate", folder, check=False), 2, f"model.path={folder}")
        with pytest.raises(library.SettingsError, match=f"{{'model.path': '{folder}'}}"):
            library.Engine(folder)


def test_a_runs_folder_stands_for_its_tokenizer(weft, run):
    def ids(path):
        return weft("tokenize", "data.path=text.txt", f"tokenizer.path={path}").stdout

    assert ids("run") == ids("run/model")


def test_text_as_an_engines_prompt():
    with library.Engine({"model.config": "model.json"}) as engine:
        for prompts in ("the loom", ["the loom"]):
            with pytest.raises(library.ArgumentError, match=r"tokenizer\.encode"):
                engine.generate(prompts, max_tokens=1)


@pytest.mark.parametrize(
    ("path", "words"),
    [
        ("acme/sums", "download its files first"),
        ("https://127.0.0.1/sums.jsonl", "download its files first"),
        ("text.txt,ids.jsonl", "'[text.txt,ids.jsonl]'"),
        ("unfilled.csv", "no row with anything in the columns that are read"),
    ],
)
def test_data_that_is_not_there(weft, path, words):
    Path("unfilled.csv").write_text("text,label\n,1\n,0\n")
    assert_refused(weft("train", *ON_TEXT, f"data.path={path}", check=False), 1, words)


def test_a_role_may_have_spaces_around_it(weft, run):
    def rows(*roles):
        write_records("a.jsonl", [{"messages": [{"role": r, "content": "wool"} for r in roles]}])
        return weft("data", "model.path=run", "data.path=a.jsonl").stdout

    assert rows(" user ", "Assistant ") == rows("user", "assistant")


def test_a_mesh_without_its_launcher_is_refused_before_the_data_is_read(weft):
    result = weft("train", *ON_TEXT, "mesh.fsdp=2", "data.cache_dir=cache", check=False)
    assert_refused(result, 2, "mpirun -n 2")
    assert not Path("cache").exists()


def test_an_empty_completion_is_explained(weft, run):
    command = ("generate", "model.path=run", "prompt=the", "generate.max_tokens=3")
    assert "chat=true" not in weft(*command).stderr
    every_id = {"eos_token_id": list(range(300))}
    Path("run/model/generation_config.json").write_text(json.dumps(every_id))
    result = weft(*command)
    assert result.stdout == "\n"
    assert "add chat=true" in result.stderr


@pytest.mark.parametrize(
    ("reward", "steps", "warnings"),
    [("reward.pattern=never", 2, 1), ("reward.pattern=never", 22, 1), (SEVENS, 2, 0)],
)
def test_a_reward_that_is_never_earned_is_pointed_out(weft, reward, steps, warnings):
    said = weft(*TRAIN, reward, f"train.steps={steps}").stderr
    assert said.count("no completion has earned a reward") == warnings


def test_a_terminal_is_shown_the_long_waits(weft):
    """The first step lasts until the test has seen it being waited for."""
    Path("grade.py").write_text(
        "import os, sys, time\n"
        "while not os.path.exists('seen'): time.sleep(0.01)\n"
        "for number, _ in enumerate(sys.stdin): print(number)\n"
    )
    reward = f"reward.command=[{sys.executable}, grade.py]"
    ours, theirs = pty.openpty()
    terminal = {"stderr": theirs, "env": {**os.environ, "TERM": "xterm"}}
    with started(weft, *TRAIN, reward, "reward.timeout=60", "train.steps=1", **terminal) as process:
        os.close(theirs)
        shown = b""
        while b"done in" not in shown:
            shown += os.read(ours, 4096)
            if b"s so far" in shown:
                Path("seen").touch()
        assert process.wait() == 0
    os.close(ours)
    assert b"saving a checkpoint and the model" in shown
