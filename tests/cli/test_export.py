"""`weft export`."""

import json
import shutil
from pathlib import Path

import pytest
from runs import (
    ON_IDS,
    ON_TEXT,
    assert_refused,
    checkpoints,
    started,
    wait_until,
    weights_file,
)


def files(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


@pytest.fixture
def run(weft):
    weft("train", *ON_TEXT, "run.dir=run", "train.steps=2", "checkpoint.every=1")


@pytest.mark.usefixtures("run")
def test_every_way_to_name_the_last_checkpoint_gives_the_runs_own_model(weft):
    Path("model.json").unlink()
    sources = ["run.dir=run", "run/config.yaml", "model.path=run", "checkpoint.path=run"]
    sources += ["checkpoint.path=run/checkpoints/", f"checkpoint.path={checkpoints('run')[-1]}"]
    for source in sources:
        assert "exported step 2" in weft("export", source, "out=out").stderr
        assert files("out") == files("run/model")
    weft("export", "checkpoint.path=.", "out=../../inside", cwd="run/checkpoints")
    assert files("inside") == files("run/model")


@pytest.mark.usefixtures("run")
def test_an_earlier_checkpoint_away_from_its_run_in_another_type(weft):
    shutil.copytree(checkpoints("run")[0], "kept")
    assert "no tokenizer" in weft("export", "checkpoint.path=kept", "out=early").stderr
    assert files("early")["model.safetensors"] != weights_file("run").read_bytes()
    narrow = ("model.export_dtype=bf16", "tokenizer.path=run/tokenizer")
    weft("export", "checkpoint.path=kept", "out=narrow", *narrow)
    assert json.loads(files("narrow")["config.json"])["dtype"] == "bfloat16"
    assert files("narrow")["tokenizer.json"] == files("run/model")["tokenizer.json"]


@pytest.mark.usefixtures("run")
def test_a_fine_tune_whose_base_has_moved(weft):
    tuning = ("data.path=text.txt", "data.seq_len=16", "train.steps=1", "run.threads=1")
    weft("train", "model.path=run/model", "run.dir=tuned", *tuning)
    Path("run/model").rename("base")
    assert_refused(weft("export", "run.dir=tuned", "out=out", check=False), 1, "run/model")
    weft("export", "run.dir=tuned", "model.path=base", "out=out")
    assert files("out") == files("tuned/model")
    config = Path("base/config.json")
    config.write_text(json.dumps({**json.loads(config.read_text()), "rms_norm_eps": 0.5}))
    other = weft("export", "run.dir=tuned", "model.path=base", "out=out", check=False)
    assert_refused(other, 1, "another model", "rms_norm_eps")


def test_a_run_that_is_still_going(weft):
    endless = ("run.dir=run", "train.steps=100000000", "checkpoint.every=500")
    with started(weft, "train", *ON_IDS, *endless) as process:
        assert wait_until(lambda: Path("run/checkpoints/step-00000500").exists(), process)
        scoring = ("eval", "data.path=ids.jsonl", "run.threads=1")
        assert_refused(weft(*scoring, "model.path=run", check=False), 1, "weft export run.dir=run")
        weft("export", "run.dir=run", "out=out")
        assert process.poll() is None
    assert json.loads(weft(*scoring, "model.path=out").stdout)["loss"] < 5


@pytest.mark.usefixtures("run")
def test_what_cannot_be_exported_is_refused(weft):
    assert_refused(weft("export", "out=out", check=False), 2, "run.dir", "checkpoint.path")
    assert_refused(weft("export", "run.dir=run", check=False), 2, "out=")
    assert_refused(weft("export", "run.dir=none", "out=out", check=False), 1, "no checkpoint")
    assert_refused(weft("export", "run.dir=run", "out=run", check=False), 1, "did not put there")
    assert not Path("out").exists()
