"""Whatever happens to one rank, all stop, the cause is said once, and the run can go on."""

import fcntl
import json
import os
import resource
import signal
import time
from pathlib import Path

import pytest
from jobs import ENDLESS, PROMPT, TRAIN, errors, on_rank, process_of, running
from runs import assert_same_run, checkpoints, metrics, wait_for_step

slow = pytest.mark.slow


def assert_failed(mpirun, command, status, *words, ranks=2):
    result = mpirun(ranks, *command, check=False, env=PROMPT, timeout=120)
    assert (result.returncode, len(errors(result.stderr))) == (status, 1), result.stderr
    for word in words:
        assert word in errors(result.stderr)[0]


def assert_resumes(weft, mpirun):
    """Leaves the endless run in run/ going for a while, and compares it with an unbroken one."""
    last = len(metrics("run")) + 5
    with running(mpirun, 2, weft.binary, *ENDLESS) as job:
        wait_for_step("run", last, job)
        os.kill(process_of(0), signal.SIGUSR1)
        assert "resuming after step" in job.communicate(timeout=120)[1]
    mpirun(2, weft.binary, *TRAIN, "run.dir=whole", f"train.steps={last}")
    losses = [[line["loss"] for line in metrics(run)[:last]] for run in ("run", "whole")]
    assert losses[0] == losses[1]


# ---- At the start ----


@pytest.mark.parametrize(
    ("setting", "status", "words"),
    [
        ("mesh.fsdp=3", 2, "would fit: mesh.fsdp=2"),
        pytest.param("train.stesp=1", 2, "train.steps", marks=slow),
        pytest.param("data.path=missing.txt", 1, "missing.txt", marks=slow),
    ],
)
def test_bad_input_is_refused_once(weft, mpirun, setting, status, words):
    assert_failed(mpirun, [weft.binary, *ENDLESS, "data.cache_dir=cache", setting], status, words)
    assert not Path("run").exists() and not Path("cache").exists()


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("train.seed=1", "ranks 0 and 1 differ in train.seed"),
        pytest.param("train.seed=x", "rank 1: train.seed cannot be", marks=slow),
    ],
)
def test_ranks_with_different_settings_are_caught(weft, mpirun, setting, words):
    assert_failed(mpirun, [*on_rank(1, f'set -- "$@" {setting}'), weft.binary, *ENDLESS], 2, words)
    assert not Path("run").exists()


def copy_inputs(folder):
    Path(folder).mkdir()
    for name in ("model.json", "ids.jsonl"):
        Path(folder, name).write_bytes(Path(name).read_bytes())


@pytest.mark.parametrize("command", ["train", pytest.param("eval", marks=slow)])
def test_ranks_with_different_data_are_caught(weft, mpirun, command):
    copy_inputs("elsewhere")
    with Path("elsewhere/ids.jsonl").open("a") as data:
        print(json.dumps({"input_ids": [1, 2]}), file=data)
    args = [weft.binary, command, *TRAIN[1:], f"run.dir={Path('run').absolute()}"]
    assert_failed(mpirun, [*on_rank(1, "cd elsewhere"), *args], 2, "0 and 1 differ", "data.path")
    assert not Path("run").exists()


@slow
def test_a_run_dir_that_the_ranks_do_not_share_is_refused(weft, mpirun):
    copy_inputs("elsewhere")
    assert_failed(
        mpirun, [*on_rank(1, "cd elsewhere"), weft.binary, *ENDLESS], 1, "rank 1", "share"
    )


@slow
def test_preparing_the_data_may_outlast_the_time_out(weft, mpirun):
    args = [*TRAIN, "train.steps=1", "data.cache_dir=cache"]
    weft(*args)
    (lock,) = Path("cache").rglob(".lock")
    (lock.parent / "files").rename("discarded")
    with lock.open() as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        with running(mpirun, 2, weft.binary, *args, "mesh.timeout=3") as job:
            assert "Waiting for another process" in "".join(take_until(job.stderr, "Waiting"))
            time.sleep(4)
            fcntl.flock(held, fcntl.LOCK_UN)
            stderr = job.communicate(timeout=120)[1]
    assert job.returncode == 0, stderr


