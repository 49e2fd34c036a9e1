"""A run that is stopped, killed, moved or extended is still the same run."""

import json
import os
import random
import shutil
import signal
import time
from pathlib import Path

import pytest
from runs import (
    MODEL,
    ON_IDS,
    ON_TEXT,
    assert_refused,
    assert_same_run,
    checkpoints,
    column,
    curve,
    metrics,
    snapshot,
    started,
    wait_for_step,
    wait_until,
    weights_file,
)

# With this schedule a short run is the start of a longer one.
FLAT = ("optimizer.schedule=constant", "optimizer.warmup_steps=3")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1])
def test_a_signal_saves_and_stops(weft, number):
    args = ["train", *ON_IDS, *FLAT, "train.micro_batch_size=1"]
    step = 0
    for _ in range(2):
        with started(weft, *args, "train.steps=1e9", "run.dir=my run") as process:
            wait_for_step("my run", step + 5, process)
            process.send_signal(number)
            process.send_signal(number)  # launchers often deliver it twice
            log = process.stderr.read()
            assert process.wait() == 128 + number
        step = len(metrics("my run"))
        assert f"after step {step}; resume with: weft train 'my run'/config.yaml" in log
        assert checkpoints("my run")[-1].name == f"step-{step:08}"
        assert not Path("my run/model").exists()
    weft(*args, f"train.steps={step}", "run.dir=whole")
    assert curve("my run") == curve("whole")


def test_stop_at_stops_at_that_step_and_the_same_command_resumes(weft):
    args = ["train", *ON_IDS, "train.steps=9", "eval.fraction=0.2", "eval.every=2"]
    weft(*args, "run.dir=whole")
    assert "stopped after step 4" in weft(*args, "run.dir=run", "train.stop_at=4").stderr
    assert curve("run") == curve("whole")[:4]
    assert checkpoints("run")[-1].name == "step-00000004"
    assert not Path("run/model").exists()
    weft("train", "run/config.yaml", "run.dir=again")
    weft(*args, "run.dir=run", "train.stop_at=4")
    assert_same_run("run", "whole")
    assert_same_run("again", "whole")
    assert_refused(weft(*args, "train.stop_at=9", check=False), 2, "train.stop_at=9")


def test_a_signal_while_reading_the_data_stops_at_once(weft):
    Path("long.txt").write_text(Path("text.txt").read_text() * 10_000)
    with started(weft, "train", *ON_TEXT, "data.path=long.txt", "run.dir=run") as process:
        cache = Path(os.environ["XDG_CACHE_HOME"])
        assert wait_until(lambda: any(cache.iterdir()), process)
        process.terminate()
        assert process.wait() == 128 + signal.SIGTERM
    assert not Path("run").exists()


def kill_until_done(weft, seed, kills):
    args = ["train", *ON_TEXT, "train.steps=120", "checkpoint.every=7", "checkpoint.keep=1"]
    args += ["eval.fraction=0.1", "eval.every=14"]
    begun = time.monotonic()
    weft(*args, "run.dir=whole")
    duration = time.monotonic() - begun
    rng = random.Random(seed)
    landed = 0
    for _ in range(kills):
        with started(weft, *args, "run.dir=run") as process:
            time.sleep(rng.uniform(0, duration / 3))
            process.kill()
            assert process.wait() in (0, -signal.SIGKILL), process.stderr.read()
        if process.returncode == 0:
            assert_same_run("run", "whole")
            shutil.rmtree("run")
        landed += process.returncode != 0
    weft(*args, "run.dir=run")
    assert_same_run("run", "whole")
    assert landed > 0


def test_kills_at_random_moments_lose_nothing(weft):
    kill_until_done(weft, seed=0, kills=20)


@pytest.mark.slow
def test_many_kills_at_random_moments_lose_nothing(weft):
    kill_until_done(weft, seed=1, kills=400)


@pytest.mark.parametrize(
    "name",
    [".lock", "run.json*", "tokenizer*", "config.yaml*", "metrics.jsonl", "checkpoints", "model*"],
)
def test_a_kill_as_each_file_appears_loses_nothing(weft, name):
    args = ["train", *ON_TEXT, "train.steps=30"]
    weft(*args, "run.dir=whole")
    with started(weft, *args, "run.dir=run") as process:
        wait_until(lambda: any(Path("run").glob(name)), process)
    weft(*args, "run.dir=run")
    assert_same_run("run", "whole")


