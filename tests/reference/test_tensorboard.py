"""A run's event files and checkpoints, as TensorBoard's and safetensors' own readers see them."""

import json
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

RUN = Path("run")
TRAIN = [
    "train",
    f"run.dir={RUN}",
    "run.threads=1",
    "model.preset=micro",
    "data.path=rows.jsonl",
    "data.seq_len=32",
    "train.batch_size=4",
    "eval.fraction=0.1",
    "eval.every=5",
]


@pytest.fixture(autouse=True)
def rows(in_scratch):
    ids = np.random.default_rng(0).integers(0, 100, size=(60, 32)).tolist()
    Path("rows.jsonl").write_text("".join(json.dumps({"input_ids": row}) + "\n" for row in ids))


def logged_steps():
    path = RUN / "metrics.jsonl"
    return path.read_text().count("\n") if path.exists() else 0


def assert_curves_match_the_lines(steps, purge):
    lines = [json.loads(line) for line in (RUN / "metrics.jsonl").read_text().splitlines()]
    assert [line["step"] for line in lines] == list(range(1, steps + 1))
    reader = EventAccumulator(
        str(RUN / "tensorboard"), size_guidance={"scalars": 0}, purge_orphaned_data=purge
    ).Reload()
    names = {name for line in lines for name in line} - {"step"}
    assert {"loss", "eval_loss"} <= names
    assert set(reader.Tags()["scalars"]) == names
    for name in names:
        expected = [(line["step"], float(np.float32(line[name]))) for line in lines if name in line]
        assert [(event.step, event.value) for event in reader.Scalars(name)] == expected, name


def test_tensorboard_shows_every_metric(weft):
    weft(*TRAIN, "train.steps=12")
    assert_curves_match_the_lines(12, purge=True)


def test_each_step_appears_once_after_kills(weft):
    command = [*TRAIN, "train.steps=400", "checkpoint.every=50"]
    # Before the first checkpoint, and then well past one.
    for step in (20, 130):
        with subprocess.Popen([weft.binary, *command], stderr=subprocess.DEVNULL) as process:
            while logged_steps() < step and process.poll() is None:
                time.sleep(0.002)
            process.kill()
        assert process.returncode == -signal.SIGKILL
    weft(*command)
    assert len(list((RUN / "tensorboard").iterdir())) > 1
    for purge in (True, False):
        assert_curves_match_the_lines(400, purge)


def test_safetensors_reads_a_checkpoint_as_its_manifest_describes(weft):
    weft(*TRAIN, "train.steps=2")
    folder = RUN / "checkpoints" / "step-00000002"
    manifest = json.loads((folder / "manifest.json").read_text())
    files = {name: load_file(folder / name) for name in manifest["files"]}
    assert len(manifest["tensors"]) == sum(map(len, files.values()))
    for tensor in manifest["tensors"]:
        (piece,) = tensor["pieces"]
        assert list(files[piece["file"]][tensor["name"]].shape) == tensor["shape"]
    exported = load_file(RUN / "model" / "model.safetensors")
    assert exported.keys() == files["model.safetensors"].keys()
    for name, values in exported.items():
        np.testing.assert_array_equal(files["model.safetensors"][name], values)
