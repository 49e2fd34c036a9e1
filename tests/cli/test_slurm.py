"""Jobs on a real Slurm of one node."""

import ctypes
import os
import re
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest
from jobs import TRAIN, errors
from runs import (
    assert_refused,
    assert_same_run,
    checkpoints,
    column,
    started,
    wait_for_step,
    wait_until,
    weights_file,
)

from weft import _abi, _settings
from weft._library import lib

RUN = (*TRAIN[1:], "checkpoint.every=0")
JOB = ("submit", *RUN, "run.dir=run")
STEPS = 600
ENDLESS = "train.steps=100000000"


def log(folder="run"):
    path = Path(folder, "slurm/job.log")
    return path.read_text() if path.exists() else ""


def shown(slurm, job):
    """What scontrol says of a job, for the fields whose values have no spaces."""
    return dict(re.findall(r"(\S+?)=(\S*)", slurm("scontrol", "show", "job", job)))


@contextmanager
def waited_for(weft, slurm, *settings):
    """A `weft submit` that waits, and its job's id."""
    with started(weft, *JOB, "submit.wait=true", *settings, stdout=subprocess.PIPE) as waiting:
        line = next(line for line in waiting.stderr if line.startswith("submitted job"))
        yield waiting, line.split()[2].rstrip(";")


def ranks_of(slurm, job):
    found = []
    for line in slurm("scontrol", "listpids", job, check=False).splitlines()[1:]:
        process = Path("/proc", line.split()[0])
        try:
            if process.joinpath("cmdline").read_bytes().split(b"\0")[1:2] == [b"train"]:
                found.append(int(process.name))
        except (FileNotFoundError, ProcessLookupError):
            continue
    return found


def is_pending(process, number):
    mask = re.search(r"ShdPnd:\s*(\w+)", Path(f"/proc/{process}/status").read_text())[1]
    return int(mask, 16) >> (number - 1) & 1


@contextmanager
def held_until(number, slurm, job, waiting, ranks=2):
    """Holds the job's ranks in mid-run until that signal has reached them, so that however slow
    Slurm is, the run cannot finish first."""
    slurm.wait_until(lambda: "start 1" in log() or waiting.poll() is not None)
    assert wait_until(lambda: len(ranks_of(slurm, job)) == ranks, waiting), log()
    processes = ranks_of(slurm, job)
    wait_for_step("run", 3, waiting)
    for process in processes:
        os.kill(process, signal.SIGSTOP)
    try:
        yield
        slurm.wait_until(lambda: all(is_pending(process, number) for process in processes))
    finally:
        for process in processes:
            os.kill(process, signal.SIGCONT)


def assert_resumed_to_the_same_weights(weft, mpirun, waiting, steps=STEPS):
    mpirun(2, weft.binary, "train", *RUN, f"train.steps={steps}", "run.dir=whole")
    told = waiting.communicate()[1]
    assert waiting.returncode == 0, told
    stopped = re.search(r"stopped after step (\d+)", told)
    assert stopped and 3 <= int(stopped[1]) < steps, told
    assert f"resuming after step {stopped[1]}\n" in told and "2 ranks" in told
    assert "resumes when it is requeued" in told and "resume with" not in told
    assert_same_run("run", "whole")


def test_the_cluster_keeps_to_loopback(slurm):
    daemons = [f"pid={daemon.pid}," for daemon in slurm.daemons]
    listeners = slurm("ss", "--listening", "--tcp", "--numeric", "--processes").splitlines()
    own = [line.split()[3] for line in listeners if any(daemon in line for daemon in daemons)]
    assert [place.split(":")[0] for place in own] == ["127.0.0.1"] * 2


def test_a_requeued_job_gets_the_uninterrupted_weights(weft, mpirun, slurm):
    with waited_for(weft, slurm, "slurm.tasks=2", f"train.steps={STEPS}") as (waiting, job):
        with held_until(signal.SIGUSR1, slurm, job, waiting):
            slurm("scancel", "--batch", "--signal=USR1", job)  # as before the time limit
        assert_resumed_to_the_same_weights(weft, mpirun, waiting)
    assert (slurm.field(job, "State"), slurm.field(job, "RestartCnt")) == ("COMPLETED", "1")


@pytest.mark.slow
@pytest.mark.parametrize("partition", ["main", "abrupt"])
def test_a_preempted_job_saves_and_resumes(weft, mpirun, slurm, partition):
    settings = ("slurm.tasks=2", "train.steps=2000", f"slurm.partition={partition}")
    with waited_for(weft, slurm, *settings) as (waiting, job):
        wait_for_step("run", 3, waiting)
        slurm("sbatch", "--partition=urgent", f"--ntasks={slurm.cpus}", "--wrap=true")
        assert_resumed_to_the_same_weights(weft, mpirun, waiting, 2000)
    assert slurm.field(job, "RestartCnt") == "1"


