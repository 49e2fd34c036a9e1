"""The commands under mpirun give what one process gives, and say it once."""

import json
import os
import re
from pathlib import Path

import pytest
from jobs import PROMPT, TRAIN, assert_matches, by_rank
from runs import MODEL, ON_TEXT, column, snapshot, write_records

slow = pytest.mark.slow


def compare(weft, mpirun, ranks, mesh, *settings):
    weft(*TRAIN, *settings, "run.dir=one")
    sizes = [f"mesh.{size}" for size in mesh.split()]
    mpirun(ranks, weft.binary, *TRAIN, *settings, *sizes, "run.dir=many")
    assert_matches("many", "one")


@pytest.mark.parametrize(
    ("ranks", "mesh"),
    [
        (2, "fsdp=2"),
        pytest.param(2, "data=2", marks=slow),
        pytest.param(2, "tensor=2", marks=slow),
        pytest.param(2, "sequence=2", marks=slow),
        pytest.param(3, "fsdp=3", marks=slow),
        pytest.param(4, "data=2 tensor=2", marks=slow),
        pytest.param(8, "fsdp=2 sequence=2 tensor=2", marks=slow),
    ],
)
def test_ten_steps_match_one_process(weft, mpirun, ranks, mesh):
    compare(weft, mpirun, ranks, mesh, "train.steps=10", "eval.fraction=0.2", "eval.every=4")


def write_documents(path, lengths):
    documents = ([(7 * i + length) % 40 for i in range(length)] for length in lengths)
    write_records(path, ({"input_ids": ids} for ids in documents))


def test_three_rows_and_one_validation_row_on_two_ranks(weft, mpirun):
    write_documents("three.jsonl", [9, 4, 6])
    write_documents("held.jsonl", [5])
    data = ["data.path=three.jsonl", "eval.path=held.jsonl", "data.packing=none"]
    compare(weft, mpirun, 2, "data=2", *data, "train.steps=2", "train.micro_batch_size=1")
    assert column("many", "tokens") == [16, 16]
    assert column("many", "eval_tokens")[-1] == 4


def test_samples_of_1_and_99_targets_weigh_the_same_on_two_ranks(weft, mpirun):
    write_documents("two.jsonl", [2, 100])
    data = ["data.path=two.jsonl", "eval.path=two.jsonl", "data.packing=none", "data.seq_len=100"]
    compare(weft, mpirun, 2, "fsdp=2", *data, "train.batch_size=2", "train.steps=2")
    assert column("many", "tokens") == [100, 100]


@slow
def test_a_short_last_batch_leaves_a_rank_without_rows(weft, mpirun):
    write_documents("five.jsonl", [8] * 5)
    data = ["data.path=five.jsonl", "data.packing=none", "train.batch_size=2"]
    compare(weft, mpirun, 2, "fsdp=2", *data, "train.epochs=2")
    assert column("many", "tokens") == [14, 14, 7] * 2


def test_a_replicated_tensor_counts_once_in_the_clip(weft, mpirun):
    """The gains of QK norms are replicated, though each rank has only its own heads' gradient."""
    Path("model.json").write_text(json.dumps({**MODEL, "model_type": "qwen3", "head_dim": 6}))
    clipped = ["optimizer.name=sgd", "optimizer.lr=10", "optimizer.grad_clip=0.01"]
    compare(weft, mpirun, 2, "tensor=2", *clipped, "train.steps=4")
    assert min(column("many", "grad_norm")) > 0.01


@pytest.mark.parametrize(
    "stages",
    [
        [(2, "mesh.tensor=2"), (3,), (1,)],
        pytest.param([(2,), (1,), (3,)], marks=slow),
        pytest.param([(4, "mesh.fsdp=2", "mesh.tensor=2"), (1,), (3,)], marks=slow),
    ],
    ids=["2-3-1", "2-1-3", "4-1-3"],
)
@pytest.mark.parametrize("source", ["config", pytest.param("command", marks=slow)])
def test_any_mesh_resumes_any_other(weft, mpirun, stages, source):
    weft(*TRAIN, "run.dir=one", f"train.steps={4 * len(stages)}")
    command = [*TRAIN, "run.dir=many"]
    for index, (ranks, *mesh) in enumerate(stages):
        args = [*command, *mesh, f"train.steps={4 * index + 4}"]
        result = mpirun(ranks, weft.binary, *args) if ranks > 1 else weft(*args)
        assert (f"resuming after step {4 * index}" in result.stderr) == (index > 0)
        command = ["train", "many/config.yaml"] if source == "config" else command
    assert_matches("many", "one")
    assert "micro_batch_size: auto" in Path("many/config.yaml").read_text()


