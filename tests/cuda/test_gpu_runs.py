"""Whole runs on a GPU, against the same runs on the CPU."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from runs import MODEL, ON_IDS, ON_TEXT, assert_refused, checkpoints, column, curve, weights

MOE = {
    "model_type": "qwen3_moe",
    "head_dim": 8,
    "num_experts": 4,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 16,
    "norm_topk_prob": True,
    "router_aux_loss_coef": 0.01,
}
GPT2 = {"model_type": "gpt2", "n_embd": 24, "n_layer": 1, "n_head": 3, "n_positions": 32}
GPT2 |= {"vocab_size": 301, "attn_pdrop": 0, "embd_pdrop": 0, "resid_pdrop": 0}
MODELS = {"dense": MODEL, "moe": MODEL | MOE, "gpt2": GPT2}
STEPS = (*ON_IDS, "train.steps=3", "optimizer.lr=0.01", "optimizer.warmup_steps=0")
TOLERANCES = {"fp32": 1e-4, "bf16": 0.02}
slow = pytest.mark.slow


def compare(run, precision, *, model="dense", both=(), on_gpu=(), weft):
    Path("model.json").write_text(json.dumps(MODELS[model]))
    weft("train", *STEPS, *both, "run.dir=cpu", "run.device=cpu")
    gpu = ("run.dir=gpu", "run.device=cuda", f"model.precision={precision}")
    assert "cuda (" in run("train", *STEPS, *both, *on_gpu, *gpu).stderr
    # A model that starts at random has much the same loss whatever is wrong; its gradient has not.
    for name in ("loss", "grad_norm"):
        assert column("gpu", name) == pytest.approx(column("cpu", name), rel=TOLERANCES[precision])


@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize("model", MODELS)
def test_three_steps_give_the_cpus_losses(weft, gpus, model, precision):
    compare(weft, precision, model=model, on_gpu=["train.micro_batch_size=2"], weft=weft)
    if precision == "bf16":
        assert column("gpu", "loss") != pytest.approx(column("cpu", "loss"), rel=1e-6)


@pytest.mark.parametrize(
    ("precision", "settings"),
    [
        ("bf16", "model.lora.rank=2 model.lora.targets=[q_proj,lm_head] model.recompute=1"),
        ("fp32", "optimizer.name=muon"),
        pytest.param("fp32", "optimizer.name=shampoo optimizer.precondition_start=2", marks=slow),
        pytest.param("fp32", "optimizer.name=soap", marks=slow),
        pytest.param("bf16", "optimizer.name=sgd model.compile=false", marks=slow),
    ],
)
def test_other_ways_to_train(weft, gpus, precision, settings):
    compare(weft, precision, both=settings.split(), weft=weft)


@pytest.mark.parametrize(
    ("precision", "model", "mesh"),
    [
        ("bf16", "dense", {"fsdp": 2}),
        ("fp32", "moe", {"expert": 2}),
        pytest.param("fp32", "gpt2", {"fsdp": 3}, marks=slow),
        pytest.param("fp32", "dense", {"data": 2, "tensor": 2}, marks=slow),
        pytest.param("bf16", "dense", {"sequence": 2, "tensor": 2}, marks=slow),
        pytest.param("bf16", "moe", {"expert": 2, "fsdp": 2}, marks=slow),
        pytest.param("bf16", "moe", {"sequence": 2, "tensor": 2}, marks=slow),
    ],
)
def test_several_gpus(weft, mpirun, gpus, precision, model, mesh):
    ranks = int(np.prod(list(mesh.values())))
    if ranks > gpus:
        pytest.skip(f"needs {ranks} GPUs, and this machine has {gpus}")

    def run(*arguments):
        return mpirun(ranks, weft.binary, *arguments)

    axes = [f"mesh.{axis}={size}" for axis, size in mesh.items()]
    compare(run, precision, model=model, on_gpu=axes, weft=weft)


def test_a_run_moves_between_the_devices_and_resumes_exactly_on_one(weft, gpus):
    weft("train", *STEPS, "run.dir=whole")
    weft("train", *STEPS, "run.dir=stopped", "train.stop_at=1")
    shutil.copytree("stopped", "moved")
    weft("train", *STEPS, "run.dir=stopped")
    assert curve("stopped") == curve("whole")
    assert np.array_equal(weights("stopped"), weights("whole"))
    assert (
        "cpu ("
        in weft("train", *STEPS, "run.dir=moved", "train.stop_at=2", "run.device=cpu").stderr
    )
    assert "cuda (" in weft("train", *STEPS, "run.dir=moved").stderr
    assert column("moved", "grad_norm") == pytest.approx(column("whole", "grad_norm"), rel=0.02)


def test_generation_follows_the_cpu(weft, gpus):
    weft("train", *ON_TEXT, "run.dir=run", "train.steps=40", "optimizer.lr=0.01", "run.device=cpu")
    ask = (
        "generate",
        "model.path=run",
        "prompt=the loom",
        "generate.max_tokens=8",
        "generate.seed=1",
    )
    for sampling in ("generate.temperature=0", "generate.top_p=0.8"):
        expected = weft(*ask, sampling, "run.device=cpu").stdout
        assert weft(*ask, sampling, "run.device=cuda", "model.precision=fp32").stdout == expected
    # Rounding may change a later word, and everything after it.
    assert weft(*ask, sampling, "run.device=cuda").stdout[:4] == expected[:4]


def test_without_a_gpu_cuda_is_one_clear_message(weft, gpus):
    hidden = {"WEFT_CUDA_MODULE": None, "CUDA_VISIBLE_DEVICES": ""}
    result = weft("train", *STEPS, "run.dir=run", "run.device=cuda", env=hidden, check=False)
    assert_refused(result, 1, "run.device=cuda cannot be used", "NVIDIA driver")
    assert not Path("run").exists()
    assert "GPU" not in weft("train", *STEPS, env=hidden).stderr


def test_a_gpu_that_computes_wrongly_is_not_used(weft, harness):
    wrong = {"HARNESS_WRONG": 1}
    assert_refused(
        weft("train", *STEPS, "run.device=cuda", env=wrong, check=False), 1, "self-check"
    )
    said = weft("train", *STEPS, env=wrong).stderr
    assert "fails its self-check" in said
    assert "cpu (" in said


def test_too_little_memory_is_reported_before_training(weft, harness):
    big = ("train.batch_size=20000", "train.micro_batch_size=20000", "data.path=synthetic")
    result = weft(
        "train", *STEPS, *big, "run.dir=run", env={"HARNESS_MEMORY_MIB": 700}, check=False
    )
    assert_refused(result, 1, "not enough memory", "train.micro_batch_size")
    assert not Path("run").exists()


@pytest.mark.parametrize(
    "share", [pytest.param(i / 16, marks=[] if i == 9 else slow) for i in range(6, 16)]
)
def test_a_gpu_that_fails_leaves_only_true_checkpoints(weft, harness, share):
    """The harness's calls are counted first, to know where the failure should fall."""
    every = (*STEPS, "checkpoint.every=1", "checkpoint.keep=0", "run.device=cuda")
    weft("train", *every, "run.dir=whole", env={"HARNESS_TRACE": "trace"})
    calls = int(Path("trace").read_text().split()[-1])
    failing = {"HARNESS_FAIL_CALL": int(share * calls)}
    assert_refused(
        weft("train", *every, "run.dir=run", env=failing, check=False), 1, "GPU 0 failed"
    )
    for saved, true in zip(checkpoints("run"), checkpoints("whole"), strict=False):
        for file in true.glob("*.safetensors"):
            assert (saved / file.name).read_bytes() == file.read_bytes()
    assert not Path("run/model").exists()
    weft("train", *every, "run.dir=run")
    assert np.array_equal(weights("run"), weights("whole"))
