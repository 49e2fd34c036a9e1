"""The tokenizer, the loader and whole runs through Python."""

import json
import math
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from harness import BUILD, outcome, read_metrics, run

import weft

TEXTS = [f"Thread {n} crosses the warp, über {n * n} knots. \U0001f9f5" for n in range(60)]


@pytest.fixture
def text_run():
    Path("text.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in TEXTS))
    with weft.Tokenizer.learn({"data.path": "text.jsonl"}, vocab_size=290) as learned:
        learned.save("tokenizer")
    return {
        "model.preset": "micro",
        "tokenizer.path": "tokenizer",
        "data.path": "text.jsonl",
        "data.seq_len": 24,
        "train.batch_size": 7,
    }


def command(name, settings):
    return run(BUILD / "bin" / "weft", name, *(f"{key}={value}" for key, value in settings.items()))


def test_the_tokenizer_agrees_with_the_command(text_run):
    paths = {key: text_run[key] for key in ("tokenizer.path", "data.path")}
    expected = list(map(json.loads, command("tokenize", paths).splitlines()))
    with weft.Tokenizer.for_run(text_run) as tokenizer, ThreadPoolExecutor(4) as pool:
        assert [ids.tolist() for ids in pool.map(tokenizer.encode, TEXTS)] == expected
        assert tokenizer.vocab_size == 290


def test_text_survives_the_tokenizer(text_run):
    with weft.Tokenizer("tokenizer") as tokenizer:
        for text in ("", "a\0b", "e\u0301 \u2029", TEXTS[0]):
            assert tokenizer.decode(tokenizer.encode(text)) == text
        assert tokenizer.decode([tokenizer.end_id]) == ""
        assert tokenizer.decode([tokenizer.end_id], skip_special=False) != ""
        with pytest.raises(weft.ArgumentError, match="not valid Unicode"):
            tokenizer.encode("\ud800")
        with pytest.raises(weft.WeftError, match="290"):
            tokenizer.decode([290])
    with pytest.raises(weft.StateError, match="closed"):
        tokenizer.encode("late")
    with pytest.raises(weft.NotFoundError, match="missing"):
        weft.Tokenizer("missing")


def test_the_loader_gives_the_rows_that_the_command_prints(text_run):
    expected = list(map(json.loads, command("data", text_run).splitlines()))
    with weft.Loader(text_run) as loader, ThreadPoolExecutor(4) as pool:
        epochs = list(loader), list(pool.map(loader.read, range(1, len(loader) + 1)))
    assert (loader.info.documents, loader.info.rows) == (len(TEXTS), len(expected))
    for batches in epochs:
        for name in ("input_ids", "targets", "segment_ids"):
            rows = np.concatenate([getattr(batch, name) for batch in batches])
            assert rows.tolist() == [row[name] for row in expected]
    with pytest.raises(weft.StateError, match="closed"):
        loader.read(1)


def test_a_mixture_is_a_list_of_mappings(tmp_path):
    paths = [tmp_path / 'a, "é".jsonl', tmp_path / "b.jsonl"]
    for token, path in enumerate(paths):
        path.write_text(4 * (json.dumps({"input_ids": [token, 9]}) + "\n"))
    mixture = [{"path": paths[0], "weight": 0.75}, {"path": "b.jsonl", "weight": 0.25}]
    with weft.Loader({"data": {"path": mixture, "seq_len": 2}, "train.batch_size": 8}) as loader:
        assert sorted(loader.read(1).input_ids[:, 0]) == 6 * [0] + 2 * [1]


def test_train_and_evaluate_do_what_the_commands_do(text_run):
    settings, plans, steps = {**text_run, "train.steps": 5}, [], []
    command("train", {**settings, "run.dir": "command"})
    result = weft.train(settings, {"run.dir": "run"}, on_start=plans.append, on_step=steps.append)
    assert (result.folder.resolve(), result.step) == (Path("run").resolve(), 5)
    assert result.finished
    assert [(plan.first_step, plan.steps) for plan in plans] == [(1, 5)]
    assert plans[0].settings["data.seq_len"] == "24"
    assert steps == read_metrics(result.folder)
    assert outcome(result.folder) == outcome(Path("command"))

    scoring = {"model.path": "run", "data.path": "text.jsonl"}
    measured = weft.evaluate(scoring)
    printed = json.loads(command("eval", scoring))  # to 15 digits
    assert measured == pytest.approx(printed, rel=1e-14)
    assert measured["perplexity"] == pytest.approx(math.exp(measured["loss"]))

    weft.export({"run.dir": "run", "out": "exported"})
    weights = "model.safetensors"
    assert Path("exported", weights).read_bytes() == Path("run/model", weights).read_bytes()


def test_plan_does_what_the_command_does():
    settings = {"model.preset": "micro", "mesh.fsdp": 4, "plan.memory_gib": 1}
    assert weft.plan(settings) == json.loads(command("plan", {**settings, "plan.format": "json"}))


@pytest.mark.parametrize("how", ["false", "exception", "ctrl_c"])
def test_a_stopped_run_is_saved_and_resumes_exactly(settings, ctrl_c, how):
    settings = {**settings, "data.path": "synthetic", "train.steps": 40}
    whole = weft.train(settings, {"run.dir": "whole"})
    settings["run.dir"] = "stopped"

    def on_step(step):
        if step["step"] == 3 and how == "exception":
            raise ZeroDivisionError
        if step["step"] == 3 and how == "ctrl_c":
            ctrl_c()
            threading.Event().wait(0.5)
        return step["step"] != 3 or how != "false"

    if how == "false":
        assert not weft.train(settings, on_step=on_step).finished
    else:
        with pytest.raises(KeyboardInterrupt if how == "ctrl_c" else weft.CallbackError) as caught:
            weft.train(settings, on_step=on_step)
        assert how == "ctrl_c" or isinstance(caught.value.__cause__, ZeroDivisionError)
    plans = []
    resumed = weft.train(settings, on_start=plans.append)
    assert 3 < plans[0].first_step < 40
    assert outcome(resumed.folder) == outcome(whole.folder)
