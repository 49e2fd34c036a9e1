"""Whole runs in bf16 and int8 on the CPU."""

import json
import math
from pathlib import Path

import pytest
from runs import (
    MODEL,
    ON_IDS,
    ON_TEXT,
    assert_refused,
    assert_same_run,
    column,
    weights_file,
    write_records,
)

MOE = {"model_type": "qwen3_moe", "head_dim": 8, "num_experts": 4, "num_experts_per_tok": 2}
MOE |= {"moe_intermediate_size": 16, "router_aux_loss_coef": 0.01}
GPT2 = {"model_type": "gpt2", "n_embd": 24, "n_layer": 1, "n_head": 4, "n_positions": 32}
GPT2 |= {"vocab_size": 301, "attn_pdrop": 0, "embd_pdrop": 0, "resid_pdrop": 0}
MODELS = {"dense": MODEL, "moe": MODEL | MOE, "gpt2": GPT2}
BF16 = "model.precision=bf16"
LORA = "model.lora.rank=3"
RATE = ("optimizer.lr=0.01", "optimizer.warmup_steps=0")
STEPS = (*ON_IDS, "train.steps=4", *RATE)
FINE_TUNE = ("model.path=base/model", *STEPS[1:], LORA)
slow = pytest.mark.slow
in_either = pytest.mark.parametrize("precision", ["bf16", "int8"])


def choose(model):
    Path("model.json").write_text(json.dumps(MODELS[model]))


def assert_within_a_hundredth(folder, reference):
    """A random model has much the same loss whatever is wrong; its gradient has not. That is
    compared at the first step, where the weights are still the same."""
    assert column(folder, "loss") == pytest.approx(column(reference, "loss"), rel=0.01)
    first, expected = (column(run, "grad_norm")[0] for run in (folder, reference))
    assert first == pytest.approx(expected, rel=0.01)


@in_either
@pytest.mark.parametrize("adapter", [(), (LORA,)], ids=["full", "lora"])
@pytest.mark.parametrize("model", MODELS)
def test_how_the_work_is_divided_hardly_matters(weft, model, adapter, precision):
    choose(model)
    weft("train", *STEPS, *adapter, "run.dir=fp32")
    job = ("train", *STEPS, *adapter, f"model.precision={precision}")
    weft(*job, "run.dir=low")
    assert_within_a_hundredth("low", "fp32")
    assert column("low", "loss") != pytest.approx(column("fp32", "loss"), rel=1e-6)
    weft(*job, "run.dir=same", "run.threads=3", "model.recompute=1")
    assert_same_run("same", "low")
    weft(*job, "run.dir=near", "train.micro_batch_size=1", "model.compile=false")
    assert_within_a_hundredth("near", "low")


@in_either
@pytest.mark.parametrize(
    ("model", "mesh", "settings"),
    [
        ("dense", {"fsdp": 2, "tensor": 2}, [LORA]),
        pytest.param("dense", {"fsdp": 3}, [], marks=slow),
        pytest.param("dense", {"tensor": 4}, [], marks=slow),
        pytest.param("dense", {"data": 2, "sequence": 2}, [LORA], marks=slow),
        pytest.param("gpt2", {"fsdp": 3}, [LORA, "model.lora.train_embeddings=true"], marks=slow),
        pytest.param("moe", {"expert": 2, "fsdp": 2}, [LORA], marks=slow),
        pytest.param("moe", {"sequence": 2, "tensor": 2}, [], marks=slow),
    ],
)
def test_a_mesh_hardly_matters(weft, mpirun, model, mesh, settings, precision):
    choose(model)
    job = ("train", *STEPS, f"model.precision={precision}", *settings)
    weft(*job, "run.dir=one")
    axes = [f"mesh.{axis}={size}" for axis, size in mesh.items()]
    mpirun(math.prod(mesh.values()), weft.binary, *job, *axes, "run.dir=many")
    assert_within_a_hundredth("many", "one")


@in_either
@pytest.mark.parametrize("adapter", [(), (LORA,)], ids=["full", "lora"])
def test_a_run_resumes_exactly_and_keeps_its_precision(weft, adapter, precision):
    job, chosen = ("train", *STEPS, *adapter), f"model.precision={precision}"
    weft(*job, chosen, "run.dir=whole")
    weft(*job, chosen, "run.dir=cut", "train.stop_at=2", check=False)
    assert len(column("cut", "loss")) == 2
    changed = weft(*job, "run.dir=cut", "model.precision=fp32", check=False)
    assert_refused(changed, 2, f"model.precision was {precision} and is now fp32")
    weft(*job, "run.dir=cut")
    assert_same_run("cut", "whole")