@pytest.mark.slow
def test_slurms_own_warning_of_the_time_limit_requeues_each_time(weft, slurm):
    """Slurm warns up to 30 s early, and a warning is lost if the job's script has not begun."""
    job = weft(*JOB, ENDLESS, "slurm.time=2m", "slurm.signal_seconds=80").stdout.strip()
    slurm.wait_until(lambda: log().count("requeuing") == 2)
    first, second = map(int, re.findall(r"stopped after step (\d+)", log())[:2])
    assert 0 < first < second and f"resuming after step {first}\n" in log()
    assert "DUE TO TIME LIMIT" not in log() and job in slurm.jobs()


@pytest.mark.slow
def test_a_job_that_reaches_the_limit_itself_is_requeued(weft, slurm):
    job = weft(*JOB, ENDLESS, "slurm.time=10m", "slurm.signal_seconds=0").stdout.strip()
    slurm.wait_until(lambda: "step 1/" in log())
    slurm("scontrol", "update", f"JobId={job}", "EndTime=now+1")
    slurm.wait_until(lambda: "start 2" in log() or job not in slurm.jobs())
    assert "DUE TO TIME LIMIT" in log() and "start 2" in log() and checkpoints("run")


@pytest.mark.slow
def test_a_job_that_gets_nowhere_gives_up(weft, slurm):
    # Starting takes for ever, since the model's config is now a pipe that nobody writes to.
    with waited_for(weft, slurm, "slurm.options=--hold") as (waiting, job):
        Path("model.json").unlink()
        os.mkfifo("model.json")
        slurm("scontrol", "release", job)
        for start in (1, 2, 3):
            slurm.wait_until(lambda n=start: f"start {n}" in log() and ranks_of(slurm, job))
            slurm("scancel", "--batch", "--signal=USR1", job)
        assert "3 starts in a row left no new checkpoint" in errors(waiting.communicate()[1])[0]
    assert (waiting.returncode, slurm.field(job, "State")) == (1, "FAILED")


def test_a_cancelled_job_saves_and_stays_cancelled(weft, slurm):
    with waited_for(weft, slurm, "slurm.tasks=2", ENDLESS) as (waiting, job):
        wait_for_step("run", 3, waiting)
        slurm("scancel", job)
        assert "ended as CANCELLED" in errors(waiting.communicate()[1])[0]
    assert (waiting.returncode, slurm.field(job, "RestartCnt")) == (1, "0")
    assert [int(path.name[5:]) for path in checkpoints("run")] == column("run", "step")[-1:], log()


def test_a_failed_job_is_not_requeued_and_says_why(weft, slurm):
    with waited_for(weft, slurm, "slurm.tasks=2", "slurm.options=--hold") as (waiting, job):
        Path("ids.jsonl").unlink()
        slurm("scontrol", "release", job)
        (error,) = errors(waiting.communicate()[1])
    assert waiting.returncode == 1 and f"job {job} failed" in error and "ids.jsonl" in error
    assert (slurm.field(job, "State"), slurm.field(job, "RestartCnt")) == ("FAILED", "0")


def test_tasks_that_mpi_does_not_join_do_not_train_apart(weft, slurm):
    """This cluster's default for srun is no MPI at all."""
    result = weft(*JOB, "slurm.tasks=2", "slurm.launcher=srun", "submit.wait=true", check=False)
    assert result.returncode == 1 and not Path("run/run.json").exists()
    assert "tasks: 2, launcher: srun" in log() and "MPI" in log()


@pytest.mark.slow
def test_when_no_launcher_works_each_says_why(weft, slurm):
    broken = "slurm.environment=WEFT_MPI_MODULE=/absent.so"
    result = weft(*JOB, "slurm.tasks=2", broken, "submit.wait=true", check=False)
    assert result.returncode == 1 and "no launcher could start 2 ranks" in errors(result.stderr)[0]
    assert re.findall(r"---- slurm.launcher=(\w+)", log()) == ["pmix", "pmi2", "srun", "mpirun"]
    assert "/absent.so" in result.stderr and not Path("run/run.json").exists()


# As MPICH's does at times.
LOSING_THE_STATUS = """trap 'kill -USR1 $!' USR1
{} "$@" &
while kill -0 $! 2>/dev/null; do wait $!; done
exit 0"""


