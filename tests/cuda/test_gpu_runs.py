"""Whole runs on a GPU, against the same runs on the CPU."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from runs import (
    MODEL,
    ON_IDS,
    ON_TEXT,
    assert_refused,
    checkpoints,
    column,
    curve,
    weights,
    write_records,
)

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
def test_several_gpus(weft, on_ranks, precision, model, mesh):
    run = on_ranks(int(np.prod(list(mesh.values()))))
    axes = [f"mesh.{axis}={size}" for axis, size in mesh.items()]
    compare(run, precision, model=model, on_gpu=axes, weft=weft)


@pytest.mark.parametrize(
    "axis", ["tensor", *(pytest.param(axis, marks=slow) for axis in ("data", "fsdp", "sequence"))]
)
def test_the_hosts_of_several_gpus_run_ahead(harness, mpirun, axis):
    result = mpirun(2, mpirun.build / "tests" / "cuda_queueing", f"mesh.{axis}=2")
    assert (result.stdout + result.stderr).count("PASSED  ] 3 test") == 2


def compare_columns(run, settings, *names):
    run("train", *settings, "run.dir=cpu", "run.device=cpu")
    run("train", *settings, "run.dir=gpu", "run.device=cuda", "model.precision=fp32")
    assert min(column("gpu", "grad_norm")) > 0
    for name in ("grad_norm", *names):
        assert column("gpu", name) == pytest.approx(column("cpu", name), rel=1e-3)


@pytest.fixture
def base(weft, gpus):
    weft("train", *ON_TEXT, "run.dir=base", "train.steps=3", "run.device=cpu")
    return ("model.path=base", "data.seq_len=32", "run.threads=1", "train.batch_size=2")


@slow
@pytest.mark.parametrize("between_islands", ["fp32", "int8"])
def test_diloco(on_ranks, between_islands):
    islands = ("mesh.diloco=2", "diloco.every=2", f"diloco.precision={between_islands}")
    compare_columns(on_ranks(2), (*STEPS, *islands), "loss")
    assert np.linalg.norm(weights("gpu") - weights("cpu")) < 1e-2 * np.linalg.norm(weights("cpu"))


@slow
def test_dpo(weft, base):
    pairs = ({"prompt": "the loom ", "chosen": "wool", "rejected": "and " * i} for i in range(1, 7))
    write_records("pairs.jsonl", pairs)
    dpo = ("train.objective=dpo", "data.path=pairs.jsonl", "train.steps=3", "optimizer.lr=0.003")
    compare_columns(weft, (*base, *dpo), "loss")


@slow
def test_grpo(weft, base):
    write_records("prompts.jsonl", ({"prompt": "the loom " * i} for i in (1, 2, 1, 2)))
    grpo = ("train.objective=grpo", "data.path=prompts.jsonl", "reward.pattern=[a-h]")
    sizes = ("train.steps=2", "grpo.group_size=4", "grpo.max_tokens=4")
    compare_columns(weft, (*base, *grpo, *sizes), "reward")
    assert max(column("gpu", "logprob_gap")) < 1e-4


@slow
def test_a_gpu_stages_weights_and_another_serves_them(weft, base):
    # It loads the library, which Python cannot do in the sanitized build that other tests here use.
    from serving import PROBE, serving

    weft("train", *base, "data.path=text.txt", "train.steps=1", "sync.dir=sync", "run.device=cuda")
    replies = []
    for device in ("cpu", "cuda"):
        with serving("sync.source=sync", f"run.device={device}", "model.precision=fp32") as worker:
            replies.append(worker.complete(**PROBE, logprobs=2, min_weight_version=1))
    on_cpu, on_gpu = replies
    assert on_gpu["weight_step"] == 1
    for choice, expected in zip(on_gpu["choices"], on_cpu["choices"], strict=True):
        assert choice["text"] == expected["text"]
        logprobs = expected["logprobs"]["token_logprobs"]
        assert choice["logprobs"]["token_logprobs"] == pytest.approx(logprobs, rel=1e-4)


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


@slow
def test_a_gpu_that_fails_prints_only_true_tokens(weft, harness, base):
    ask = ("generate", "model.path=base", "prompt=the loom", "run.device=cuda")
    ask += ("generate.max_tokens=24", "generate.temperature=0")
    whole = weft(*ask, env={"HARNESS_TRACE": "trace"}).stdout
    calls = int(Path("trace").read_text().split()[-1])
    cut = weft(*ask, env={"HARNESS_FAIL_CALL": int(0.9 * calls)}, check=False)
    assert cut.returncode == 1
    assert "GPU 0 failed" in cut.stderr
    assert 0 < len(cut.stdout) < len(whole)
    assert whole.startswith(cut.stdout.removesuffix("\n"))


@slow
def test_a_server_whose_gpu_fails_ends_with_the_reason(harness, base, monkeypatch):
    from serving import PROBE, serving, wait_for

    monkeypatch.setenv("HARNESS_FAIL_CALL", "20000")
    with serving("model.path=base", "run.device=cuda") as worker:
        worker.complete(**PROBE)

        def refusal():
            status, reply = worker.ask("/v1/completions", PROBE)
            return status != 200 and reply["error"]["message"]

        assert "GPU 0 failed" in wait_for(refusal)
        assert worker.process.wait(timeout=300) == 1
        assert "weft: error: GPU 0 failed" in worker.log()
