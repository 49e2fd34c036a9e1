"""LoRA and DPO through the command. tests/reference compares their arithmetic with PyTorch."""

import json
import math
import signal
import struct
from pathlib import Path

import pytest
from runs import (
    ON_TEXT,
    assert_refused,
    assert_same_run,
    column,
    started,
    wait_for_step,
    weights,
    write_records,
)

LORA = ("model.path=base", "data.path=text.txt", "data.seq_len=16", "run.threads=1")
LORA += ("model.lora.rank=3",)
DPO = ("model.path=base", "data.path=pairs.jsonl", "data.seq_len=64", "run.threads=1")
DPO += ("train.objective=dpo", "train.batch_size=2")


@pytest.fixture(autouse=True)
def base(weft, inputs):
    weft("train", *ON_TEXT, "run.dir=base", "train.steps=3")
    pairs = (
        {"prompt": "the loom " * (1 + i % 3), "chosen": "weaves wool", "rejected": "and " * (1 + i)}
        for i in range(12)
    )
    write_records("pairs.jsonl", pairs)


def loss_of(weft, model):
    arguments = (f"model.path={model}", "data.path=text.txt", "data.seq_len=16")
    return json.loads(weft("eval", *arguments).stdout)["loss"]


def test_an_adapter_and_its_merged_model_are_the_same_function(weft):
    result = weft("train", *LORA, "run.dir=run", "train.steps=20", "optimizer.lr=0.02")
    assert "LoRA of rank 3" in result.stderr
    assert loss_of(weft, "run/adapter") == pytest.approx(loss_of(weft, "run"), abs=1e-5)
    assert loss_of(weft, "run") < loss_of(weft, "base") - 0.05
    weft("export", "run.dir=run", "out=again")
    exported = Path("again/model.safetensors").read_bytes()
    assert exported == Path("run/model/model.safetensors").read_bytes()


def test_a_checkpoint_holds_only_the_adapter_and_needs_its_own_base(weft):
    steady = (*LORA, "optimizer.schedule=constant")
    weft("train", *steady, "run.dir=whole", "train.steps=6")
    weft("train", *steady, "run.dir=run", "train.steps=3")
    manifest = json.loads(next(Path("run/checkpoints").glob("*/manifest.json")).read_text())
    assert all(".lora_" in tensor["name"] for tensor in manifest["tensors"])
    weft("train", *steady, "run.dir=run", "train.steps=6")
    assert_same_run("run", "whole")
    assert column("run", "lr") == [2e-4] * 6

    stored = Path("base/model/model.safetensors")
    stored.write_bytes(stored.read_bytes()[:-4] + bytes(4))
    result = weft("train", *steady, "run.dir=run", "train.steps=9", check=False)
    assert_refused(result, 1, "other frozen weights")


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (("model.lora.targets=[q_proj, query]",), ('"query"', "q_proj, k_proj", "lm_head")),
        (("model.lora.rank=0", "model.lora.alpha=4"), ("model.lora.rank",)),
        (("model.lora.targets=lm_head", "model.lora.train_embeddings=true"), ("lm_head",)),
    ],
)
def test_lora_settings_that_cannot_work_are_refused(weft, settings, words):
    assert_refused(weft("train", *LORA, *settings, check=False), 2, *words)


def test_a_fine_tunes_config_reads_the_trained_model(weft):
    def evaluate(*settings):
        return weft("eval", "bas/config.yaml", *settings)

    weft("train", *LORA, "run.dir=bas", "train.steps=2", "optimizer.lr=0.01", "train.stop_at=1")
    unfinished = evaluate()
    assert "holds no model yet" in unfinished.stderr
    weft("train", "bas/config.yaml", "train.stop_at=0")
    assert evaluate().stdout == evaluate("model.path=bas").stdout != unfinished.stdout
    assert evaluate("run.dir=null").stdout == unfinished.stdout
    other = evaluate("model.path=base/model")
    assert other.stdout == unfinished.stdout
    assert "the run trained" in other.stderr


def test_exporting_a_lora_run_gives_its_adapter_too(weft):
    weft("train", *LORA, "run.dir=run", "train.steps=2")
    for _ in range(2):
        weft("export", "run.dir=run", "out=out")
        for path in Path("run/adapter").iterdir():
            assert Path("out/adapter", path.name).read_bytes() == path.read_bytes()
    Path("out/adapter").rename("out/adapter.partial")  # as a kill may leave it
    weft("export", "run.dir=run", "out=out")
    Path("out/adapter/notes.txt").touch()
    assert_refused(weft("export", "run.dir=run", "out=out", check=False), 1, "notes.txt")


def test_a_run_whose_every_step_is_not_finite_fails(weft):
    stored = Path("base/model/model.safetensors")
    stored.write_bytes(stored.read_bytes()[:-96] + struct.pack("<f", 3e38) * 24)
    args = ["train", *LORA, "run.dir=run", "train.steps=3", "checkpoint.every=1"]
    for _ in range(2):
        assert_refused(weft(*args, check=False), 1, "every step was skipped")
    assert column("run", "skipped") == [1, 1, 1]
    assert not Path("run/model").exists()


def test_lora_on_random_weights_is_pointed_out(weft):
    result = weft("train", *ON_TEXT, "model.lora.rank=2", "train.steps=1")
    assert "random weights frozen" in result.stderr


