"""Whole runs with Muon, Shampoo and SOAP: on meshes, across resumes, under LoRA, and in a plan."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from jobs import TRAIN, assert_matches
from runs import MODEL, assert_refused, assert_same_run, checkpoints, column, weights

slow = pytest.mark.slow
NAMES = ("muon", "shampoo", "soap")
# Rounding turns SOAP's basis where eigenvalues lie close, which moves weights more than losses.
WEIGHTS_WITHIN = {"muon": 1e-4, "shampoo": 1e-4, "soap": 1e-3}
LORA = ("model.config=null", "model.path=base/model", "model.lora.rank=3", "optimizer.lr=3e-3")


def train(name, *settings):
    """Blocks that the meshes cut through, with decompositions at steps 4, 6 and 9."""
    blocks = ("block_size=16", "precondition_start=4", "precondition_every=3")
    own = [f"optimizer.{setting}" for setting in blocks if name != "muon"]
    return (*TRAIN, f"optimizer.name={name}", *own, "train.steps=10", *settings)


def each_name(quick):
    cases = [pytest.param(name, marks=() if name == quick else slow) for name in NAMES]
    return pytest.mark.parametrize("name", cases)


def on_mesh(mpirun, weft, mesh, *arguments):
    sizes = [f"mesh.{size}" for size in mesh.split()]
    ranks = np.prod([int(size.split("=")[1]) for size in sizes])
    return mpirun(ranks, weft.binary, *arguments, *sizes)


QUICK = {("muon", "tensor=2"), ("shampoo", "fsdp=2 tensor=2"), ("soap", "fsdp=2")}
MESHES = ("fsdp=2", "tensor=2", "fsdp=4", "tensor=4", "fsdp=2 tensor=2", "data=2 sequence=2")


@pytest.mark.parametrize(
    ("name", "mesh"),
    [pytest.param(n, m, marks=() if (n, m) in QUICK else slow) for n in NAMES for m in MESHES],
)
def test_a_mesh_gives_the_same_run(weft, mpirun, name, mesh):
    weft(*train(name, "run.dir=one"))
    on_mesh(mpirun, weft, mesh, *train(name, "run.dir=many"))
    assert_matches("many", "one", WEIGHTS_WITHIN[name])


@pytest.mark.parametrize(
    ("name", "mesh"),
    [
        ("shampoo", "expert=2"),
        pytest.param("muon", "expert=2 tensor=2", marks=slow),
        pytest.param("soap", "expert=2 data=2", marks=slow),
        pytest.param("shampoo", "fsdp=3", marks=slow),
    ],
)
def test_experts_are_taken_one_by_one_on_any_mesh(weft, mpirun, name, mesh):
    experts = {"model_type": "mixtral", "num_local_experts": 4, "num_experts_per_tok": 2}
    Path("model.json").write_text(json.dumps({**MODEL, **experts}))
    weft(*train(name, "run.dir=one"))
    on_mesh(mpirun, weft, mesh, *train(name, "run.dir=many", "train.stop_at=7"))
    weft(*train(name, "run.dir=many"))
    assert_matches("many", "one", WEIGHTS_WITHIN[name])
    stored = stored_names("one", "momentum" if name == "muon" else "left_factor")
    assert any(".experts.*.up_proj.weight[3:4,0:" in block for block in stored)
    assert "model.layers.0.mlp.gate.weight" in stored_names("one", "second_moment")


@each_name(quick="soap")
def test_resuming_on_other_threads_changes_no_bit(weft, name):
    weft(*train(name, "run.dir=whole"))
    for stop, threads in [(3, 2), (4, 1), (7, 3), (0, 1)]:
        weft(*train(name, "run.dir=parts", f"train.stop_at={stop}", f"run.threads={threads}"))
    assert_same_run("parts", "whole")


@slow
@pytest.mark.parametrize("name", NAMES)
def test_a_checkpoint_moves_between_meshes(weft, mpirun, name):
    weft(*train(name, "run.dir=one"))
    on_mesh(mpirun, weft, "tensor=2", *train(name, "run.dir=moved", "train.stop_at=5"))
    on_mesh(mpirun, weft, "fsdp=3 tensor=1", *train(name, "run.dir=moved", "train.stop_at=8"))
    weft(*train(name, "run.dir=moved", "mesh.fsdp=1"))
    assert_matches("moved", "one", WEIGHTS_WITHIN[name])


def stored_names(folder, group):
    manifest = json.loads((checkpoints(folder)[-1] / "manifest.json").read_text())
    return [tensor["name"] for tensor in manifest["tensors"] if tensor["group"] == group]


@each_name(quick="muon")
def test_lora_trains_and_resumes_and_frozen_tensors_have_no_state(weft, name):
    weft(*TRAIN, "train.steps=1", "run.dir=base")
    weft(*train(name, *LORA, "run.dir=whole"))
    weft(*train(name, *LORA, "run.dir=parts", "train.stop_at=5"))
    weft(*train(name, *LORA, "run.dir=parts"))
    assert_same_run("parts", "whole")
    weft(*train(name, *LORA, "run.dir=still", "optimizer.lr=0"))
    assert column("whole", "loss")[-1] < column("still", "loss")[-1] - 0.002
    stored = stored_names("whole", "momentum" if name == "muon" else "first_moment")
    assert stored
    assert all(re.search(r"\.lora_[AB]\.weight\[[\d:,]+]$", block) for block in stored)


@slow
@pytest.mark.parametrize("name", NAMES)
def test_loras_replicated_factors_on_a_mesh(weft, mpirun, name):
    weft(*TRAIN, "train.steps=1", "run.dir=base")
    weft(*train(name, *LORA, "run.dir=one"))
    on_mesh(mpirun, weft, "fsdp=2 tensor=2", *train(name, *LORA, "run.dir=many"))
    if name == "soap":  # its first basis is of factors with a null space, and less well determined
        np.testing.assert_allclose(column("many", "loss"), column("one", "loss"), rtol=1e-5)
    else:
        assert_matches("many", "one")


def test_before_the_start_it_is_adamw(weft):
    weft(*TRAIN, "train.steps=10", "run.dir=adamw")
    weft(*train("shampoo", "optimizer.precondition_start=11", "run.dir=late"))
    assert_matches("late", "adamw")
    weft(*train("shampoo", "run.dir=early"))
    assert not np.allclose(weights("early"), weights("adamw"), atol=1e-3)


def test_settings_that_would_do_nothing_or_change_the_run_are_refused(weft):
    for name, key in [("adamw", "block_size"), ("muon", "precondition_every")]:
        given = (f"optimizer.name={name}", f"optimizer.{key}=8", "run.dir=never")
        assert_refused(weft(*TRAIN, *given, check=False), 2, key, name, "shampoo or soap")
    weft(*train("soap", "run.dir=run", "train.stop_at=2"))
    for change in ("name=shampoo", "block_size=8"):
        result = weft(*train("soap", "run.dir=run", f"optimizer.{change}"), check=False)
        assert_refused(result, 2, f"optimizer.{change.split('=')[0]}")


def test_without_its_module_only_the_optimizers_that_need_lapack_fail(weft):
    Path("lib").mkdir()
    for library in (weft.binary.parent.parent / "lib").glob("libweft.so*"):
        shutil.copy(library, "lib")
    alone = {"LD_LIBRARY_PATH": Path("lib").resolve()}
    weft(*train("muon", "run.dir=muon"), env=alone)
    assert_refused(weft(*train("soap", "run.dir=soap"), env=alone, check=False), 1, "LAPACKE")


def test_shampoos_state_per_rank_falls_in_proportion(weft):
    def plan(*settings):
        return json.loads(weft("plan", "model.preset=smol", *settings, "plan.format=json").stdout)

    def state(*mesh):
        return plan("optimizer.name=shampoo", *mesh)["memory"]["optimizer"]

    sides = [(576, 576), (192, 576)] * 2 + [(1024, 576), (512, 576)] * 3
    blocks = 4 * 30 * sum(2 * (rows * columns + rows**2 + columns**2) for rows, columns in sides)
    rest = 4 * 2 * (49152 + 61) * 576
    assert state() == blocks + rest
    for ranks in (2, 4, 16):
        assert state(f"mesh.fsdp={ranks}") == pytest.approx((blocks + rest) / ranks, rel=0.02)
    assert state("mesh.tensor=3") == pytest.approx((blocks + rest) / 3, rel=0.02)
    assert state("mesh.data=4") == pytest.approx(blocks / 4 + rest, rel=0.02)
    traffic = plan("optimizer.name=shampoo", "mesh.data=2", "mesh.fsdp=2")["traffic"]
    own = [(row["collective"], row["axes"]) for row in traffic if "blocks" in row["name"]]
    assert own == [("all_to_all", ["fsdp"])] * 2 + [("all_gather", ["data"])]


@slow
@pytest.mark.parametrize("ranks", [1, 4])
def test_the_plan_is_within_a_tenth_of_the_measured_peak(weft, mpirun, ranks):
    job = ("model.preset=small", "data.seq_len=32", "train.batch_size=4", "run.threads=1")
    job += ("optimizer.name=shampoo", "optimizer.block_size=256", f"mesh.fsdp={ranks}")
    run = ("data.path=synthetic", "train.steps=1", "optimizer.precondition_start=1", "run.dir=run")
    mpirun(ranks, weft.binary, "train", *job, *run)
    planned = json.loads(weft("plan", *job, "plan.format=json").stdout)["memory"]["total"]
    assert planned == pytest.approx(column("run", "peak_memory_bytes")[-1], rel=0.1)