def test_a_run_keeps_the_precision_that_its_device_chose(weft):
    weft("train", *STEPS, "run.dir=run", "train.stop_at=1", check=False)
    changed = weft("train", *STEPS, "run.dir=run", BF16, check=False)
    assert_refused(changed, 2, "model.precision was fp32 and is now bf16")


@pytest.mark.parametrize(
    ("model", "ranks"),
    [("dense", 1), ("gpt2", 1), ("moe", 1), pytest.param("gpt2", 3, marks=slow)],
)
def test_a_merged_model_starts_from_the_files_own_values(weft, request, model, ranks):
    """At a rate of 0 the adapter stays at zero, so the model must come back as it was."""
    choose(model)
    weft("train", *STEPS, "run.dir=base")
    job = ("train", *FINE_TUNE, BF16, "optimizer.lr=0", "run.dir=run")
    if ranks == 1:
        weft(*job)
    else:
        request.getfixturevalue("mpirun")(ranks, weft.binary, *job, f"mesh.fsdp={ranks}")
    weft("export", "run.dir=run", "out=again/model")
    for folder in ("run", "again"):
        assert weights_file(folder).read_bytes() == weights_file("base").read_bytes()


def test_a_resume_notices_a_change_that_bf16_rounds_away(weft):
    weft("train", *STEPS, "run.dir=base")
    weft("train", *FINE_TUNE, BF16, "run.dir=run", "train.stop_at=2", check=False)
    data = bytearray(weights_file("base").read_bytes())
    data[-4] ^= 1
    weights_file("base").write_bytes(data)
    result = weft("train", *FINE_TUNE, "run.dir=run", check=False)
    assert result.returncode == 1
    assert "other frozen weights" in result.stderr


def test_a_model_is_scored_as_its_run_scored_it(weft):
    """The run narrows its master weights for each pass, and `weft eval` holds only bf16."""
    weft("train", *STEPS, BF16, "eval.path=ids.jsonl", "run.dir=run")
    scored = weft("eval", "model.path=run", *ON_IDS[1:], BF16)
    assert json.loads(scored.stdout)["loss"] == pytest.approx(column("run", "eval_loss")[-1], 1e-6)


@in_either
@pytest.mark.parametrize("adapter", [pytest.param((), marks=slow), (LORA,)], ids=["full", "lora"])
def test_references_score_as_the_starting_policy_does(weft, adapter, precision):
    weft("train", *ON_TEXT, "train.steps=2", "run.dir=base")
    job = ("train", "model.path=base", "data.seq_len=32", "train.batch_size=2", "run.threads=1")
    job += ("train.steps=3", *RATE, f"model.precision={precision}", *adapter)
    write_records("prompts.jsonl", ({"prompt": "the loom " * i} for i in (1, 2, 1, 2)))
    grpo = ("train.objective=grpo", "data.path=prompts.jsonl", "reward.pattern=[a-h]")
    weft(*job, *grpo, "grpo.beta=0.1", "grpo.max_tokens=4", "run.dir=grpo")
    assert column("grpo", "kl")[0] == 0 < column("grpo", "kl")[-1]
    assert column("grpo", "logprob_gap") == [0] * 3
    pairs = ({"prompt": "the loom ", "chosen": "wool", "rejected": "and " * i} for i in range(1, 7))
    write_records("pairs.jsonl", pairs)
    weft(*job, "train.objective=dpo", "data.path=pairs.jsonl", "run.dir=dpo")
    first, *_, last = column("dpo", "loss")
    assert first == pytest.approx(math.log(2), abs=1e-6)
    assert last < first


@slow
def test_a_mesh_stages_frozen_weights_as_one_rank_does(weft, mpirun):
    choose("moe")
    job = ("train", *STEPS, BF16, LORA, "optimizer.lr=0")
    weft(*job, "run.dir=one", "sync.dir=by-one")
    mpirun(3, weft.binary, *job, "mesh.fsdp=3", "run.dir=many", "sync.dir=by-many")
    one, many = (Path(folder, "latest/manifest.json") for folder in ("by-one", "by-many"))
    assert json.loads(many.read_text())["digest"] == json.loads(one.read_text())["digest"]
