"""Whole runs of a mixture of experts. tests/engine and tests/reference check its arithmetic."""

import json
from pathlib import Path

import numpy as np
import policies
import pytest
from jobs import TRAIN, assert_matches
from runs import MODEL, assert_refused, assert_same_run, column, write_records

slow = pytest.mark.slow
MIXTURE = MODEL | {"model_type": "mixtral", "num_local_experts": 6, "router_aux_loss_coef": 0.1}
ROUTERS = ("balance_loss", "z_loss", "expert_load_max", "expert_load_min")


@pytest.fixture(autouse=True)
def mixture(inputs):
    Path("model.json").write_text(json.dumps(MIXTURE))


def assert_same_routing(folder, reference):
    assert_matches(folder, reference)
    for name in ROUTERS:
        np.testing.assert_allclose(column(folder, name), column(reference, name), 1e-5)


def test_each_loss_falls_when_it_is_on_and_neither_is_part_of_loss(weft):
    run = (*TRAIN, "train.steps=40", "optimizer.lr=0.01", "train.batch_size=16")
    weft(*run, "run.dir=off", "moe.balance_coef=0")
    assert "moe.balance_coef=0.1\n" in weft(*run, "run.dir=on", "moe.z_coef=0.1").stderr
    assert "balance_coef: 0.1" in Path("on/config.yaml").read_text()
    assert column("on", "loss")[0] == column("off", "loss")[0]
    for name in ("balance_loss", "z_loss"):
        assert np.mean(column("on", name)[-10:]) < 0.9 * np.mean(column("off", name)[-10:]), name


def test_a_resumed_run_is_the_same_run(weft):
    weft(*TRAIN, "run.dir=whole", "train.steps=4")
    weft(*TRAIN, "run.dir=parts", "train.steps=2")
    changed = weft(*TRAIN, "run.dir=parts", "train.steps=4", "moe.z_coef=1", check=False)
    assert_refused(changed, 2, "moe.z_coef")
    weft(*TRAIN, "run.dir=parts", "train.steps=4")
    assert_same_run("parts", "whole")
    weft("export", "run.dir=parts", "out=again")
    exported = Path("again/model.safetensors").read_bytes()
    assert exported == Path("whole/model/model.safetensors").read_bytes()


@pytest.mark.parametrize(
    ("settings", "meshes"),
    [
        ("", ["expert=2", ""]),
        pytest.param("", ["expert=2 fsdp=2", "tensor=2", "expert=3"], marks=slow),
        pytest.param("optimizer.name=muon", ["expert=2", "fsdp=2"], marks=slow),
        pytest.param("optimizer.name=shampoo", ["expert=2 fsdp=2", ""], marks=slow),
        pytest.param("model.lora.rank=2", ["expert=2", "fsdp=2"], marks=slow),
    ],
)
def test_any_mesh_resumes_any_other(weft, mpirun, settings, meshes):
    run = (*TRAIN, *settings.split(), "moe.z_coef=0.01")
    weft(*run, "run.dir=one", f"train.steps={2 * len(meshes)}")
    for index, mesh in enumerate(meshes):
        ranks = int(np.prod([int(size[-1]) for size in mesh.split()]))
        args = (*run, *(f"mesh.{size}" for size in mesh.split()), f"train.steps={2 * index + 2}")
        result = mpirun(ranks, weft.binary, *args, "run.dir=many")
        assert ("resuming after" in result.stderr) == (index > 0)
    assert_same_routing("many", "one")


def test_dpo_counts_a_row_by_its_pairs_in_any_micro_batch(weft):
    weft("train", "model.config=model.json", "data.path=text.txt", "train.steps=1", "run.dir=base")
    answers = ({"chosen": "red wool " * (1 + i % 5), "rejected": "a loom"} for i in range(24))
    write_records("pairs.jsonl", ({"prompt": "the ", **pair} for pair in answers))
    run = ("train", "model.path=base", "data.path=pairs.jsonl", "train.objective=dpo")
    run += ("data.seq_len=40", "train.batch_size=4", "train.steps=2", "run.threads=1")
    weft(*run, "run.dir=whole")
    weft(*run, "run.dir=cut", "train.micro_batch_size=1")
    assert_same_routing("cut", "whole")
    assert column("whole", "loss")[0] == pytest.approx(np.log(2), abs=1e-6)