def take_until(lines, word):
    for line in lines:
        yield line
        if word in line:
            return


# ---- While training ----


@pytest.mark.parametrize(
    ("rank", "number"),
    [
        (1, signal.SIGTERM),
        pytest.param(0, signal.SIGINT, marks=slow),
        pytest.param("launcher", signal.SIGUSR1, marks=slow),
    ],
)
def test_a_signal_to_any_rank_saves_and_stops_all(weft, mpirun, rank, number):
    with running(mpirun, 2, weft.binary, *ENDLESS, "train.micro_batch_size=1") as job:
        wait_for_step("run", 3, job)
        os.kill(job.pid if rank == "launcher" else process_of(rank), number)
        stderr = job.communicate(timeout=120)[1]
    step = len(metrics("run"))
    may_lose_status = rank == "launcher" and mpirun.is_mpich()
    assert job.returncode == 128 + number or (may_lose_status and job.returncode == 0), stderr
    assert stderr.count("stopping: saving") == stderr.count(f"stopped after step {step};") == 1
    assert [int(path.name.removeprefix("step-")) for path in checkpoints("run")] == [step]


@slow
def test_a_run_resumed_on_the_same_mesh_is_the_same_bit_for_bit(weft, mpirun):
    for folder, steps in [("whole", 9), ("run", 4), ("run", 9)]:
        mpirun(2, weft.binary, *TRAIN, f"run.dir={folder}", f"train.steps={steps}")
    assert_same_run("run", "whole")


@slow
@pytest.mark.parametrize("rank", [0, 1])
def test_a_killed_rank_ends_the_job_and_the_same_command_resumes(weft, mpirun, rank):
    with running(mpirun, 2, weft.binary, *ENDLESS, "checkpoint.every=2") as job:
        wait_for_step("run", 7, job)
        os.kill(process_of(rank), signal.SIGKILL)
        job.communicate(timeout=120)
    assert job.returncode != 0
    assert_resumes(weft, mpirun)


@slow
@pytest.mark.parametrize("rank", [0, 2])
def test_a_rank_that_stops_answering_trips_the_time_out(weft, mpirun, rank):
    with running(mpirun, 3, weft.binary, *ENDLESS, "mesh.timeout=5") as job:
        wait_for_step("run", 2, job)
        os.kill(process_of(rank), signal.SIGSTOP)
        stderr = job.communicate(timeout=120)[1]
    assert (job.returncode, len(errors(stderr))) == (1, 1), stderr
    assert "has not answered for 5 seconds" in errors(stderr)[0]


def fill_disk(rank):
    """From here on that rank cannot write a file past its first hundred bytes."""
    resource.prlimit(process_of(rank), resource.RLIMIT_FSIZE, (100, 100))


@pytest.mark.parametrize("rank", [0, pytest.param(1, marks=slow)])
def test_a_write_that_fails_on_one_rank_stops_all(weft, mpirun, rank):
    with running(
        mpirun, 2, weft.binary, *ENDLESS, "checkpoint.every=2", "checkpoint.keep=1"
    ) as job:
        wait_for_step("run", 7, job)
        fill_disk(rank)
        stderr = job.communicate(timeout=120)[1]
    assert (job.returncode, len(errors(stderr))) == (1, 1), stderr
    assert f"rank {rank}: " in errors(stderr)[0]
    assert "too large" in errors(stderr)[0]
    if rank == 1:
        assert_resumes(weft, mpirun)


def test_divergence_ends_every_rank(weft, mpirun):
    diverging = ["optimizer.name=sgd", "optimizer.lr=1e30", "optimizer.grad_clip=0"]
    command = [weft.binary, *ENDLESS, *diverging]
    assert_failed(mpirun, command, 1, "weft: error: training has diverged")