def test_stops_inside_an_epoch_and_at_its_end(weft):
    weft("train", *ON_IDS, *FLAT, "train.epochs=3", "run.dir=whole")
    epoch = len(metrics("whole")) // 3
    for length in [f"steps={epoch + 1}", f"steps={epoch + 3}", "epochs=2", "epochs=3"]:
        weft("train", *ON_IDS, *FLAT, f"train.{length}", "run.dir=run")
    assert_same_run("run", "whole")


def test_a_finished_run_is_untouched(weft):
    args = ["train", *ON_TEXT, "train.epochs=1", "run.dir=run"]
    weft(*args)
    before = snapshot("run")
    for again in [args, [*args, "run.threads=2"], ["train", "run/config.yaml"]]:
        assert "has finished" in weft(*again).stderr
    assert snapshot("run") == before


def test_a_missing_export_is_made_from_the_last_checkpoint(weft):
    args = ["train", *ON_TEXT, "train.steps=5", "eval.fraction=0.1"]
    weft(*args, "run.dir=run")
    shutil.copytree("run", "whole")
    Path("run/model").rename("run/model.partial")
    weft(*args, "run.dir=run")
    assert_same_run("run", "whole")
    assert metrics("run") == metrics("whole")


def test_a_longer_run_is_not_finished_until_its_own_export(weft):
    args = ["train", *ON_IDS, *FLAT]
    weft(*args, "train.steps=9", "run.dir=whole")
    weft(*args, "train.steps=4", "run.dir=run")
    short = weights_file("run").read_bytes()
    Path("run/model/notes.txt").write_text("mine")
    assert_refused(weft(*args, "train.steps=9", "run.dir=run", check=False), 1, "notes.txt")
    assert weights_file("run").read_bytes() == short
    Path("run/model/notes.txt").unlink()
    weft(*args, "train.steps=9", "run.dir=run")
    assert_same_run("run", "whole")


def test_extending_keeps_the_defaults_that_were_worked_out(weft):
    weft("train", *ON_IDS, "train.steps=20", "run.dir=run")
    before, first = Path("run/config.yaml").read_text(), metrics("run")
    weft("train", *ON_IDS, "train.steps=200", "run.dir=run")
    assert Path("run/config.yaml").read_text() == before.replace(" steps: 20\n", " steps: 200\n")
    assert metrics("run")[:20] == first
    assert column("run", "step") == list(range(1, 201))


def test_config_yaml_reruns_and_resumes_from_anywhere(weft, tmp_path):
    home = tmp_path / 'a [b]: "c" #é'
    (home / "parts").mkdir(parents=True)
    shutil.copy("model.json", home)
    shutil.copy("text.txt", home / "parts")
    weft("train", *ON_TEXT, "data.path=./parts/*.txt", "train.epochs=1", "run.dir=run", cwd=home)
    shutil.copy(home / "run/config.yaml", "saved.yaml")
    (home / "run").rename("moved")
    weft("train", "saved.yaml")
    assert_same_run(home / "run", "moved")
    weft("train", "saved.yaml", "train.epochs=2")
    weft("train", "moved/config.yaml", "train.epochs=2", "run.dir=moved")
    assert_same_run(home / "run", "moved")


def test_how_the_work_is_divided_may_change(weft):
    weft("train", *ON_IDS, *FLAT, "train.steps=8", "run.dir=whole")
    weft("train", *ON_IDS, *FLAT, "train.steps=4", "run.dir=run")
    changes = ["run.threads=2", "run.device=cpu", "model.compile=false", "model.recompute=1"]
    changes += ["train.micro_batch_size=3", "train.max_inflight_computations=5", "eval.every=2"]
    changes += ["checkpoint.every=1", "checkpoint.keep=1", "data.path=./ids.jsonl"]
    changes += ["data.packing=concat"]  # which is what the default came to
    weft("train", *ON_IDS, *FLAT, "train.steps=8", "run.dir=run", *changes)
    assert column("run", "loss") == pytest.approx(column("whole", "loss"), abs=1e-4)


def assert_not_resumed(weft, args, status, *words):
    before = snapshot("run")
    assert_refused(weft("train", *args, check=False), status, *words)
    assert snapshot("run") == before