def test_the_plan_shares_out_the_experts(weft):
    mesh = ("plan", "model.preset=tiny-moe", "mesh.expert=2", "mesh.fsdp=16", "mesh.tensor=2")
    report = json.loads(weft(*mesh, "train.batch_size=32", "plan.format=json").stdout)
    (up,) = (row for row in report["placements"] if "*.up_proj" in row["name"])
    assert (up["shape"], up["local_shape"]) == ([16, 192, 256], [8, 6, 256])
    (sent,) = (row for row in report["traffic"] if row["name"] == "tokens_to_experts")
    # In four layers, forward and backward, half of a row's four choices leave the rank.
    assert (sent["calls"], sent["bytes_sent"]) == (8, 8 * (256 * 4 // 2) * 256 * 4)
    assert "experts by expert, rows by tensor and fsdp" in weft(*mesh).stdout


@pytest.mark.parametrize(
    ("config", "settings", "status", "words"),
    [
        ({}, "mesh.expert=4", 2, "6 experts evenly; it may be 1, 2, 3 or 6"),
        (MODEL, "mesh.expert=2", 2, "this model has none"),
        (MODEL, "moe.z_coef=0", 2, "moe.z_coef has no effect"),
        ({}, "model.lora.rank=2 model.lora.targets=experts.0.w1", 2, "all of a layer's experts"),
        (
            {"num_experts_per_tok": 7},
            "",
            1,
            '"num_experts_per_tok" must be a whole number from 1 to 6',
        ),
        ({"num_experts": 5}, "", 1, "disagrees"),
        ({"num_local_experts": 5000}, "", 1, "num_local_experts"),
        ({"num_local_experts": 0}, "", 1, "num_local_experts"),
        ({"router_jitter_noise": 0.01}, "", 1, "router_jitter_noise"),
        ({"norm_topk_prob": False}, "", 1, "norm_topk_prob"),
        ({"routed_scaling_factor": 2.5}, "", 1, "routed_scaling_factor"),
        ({"use_qk_norm": True}, "", 1, "use_qk_norm"),
        ({"model_type": "qwen3_moe", "use_qk_norm": False}, "", 1, "use_qk_norm"),
        ({"router_aux_loss_coef": -1}, "", 1, "router_aux_loss_coef"),
        ({"model_type": "qwen3_moe", "mlp_only_layers": ["0"]}, "", 1, "mlp_only_layers"),
    ],
)
def test_what_cannot_work_is_said(weft, config, settings, status, words):
    Path("model.json").write_text(json.dumps(MODEL if config is MODEL else MIXTURE | config))
    result = weft(*TRAIN, "train.steps=1", "run.dir=run", *settings.split(), check=False)
    assert_refused(result, status, words)


def test_keys_that_restate_what_qwen3_does_change_nothing(weft):
    qwen = MIXTURE | {"model_type": "qwen3_moe", "num_experts_per_tok": 2}
    qwen |= {"moe_intermediate_size": 8}
    as_qwen3_coder = {"use_qk_norm": True, "qkv_bias": False, "shared_expert_intermediate_size": 0}
    for name, keys in [("plain", {}), ("wordy", as_qwen3_coder | {"norm_topk_prob": None})]:
        Path("model.json").write_text(json.dumps(qwen | keys))
        assert "does not use" not in weft(*TRAIN, "train.steps=1", f"run.dir={name}").stderr
    assert column("wordy", "grad_norm") == column("plain", "grad_norm")


def test_grpo_samples_and_scores_to_the_same_bits(weft):
    config = json.loads((policies.TASK / "config.json").read_text())
    experts = {"model_type": "mixtral", "architectures": None, "num_local_experts": 4}
    Path("model.json").write_text(json.dumps(config | experts))
    run = ("model.config=model.json", policies.SEVENS, "train.steps=3", "run.dir=run")
    weft(*policies.TRAIN, *run, "run.threads=2")
    assert column("run", "logprob_gap") == [0, 0, 0]
    assert min(column("run", "grad_norm")) > 0


@slow
def test_diloco_islands_share_out_their_own_experts(weft, mpirun):
    run = (*TRAIN, "train.steps=4", "mesh.diloco=2", "diloco.every=2")
    mpirun(2, weft.binary, *run, "run.dir=two")
    mpirun(4, weft.binary, *run, "mesh.expert=2", "run.dir=four")
    assert_same_routing("four", "two")