@pytest.mark.slow
@pytest.mark.parametrize("script", ['exec {} "$@"', LOSING_THE_STATUS], ids=["own", "lossy"])
def test_mpirun_can_start_the_ranks_and_passes_the_warning_on(
    weft, mpirun, slurm, monkeypatch, script
):
    Path("bin").mkdir()
    Path("bin/mpirun").write_text(f"#!/bin/sh\n{script.format(mpirun.binary)}\n")
    Path("bin/mpirun").chmod(0o755)
    monkeypatch.setenv("PATH", str(Path("bin").resolve()), prepend=os.pathsep)
    settings = ("slurm.tasks=2", "slurm.launcher=mpirun", "slurm.requeue=false", ENDLESS)
    with waited_for(weft, slurm, *settings) as (waiting, job):
        wait_for_step("run", 3, waiting)
        slurm("scancel", "--batch", "--signal=USR1", job)
        told = waiting.communicate()[1]
    assert "2 ranks" in told and "stopped after step" in told and checkpoints("run")
    assert "exit status 138" in errors(told)[0] and slurm.field(job, "RestartCnt") == "0"


def test_a_program_can_give_up_the_wait_and_keep_the_job(slurm):
    words = (*JOB[1:], "submit.wait=true", "slurm.options=--hold")
    settings = _settings.to_native([dict(word.split("=", 1) for word in words)])
    answers = iter([False, False, True])
    stop = _abi.should_stop_fn(lambda _: next(answers))
    result = _abi.weft_submit_result()
    lib.weft_submit(result, settings, _abi.weft_submit_options(should_stop=stop))
    assert not result.finished and not list(answers)
    assert slurm.field(result.job_id, "State") == "PENDING"
    assert ctypes.string_at(result.script) == Path("run/slurm/job.sh").read_bytes()


def test_slurm_gets_the_resources_whatever_the_shell_prefers(weft, slurm):
    wanted = (
        "nodes=1 tasks=2 cpus_per_task=3 memory_per_task=1.5G gpus_per_task=1 time=90m nice=7 "
        "partition=abrupt account=looms name=mine options=[--hold,--comment=x]"
    )
    env = {"SBATCH_PARTITION": "urgent", "SBATCH_TIMELIMIT": "5", "SBATCH_WAIT": "1"}
    job = weft(*JOB, *(f"slurm.{setting}" for setting in wanted.split()), env=env).stdout.strip()
    expected = {
        "NumTasks": "2",
        "CPUs/Task": "3",
        "MinMemoryCPU": "512M",
        "TimeLimit": "01:30:00",
        "Nice": "7",
        "Partition": "abrupt",
        "Account": "looms",
        "JobName": "mine",
        "Comment": "x",
        "Requeue": "1",
    }
    got = shown(slurm, job)
    assert expected.items() <= got.items()
    assert (got["TresPerTask"], got["TresBind"]) in [
        ("gres:gpu:1", "gpu:none"),  # as Slurm 22.05 spells them
        ("cpu=3,gres/gpu=1", "gres/gpu:none"),  # and 24.11
    ]


@pytest.mark.parametrize(
    ("setting", "why"),
    [("slurm.partition=absent", "invalid partition"), ("slurm.memory_per_task=1T", "emory")],
)
def test_a_refusal_gives_slurms_reason_and_leaves_nothing(weft, slurm, setting, why):
    assert_refused(weft(*JOB, setting, check=False), 1, "Slurm refused the job", why)
    assert not Path("run").exists()


@pytest.mark.parametrize(
    "odd", ["a b'c\"d $(touch bad) `touch bad` #x %j 5% é;*", "e\\f\\\\ %j \\"]
)
def test_awkward_text_stays_text_in_a_printed_script(weft, slurm, odd):
    """Straight to sbatch, so that only its reading of the directives counts."""
    home, data = Path(odd).resolve(), f"{odd}\n#SBATCH --hold\n.jsonl"
    (home / odd / "slurm").mkdir(parents=True)
    Path("ids.jsonl").rename(home / data)
    Path("model.json").rename(home / "model.json")
    settings = (
        f"run.dir={odd}",
        f"data.path={data}",
        f"slurm.environment=XDG_CACHE_HOME={home}/{data},c",
    )
    printed = weft("submit", *RUN, *settings, "train.steps=2", "submit.print=true", cwd=home)
    Path("job.sh").write_text(printed.stdout)
    job = slurm("sbatch", "--parsable", "job.sh")
    assert slurm.wait_for_end(job) == "COMPLETED", log(home / odd)
    assert slurm.field(job, "Name") == odd
    assert weights_file(home / odd).exists() and "done in" in log(home / odd)
    assert (home / f"{data},c" / "weft").is_dir()
    assert not list(Path().rglob("bad"))