def test_rank_0_alone_names_the_folder_learns_the_tokenizer_and_speaks(weft, mpirun):
    logged = by_rank("exec > log.$rank 2>&1")
    mpirun(2, *logged, weft.binary, "train", *ON_TEXT, "train.steps=3")
    (folder,) = Path("runs").iterdir()
    assert Path("log.1").read_text() == ""
    assert "mesh:    2 ranks: data=1 fsdp=2" in Path("log.0").read_text()
    weft("train", *ON_TEXT, "train.steps=3", "run.dir=one")
    assert_matches(folder, "one")
    weft("eval", folder / "config.yaml")  # whose mesh is not this process's


@slow
def test_a_finished_run_is_left_alone(weft, mpirun):
    args = [*TRAIN, "run.dir=run", "train.steps=2"]
    weft(*args)
    before = snapshot("run")
    assert mpirun(2, weft.binary, *args).stderr.count("has finished") == 1
    assert snapshot("run") == before


@pytest.mark.parametrize("mesh", ["mesh.tensor=2", pytest.param("mesh.fsdp=2", marks=slow)])
def test_eval_and_generate_print_one_process_s_result_once(weft, mpirun, mesh):
    weft("train", *ON_TEXT, "train.steps=20", "run.dir=run")
    evaluate = ["eval", "model.path=run", "data.path=text.txt", "run.threads=1"]
    result = json.loads(mpirun(2, weft.binary, *evaluate, mesh).stdout)
    assert result == pytest.approx(json.loads(weft(*evaluate).stdout), rel=1e-5)
    generate = [
        "generate",
        "model.path=run",
        "prompt=the",
        "generate.max_tokens=8",
        "run.threads=1",
    ]
    assert mpirun(2, weft.binary, *generate, mesh).stdout == weft(*generate).stdout


@pytest.mark.parametrize("command", ["data", pytest.param("tokenize", marks=slow)])
def test_commands_without_a_mesh_run_once(weft, mpirun, command):
    assert mpirun(2, weft.binary, command, *ON_TEXT).stdout == weft(command, *ON_TEXT).stdout


def test_a_plain_command_never_loads_mpi(weft, mpirun):
    args, missing = [*TRAIN, "train.steps=1"], {"WEFT_MPI_MODULE": "missing.so"}
    weft(*args, env=missing)
    assert "missing.so" in mpirun(2, weft.binary, *args, env=missing | PROMPT, check=False).stderr


# ---- Sharing a host ----

AUTOMATIC = (*TRAIN, "run.threads=auto", "train.steps=1")
UNSET = {"OMP_NUM_THREADS": None}


def threads(result):
    return int(re.search(r"device: .* (\d+) thread", result.stderr)[1])


def test_ranks_divide_the_cores(weft, mpirun):
    cores = threads(weft(*AUTOMATIC, env=UNSET))
    result = mpirun(2, weft.binary, *AUTOMATIC, env=UNSET)
    assert threads(result) == max(cores // 2, 1)
    assert "warning" not in result.stderr


@slow
def test_too_many_threads_are_pointed_out(weft, mpirun):
    cores = threads(weft(*AUTOMATIC, env=UNSET))
    result = mpirun(2, weft.binary, *AUTOMATIC, f"run.threads={cores + 1}")
    assert result.stderr.count("more than this host has cores for") == 1


def test_a_binding_that_leaves_cores_idle_is_pointed_out(weft, mpirun):
    cores = threads(weft(*AUTOMATIC, env=UNSET))
    if cores < 2:
        pytest.skip("needs two cores")
    bound = ["taskset", "-c", min(os.sched_getaffinity(0)), weft.binary]
    result = mpirun(1, *bound, *AUTOMATIC, env=UNSET)
    assert threads(result) == 1
    assert f"--map-by slot:PE={cores}" in result.stderr
    assert f"--cpus-per-task={cores}" in result.stderr
