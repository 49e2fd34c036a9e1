"""`weft check`: how a case's steps run, and that nothing outlives them."""

import os
import signal
import subprocess
import time
from pathlib import Path

import pytest
from runs import assert_refused, assert_same_run, started, wait_for_step
from suites import WORK, check, junit, processes_within, row, write_launcher, write_suite

SAME = [{"metric": "loss", "same_as": "whole", "relative": 1e-5}]
ENDLESS = {"settings": {"train.steps": 10**9}}
STOP = {"train": {"stop_at": 2}}


def log(case, step):
    return (WORK / "cases" / case / step / "job.log").read_text()


@pytest.fixture
def launching(mpirun, monkeypatch):
    for name, value in mpirun.settings.items():
        monkeypatch.setenv(name, value)
    return f"check.launcher={mpirun.binary}"


def test_a_run_really_stops_and_resumes(weft):
    steps = [STOP, {"resume": {"stop_at": 5}}, "resume"]
    write_suite({"whole": {}, "cut": {"steps": steps, "checks": SAME}})
    check(weft)
    assert "stopped after step 2" in log("cut", "1-train")
    assert "stopped after step 5" in log("cut", "2-resume")
    assert "step 5/6" not in log("cut", "3-resume")
    assert_same_run(WORK / "cases/cut/run", WORK / "cases/whole/run")


def test_starting_over_is_not_resuming(weft):
    launcher = write_launcher("shutil.rmtree(run / 'checkpoints'); os.execv(command[0], command)")
    write_suite({"whole": {}, "cut": {"steps": [STOP, {"resume": {"ranks": 2}}], "checks": SAME}})
    assert "step 1 was trained again" in row(check(weft, launcher, status=1), "cut runs FAILED")


def test_the_mesh_decides_the_ranks_and_the_environment_reaches_them(weft, launching):
    case = {"settings": {"mesh.tensor": 2}, "environment": {"WEFT_ISA": "c"}, "checks": SAME}
    write_suite({"whole": {}, "two": case | {"steps": ["train", "eval"]}})
    check(weft, launching)
    assert "tensor=2" in log("two", "1-train")
    assert "cpu (c," in log("two", "1-train")


def test_a_missing_launcher_or_slurm_is_named(weft):
    write_suite({"two": {"ranks": 2}, "job": {"resources": {"time": "5m"}}})
    table = check(weft, status=1, env={"PATH": "/nowhere"})
    assert "cannot run mpirun" in row(table, "two")
    assert "sbatch is not on PATH" in row(table, "job")
    check(weft, "check.cases=job", "check.runner=local", env={"PATH": "/nowhere"})


@pytest.mark.parametrize("ranks", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_a_time_out_ends_the_ranks_and_the_suite_goes_on(weft, launching, ranks):
    write_suite({"late": ENDLESS | {"ranks": ranks}, "next": {"timeout": 300}}, timeout=1)
    table = check(weft, launching, status=1)
    assert processes_within(WORK) == []
    assert "timed out after 1 s" in row(table, "late runs FAILED")
    assert row(table, "next runs") == "ok to step 6"


@pytest.mark.slow
def test_a_step_that_ignores_the_time_out_is_killed(weft):
    script = "import signal, time; signal.signal(15, signal.SIG_IGN); os.fork(); time.sleep(600)"
    write_suite({"a": {"ranks": 2, "timeout": 1}})
    assert "timed out" in row(check(weft, write_launcher(script), status=1), "a")
    assert processes_within(WORK) == []


@pytest.mark.parametrize(
    ("number", "ranks"),
    [(signal.SIGINT, 2), pytest.param(signal.SIGTERM, 1, marks=pytest.mark.slow)],
)
def test_a_signal_ends_the_step_and_reports_what_was_done(weft, launching, number, ranks):
    write_suite({"first": {}, "long": ENDLESS | {"ranks": ranks}, "last": {}})
    with started(weft, "check", "suite.yaml", launching, stdout=subprocess.PIPE) as process:
        try:
            wait_for_step(WORK / "cases/long/run", 2, process)
            assert len(processes_within(WORK)) >= ranks
            second = weft("check", "suite.yaml", "check.cases=first", check=False)
        finally:
            process.send_signal(number)
            table = process.communicate()[0]
    assert process.returncode == 128 + number
    assert processes_within(WORK) == []
    assert_refused(second, 1, "in use")
    assert table.endswith("1 passed, 0 failed, 2 skipped\n")
    assert junit()[0] == [3, 0, 0, 2]


@pytest.mark.parametrize("ranks", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_a_step_does_not_outlive_a_check_that_is_killed(weft, launching, ranks):
    write_suite({"long": ENDLESS | {"ranks": ranks}})
    with started(weft, "check", "suite.yaml", launching) as process:
        wait_for_step(WORK / "cases/long/run", 2, process)
        process.kill()
    deadline = time.monotonic() + 60
    while (left := processes_within(WORK)) and time.monotonic() < deadline:
        time.sleep(0.05)
    for process in left:
        os.kill(process, signal.SIGKILL)
    assert left == []


@pytest.mark.slow
def test_it_is_not_itself_launched(weft, mpirun):
    write_suite({"a": {}})
    result = mpirun(2, weft.binary, "check", "suite.yaml", check=False)
    assert "run it as one process" in result.stderr
    assert not WORK.exists()


def test_steps_with_resources_are_slurm_jobs(weft, slurm):
    resources = {"cpus_per_task": 2, "memory_per_task": "300M", "time": "10m", "nice": 5}
    job = {"ranks": 2, "resources": resources, "environment": {"WEFT_ISA": "c"}}
    job["steps"] = [STOP, {"resume": {"resources": None, "ranks": 1}}, {"eval": {"ranks": 1}}]
    job["checks"] = [*SAME, {"metric": "eval.loss", "at_most": 10}]
    write_suite({"whole": {}, "job": job, "refused": {"resources": {"partition": "absent"}}})
    table = check(weft, status=1)
    assert table[-1] == "2 passed, 1 failed"
    assert "invalid partition" in row(table, "refused").lower()
    [status] = (WORK / "cases/job/1-train").glob("*.status")
    asked = [slurm.field(status.stem, name) for name in ("NumTasks", "cpus-per-task", "Nice")]
    assert asked == ["2", "2", "5"]
    assert "cpu (c," in log("job", "1-train")
    assert not Path(WORK, "cases/job/2-resume/job.sh").exists()


@pytest.mark.slow
def test_a_time_out_or_a_signal_cancels_the_job(weft, slurm):
    write_suite({"late": ENDLESS | {"timeout": 2}, "long": ENDLESS})
    with started(weft, "check", "suite.yaml", "check.runner=slurm", stdout=subprocess.PIPE) as job:
        wait_for_step(WORK / "cases/long/run", 2, job)
        job.send_signal(signal.SIGINT)
        assert "timed out after 2 s" in job.communicate()[0]
    assert job.returncode == 128 + signal.SIGINT
    assert slurm.jobs() == []
    assert processes_within(WORK) == []