@pytest.mark.parametrize(
    "change",
    [
        "optimizer.lr=0.5",
        "optimizer.warmup_steps=77",
        "train.seed=1",
        "train.batch_size=5",
        "train.steps=19",
        "train.epochs=1",
        "data.seq_len=8",
        "data.packing=none",
        "data.path=text.txt",
        "model.preset=micro",
        "model.precision=bf16",
        "eval.fraction=0.1",
    ],
)
def test_any_other_change_exits_2_and_names_the_key(weft, change):
    weft("train", *ON_IDS, "train.steps=20", "run.dir=run")
    assert_not_resumed(weft, ["run/config.yaml", change], 2, change.split("=")[0])


def test_a_resume_keeps_the_precision_that_was_named(weft):
    weft("train", *ON_IDS, "train.steps=1", "run.dir=run", "model.precision=fp32")
    weft("train", *ON_IDS, "train.steps=2", "run.dir=run")
    assert "precision: fp32" in Path("run/config.yaml").read_text().partition("\ntokenizer:")[0]


def test_an_edit_to_the_runs_own_config_is_a_change_too(weft):
    weft("train", *ON_IDS, "train.steps=2", "run.dir=run")
    config = Path("run/config.yaml")
    config.write_text(config.read_text().replace("beta1: 0.9", "beta1: 0.5"))
    assert_not_resumed(weft, [config, "train.steps=4"], 2, "optimizer.beta1")


@pytest.mark.parametrize("key", ["data.path", "eval.path", "tokenizer.path", "model.config"])
def test_new_contents_at_the_same_path_are_noticed(weft, key):
    shutil.copy("text.txt", "held.txt")
    Path("other.txt").write_text(Path("text.txt").read_text().replace("loom", "gloom"))
    weft("train", *ON_TEXT, "train.steps=1", "run.dir=first")
    weft("train", *ON_TEXT, "train.steps=1", "run.dir=second", "data.path=other.txt")
    args = [*ON_TEXT, "tokenizer.path=first/tokenizer", "eval.path=held.txt", "run.dir=run"]
    weft("train", *args, "train.steps=2")
    Path("other.json").write_text(json.dumps({**MODEL, "rope_theta": 500.0}))
    replacements = {
        "data.path": ("other.txt", "text.txt"),
        "eval.path": ("other.txt", "held.txt"),
        "tokenizer.path": ("second/tokenizer/tokenizer.json", "first/tokenizer"),
        "model.config": ("other.json", "model.json"),
    }
    shutil.copy(*replacements[key])
    for steps in [2, 4]:
        assert_not_resumed(weft, [*args, f"train.steps={steps}"], 2, key, "changed")


def damage(checkpoint):
    path = max(checkpoint.glob("*.safetensors"))
    data = bytearray(path.read_bytes())
    data[-1] ^= 1
    path.write_bytes(data)


def test_a_damaged_checkpoint_is_passed_over(weft):
    args = ["train", *ON_IDS, *FLAT, "checkpoint.every=3"]
    weft(*args, "train.steps=9", "run.dir=whole")
    weft(*args, "train.steps=5", "run.dir=run")
    damage(checkpoints("run")[-1])
    log = weft(*args, "train.steps=9", "run.dir=run").stderr
    assert "damaged" in log
    assert "resuming after step 3" in log
    assert_same_run("run", "whole")


def test_a_run_with_only_damaged_checkpoints_does_not_start_over(weft):
    weft("train", *ON_IDS, "train.steps=5", "run.dir=run")
    shutil.rmtree("run/model")
    damage(*checkpoints("run"))
    assert_not_resumed(weft, ["run/config.yaml"], 1, "damaged")


def test_a_model_without_checkpoints_is_not_trained_over(weft):
    weft("train", *ON_IDS, "train.steps=5", "run.dir=run")
    shutil.rmtree("run/checkpoints")
    assert_not_resumed(weft, ["run/config.yaml", "train.steps=6"], 1, "model.path")


def test_a_run_inside_its_data_folder_resumes(weft):
    Path("corpus").mkdir()
    shutil.copy("text.txt", "corpus")
    for steps in [2, 4]:
        weft("train", *ON_TEXT, "data.path=corpus", f"train.steps={steps}", "run.dir=corpus/run")
    assert column("corpus/run", "step") == [1, 2, 3, 4]