def test_an_adapter_that_does_more_than_lora_is_refused_by_name(weft):
    Path("c.yaml").write_text("model: {lora: {targets: [q_proj, mlp.up_proj]}}")
    weft("train", "c.yaml", *LORA, "run.dir=run", "train.steps=1")
    path = Path("run/adapter/adapter_config.json")
    config = json.loads(path.read_text())
    assert config["target_modules"] == ["q_proj", "mlp.up_proj"]
    weft("eval", "run/config.yaml", "model.path=run/adapter")
    path.write_text(json.dumps({**config, "use_dora": True}))
    result = weft("eval", "model.path=run/adapter", "data.path=text.txt", check=False)
    assert_refused(result, 1, "use_dora")


def test_frozen_rows_that_were_never_trained_are_named(weft):
    quiet = weft("train", *LORA, "run.dir=quiet", "train.steps=1", "data.seq_len=256")
    assert "untrained" not in quiet.stderr
    added = json.loads(Path("base/model/tokenizer.json").read_text())["added_tokens"]
    stored = Path("base/model/model.safetensors")
    data = bytearray(stored.read_bytes())
    start = len(data) - 4 * len(weights("base")) + 4 * 24 * added[0]["id"]
    data[start : start + 4 * 24] = bytes(4 * 24)
    stored.write_bytes(data)
    run = (*LORA, "train.steps=1", "data.seq_len=256")
    warned = weft("train", *run, "run.dir=warned").stderr
    assert "<|endoftext|>" in warned
    assert "model.lora.train_embeddings=true" in warned
    mended = weft("train", *run, "run.dir=mended", "model.lora.train_embeddings=true")
    assert "untrained" not in mended.stderr


def test_dpo_starts_at_log_two_and_learns_the_preference(weft):
    weft("train", *DPO, "run.dir=default", "train.steps=1", "optimizer.schedule=constant")
    assert column("default", "lr") == [1e-6]
    weft("train", *DPO, "run.dir=run", "train.epochs=4", "optimizer.lr=0.003", "eval.fraction=0.3")
    assert column("run", "loss")[0] == pytest.approx(math.log(2), abs=1e-12)
    assert column("run", "eval_loss")[-1] < 0.65
    assert column("run", "eval_reward_accuracy")[-1] == 1


@pytest.mark.parametrize("keeps_scores", [True, False])
def test_a_resumed_dpo_run_still_refers_to_the_starting_model(weft, keeps_scores):
    run = (*DPO, "train.steps=150", "optimizer.lr=0.001")
    weft("train", *run, "run.dir=whole")
    with started(weft, "train", *run, "run.dir=run", "checkpoint.every=1") as process:
        wait_for_step("run", 2, process)
        process.send_signal(signal.SIGUSR1)
        assert process.wait() == 128 + signal.SIGUSR1
    scores = Path("run/reference-scores.train")
    written = scores.stat().st_mtime_ns
    if not keeps_scores:
        scores.write_bytes(scores.read_bytes()[:-1])
    weft("train", *run, "run.dir=run")
    assert_same_run("run", "whole")
    assert (scores.stat().st_mtime_ns == written) == keeps_scores


def test_dpo_on_a_mixture_meets_new_rows_after_the_first_epoch(weft):
    pairs = ({"prompt": "red " * i, "chosen": "wool", "rejected": "a loom"} for i in range(1, 4))
    write_records("few.jsonl", pairs)
    mixture = "data.path=[{path: few.jsonl, weight: 3}, {path: pairs.jsonl, weight: 1}]"
    weft("train", *DPO, mixture, "run.dir=run", "train.epochs=5", "optimizer.lr=1e-12")
    assert column("run", "loss") == pytest.approx([math.log(2)] * len(column("run", "step")))


def test_dpo_with_lora_is_the_same_on_a_mesh(weft, mpirun):
    run = (*DPO, "model.lora.rank=2", "train.steps=6", "optimizer.lr=0.01")
    weft("train", *run, "run.dir=alone")
    mpirun(2, weft.binary, "train", *run, "run.dir=run")
    assert column("run", "loss") == pytest.approx(column("alone", "loss"), rel=1e-5)
    assert weights("run") == pytest.approx(weights("alone"), abs=1e-4)


def test_settings_that_can_have_no_effect_are_pointed_out(weft):
    result = weft("train", *LORA, "train.steps=1", "dpo.beta=0.5", "optimizer.warmup_steps=2")
    assert "dpo.beta has no effect" in result.stderr
    assert "optimizer.warmup_steps is longer than the run" in result.stderr

    idle = ["optimizer.beta1=0.5", "optimizer.final_lr_ratio=0", "train.spike_window=4"]
    modes = ["optimizer.name=sgd", "optimizer.schedule=constant", "optimizer.eps=1e-8"]
    idle = ["data.packing=concat", "data.overlong=drop", "data.columns.text=body", *idle]
    said = weft("train", *LORA, "train.steps=1", *idle, *modes, "data.path=synthetic").stderr
    named = [line.split()[1] for line in said.splitlines() if "has no effect" in line]
    assert named == [setting.split("=")[0] for setting in idle]

    kept = ("train", *LORA, "train.steps=1", "mesh.keep_gathered=true")
    assert "mesh.keep_gathered has no effect" in weft(*kept).stderr
    assert "has no effect" not in weft(*kept, "model.precision=bf16").stderr
