"""`weft plan`. tests/engine/test_mesh.c checks its traffic against the counters."""

import json
from pathlib import Path

import pytest
from runs import assert_refused, column

LLAMA_8B = {
    "model_type": "llama",
    "vocab_size": 128256,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "max_position_embeddings": 131072,
    "tie_word_embeddings": False,
}
PARAMETERS = 8_030_261_248
LARGE = ("model.config=8b.json", "data.seq_len=4096", "train.batch_size=1024", "run.threads=2")
KINDS = ("weights", "gradients", "optimizer", "activations", "communication", "process")


@pytest.fixture
def plan(weft):
    Path("8b.json").write_text(json.dumps(LLAMA_8B))
    return lambda *args: json.loads(weft("plan", *args, "plan.format=json").stdout)


def test_a_large_model_on_a_thousand_ranks(weft, plan):
    mesh = ("mesh.fsdp=64", "mesh.tensor=16", "plan.memory_gib=80")
    report = plan(*LARGE, *mesh)
    memory = report["memory"]
    assert (report["ranks"], report["parameters"], report["fits"]) == (1024, PARAMETERS, True)
    assert memory["weights"] == pytest.approx(4 * PARAMETERS / 1024, rel=0.05)
    assert memory["optimizer"] == 2 * memory["gradients"] == 2 * memory["weights"]
    assert memory["checkpoint_copy"] == pytest.approx(12 * PARAMETERS / 1024, rel=0.001)
    assert memory["total"] == sum(memory[kind] for kind in KINDS)
    placements = {row.pop("name"): row for row in report["placements"]}
    assert len(placements) == 12
    assert placements["model.layers.*.mlp.down_proj.weight"] == {
        "shape": [4096, 14336],
        "local_shape": [64, 896],
        "spec": [["fsdp"], ["tensor"]],
        "count": 32,
        "frozen": False,
    }
    text = weft("plan", *LARGE, *mesh).stdout
    for words in ["1,024 ranks", "rows by fsdp, columns by tensor", "reduce_scatter", "It fits"]:
        assert words in text


@pytest.mark.parametrize(
    ("start", "expected"),
    [
        ("mesh.fsdp=64 train.micro_batch_size=8", {"train.micro_batch_size", "model.recompute"}),
        ("mesh.data=64 plan.memory_gib=24", {"mesh.fsdp", "mesh.tensor", "model.recompute"}),
    ],
)
def test_each_remedy_fits_as_it_says(plan, start, expected):
    start = (*LARGE, "plan.memory_gib=80", *start.split())
    report = plan(*start)
    assert not report["fits"]
    assert {key for remedy in report["remedies"] for key in remedy["settings"]} >= expected
    for remedy in report["remedies"]:
        changes = [f"{key}={value}" for key, value in remedy["settings"].items()]
        changed = plan(*start, f"train.micro_batch_size={report['micro_batch_size']}", *changes)
        assert (changed["fits"], changed["ranks"]) == (True, remedy["ranks"])
        assert changed["memory"]["total"] == remedy["total"]


@pytest.mark.usefixtures("plan")
def test_what_cannot_work_is_said(weft):
    assert_refused(weft("plan", *LARGE, "mesh.tensor=3", check=False), 2, "would fit: mesh.fsdp=3")
    too_many = ("mesh.data=1048576", "mesh.fsdp=1048576")
    assert_refused(weft("plan", *LARGE, *too_many, check=False), 2, "ranks")
    assert "No change" in weft("plan", "model.preset=micro", "plan.memory_gib=0.001").stdout
    assert "raise train.batch_size to 16" in weft("plan", "mesh.data=16").stdout


@pytest.mark.slow
@pytest.mark.parametrize("ranks", [1, 4])
def test_the_total_is_within_a_tenth_of_the_measured_peak(weft, mpirun, plan, ranks):
    job = ("model.preset=smol", "data.seq_len=128", "train.batch_size=4", "run.threads=1")
    job += (f"mesh.fsdp={ranks}",)
    train = ("train", *job, "data.path=synthetic", "train.steps=2", "run.dir=run")
    mpirun(ranks, weft.binary, *train) if ranks > 1 else weft(*train)
    measured = column("run", "peak_memory_bytes")[-1]
    assert plan(*job)["memory"]["total"] == pytest.approx(measured, rel=0.1)


def test_staging_adds_what_the_plan_says(weft, plan):
    job = ("model.preset=tiny", "data.seq_len=16", "train.batch_size=1", "run.threads=1")
    totals, peaks = [], []
    for folder, sync in (("plain", ()), ("staged", ("sync.dir=sync",))):
        weft("train", *job, *sync, "data.path=synthetic", "train.steps=2", f"run.dir={folder}")
        peaks.append(column(folder, "peak_memory_bytes")[-1])
        totals.append(plan(*job, *sync)["memory"]["total"])
    assert totals[1] - totals[0] == pytest.approx(peaks[1] - peaks[0], rel=0.2)
    narrow = plan(*job, "sync.dir=sync", "sync.dtype=bf16")["memory"]
    assert 2 * narrow["staging"] == totals[1] - totals[0]
