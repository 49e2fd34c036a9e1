"""`weft submit` as far as sbatch: the script, and what is refused. test_slurm.py runs the jobs."""

import json
import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest
from runs import ON_IDS, assert_refused, snapshot

JOB = ("submit", *ON_IDS, "run.dir=run")


def script(weft, *settings):
    return weft(*JOB, "submit.print=true", *settings).stdout


def directives(text):
    return re.findall(r"^#SBATCH (.*)", text, re.MULTILINE)


def stand_in(name, body):
    """Puts a shell script in one of Slurm's commands' place, and returns the environment for it."""
    Path("bin").mkdir(exist_ok=True)
    Path("bin", name).write_text(f"#!/bin/sh\n{body}\n")
    Path("bin", name).chmod(0o755)
    return {"PATH": f"{Path('bin').resolve()}{os.pathsep}{os.environ['PATH']}"}


def test_printing_gives_the_resources_and_writes_nothing(weft):
    Path("job.yaml").write_text("""
        mesh: {data: 2, fsdp: 2}
        slurm:
          nodes: 2
          cpus_per_task: 8
          memory_per_task: 1.5G
          gpus_per_task: 1
          time: 1d12h
          partition: big,small
          account: looms
          qos: high
          nice: 100
          options: [--exclusive, "--constraint=a|b"]
    """)
    before = snapshot(".")
    assert directives(script(weft, "job.yaml")) == [
        "--job-name=run",
        "--nodes=2",
        "--ntasks=4",
        "--ntasks-per-node=2",
        "--cpus-per-task=8",
        "--mem-per-cpu=192M",
        "--gpus-per-task=1",
        "--gpu-bind=none",
        "--time=2160",
        "--partition=big,small",
        "--account=looms",
        "--qos=high",
        "--nice=100",
        "--signal=B:USR1@300",
        "--requeue",
        f"--output={Path.cwd()}/run/slurm/job.log",
        "--open-mode=append",
        "--exclusive",
        '--constraint="a|b"',
    ]
    assert snapshot(".") == before


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ("slurm.time=90m", "--time=90"),
        ("slurm.time=1h30s", "--time=61"),
        ("slurm.time=04:00:00", "--time=240"),
        ("slurm.time=2-03", "--time=3060"),
        ("slurm.time=1-00:30:00", "--time=1470"),
        ("slurm.time=4m", "--signal=B:USR1@60"),
        ("slurm.memory_per_task=800mb", "--mem-per-cpu=800M"),
        ("slurm.memory_per_task=1GiB slurm.cpus_per_task=3", "--mem-per-cpu=342M"),
        ("slurm.nodes=3", "--ntasks=3"),
        ("mesh.diloco=2 mesh.fsdp=2", "--ntasks=4"),
        ("run.threads=6", "--cpus-per-task=6"),
        ("slurm.requeue=false", "--no-requeue"),
        ("slurm.options=--mem=4G", "--mem=4G"),
        ("slurm.options=--time-min=30", "--time-min=30"),
    ],
)
def test_values_become_slurms(weft, settings, expected):
    assert expected in directives(script(weft, *settings.split()))


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (["slurm.time=4"], "4h"),
        (["slurm.time=4:00"], "HH:MM:SS"),
        (["slurm.time=30m1h"], "slurm.time"),
        (["slurm.time=5m", "slurm.signal_seconds=300"], "as soon as it starts"),
        (["slurm.memory_per_task=16"], "with a unit"),
        (["slurm.memory_per_task=0G"], "with a unit"),
        (["slurm.memory_per_task=16GiBs"], "with a unit"),
        (["slurm.nice=-5"], "from 0"),
        (["slurm.nodes=3", "slurm.tasks=2"], "slurm.nodes=3"),
        (["slurm.tasks=2", "mesh.fsdp=4"], "multiply to 4, but the job has 2 tasks"),
        (["mesh.diloco=2", "slurm.tasks=3"], "the job has 3 tasks"),
        (["mesh.tensor=3"], "heads"),
        (["slurm.environment=[A B=1]"], "NAME=value"),
        (["slurm.environment=[[A=1]]"], "plain text"),
        (["slurm.options=[-N 2]"], "--name=value"),
        (["slurm.options=--ntasks=2"], "use slurm.tasks"),
        (["slurm.options=--array=1-4"], "--array"),
        (["slurm.options=--out=elsewhere.log"], "--output"),
        (["slurm.options=--quiet"], "--quiet"),
        (["slurm.name=a\n#SBATCH --exclusive"], "line break"),
        (["slurm.partition=a\r"], "line break"),
        (["slurm.options=--comment=a\n#SBATCH --exclusive"], "line break"),
        (["run.dir=a\n#SBATCH --exclusive/run"], "line break"),
        (["data.path=null"], "data.path is not set"),
        (["model.preset=tiny"], "both decide"),
        (["submit.print=true", "submit.wait=true"], "choose one"),
    ],
)
def test_bad_settings_never_reach_sbatch(weft, settings, words):
    result = weft(*JOB, *settings, env=stand_in("sbatch", "touch called"), check=False)
    assert_refused(result, 2, words)
    assert not Path("called").exists() and not Path("run").exists()


def test_missing_data_and_another_run_are_found_before_the_queue(weft):
    env = stand_in("sbatch", "touch called")
    assert_refused(weft(*JOB, "data.path=typo.txt", env=env, check=False), 1, "typo.txt")
    weft("train", *ON_IDS, "run.dir=run", "train.steps=1")
    assert_refused(weft(*JOB, "train.seed=9", env=env, check=False), 2, "train.seed")
    assert not Path("called").exists()


def test_gpus_are_idle_only_when_the_cpu_is_chosen(weft):
    job = (*JOB, "submit.print=true", "slurm.gpus_per_task=1")
    assert "idle" not in weft(*job).stderr
    assert "GPUs will be idle" in weft(*job, "run.device=cpu").stderr


def test_too_little_memory_is_warned_of(weft):
    assert "will have 1.0 MiB" in weft(*JOB, "submit.print=1", "slurm.memory_per_task=1M").stderr
    assert "will have" not in weft(*JOB, "submit.print=1", "slurm.memory_per_task=4G").stderr


def test_no_text_can_begin_a_line_of_the_script(weft):
    text = "a\n#SBATCH --exclusive\r\n#PBS -l x"
    Path(text).write_bytes(Path("ids.jsonl").read_bytes())
    odd = script(weft, f"data.path={text}", f"slurm.environment=A={text}")
    assert directives(odd) == directives(script(weft))
    assert "\n#PBS" not in odd and "\r" not in odd
    subprocess.run(["bash", "-n"], input=odd, text=True, check=True)


def test_without_sbatch_it_says_so_and_leaves_nothing(weft):
    for folder in ("deep/run", "null"):
        result = weft(*JOB, f"run.dir={folder}", env={"PATH": "/nowhere"}, check=False)
        assert_refused(result, 1, "sbatch is not on PATH", "login node")
    assert not Path("deep").exists() and not Path("runs").exists()


def test_a_refusal_is_passed_on_whole_and_spares_an_earlier_jobs_files(weft):
    weft(*JOB, env=stand_in("sbatch", "echo 1"))
    Path("run/slurm/job.log").write_text("earlier")
    result = weft(*JOB, env=stand_in("sbatch", "printf 'one\\ntwo\\n' >&2; exit 1"), check=False)
    assert_refused(result, 1, "Slurm refused the job: one; two")
    assert Path("run/slurm/job.log").read_text() == "earlier"


def test_a_list_of_words_keeps_its_commas_and_quotes(weft):
    Path("job.yaml").write_text("""slurm.environment: {A: "0,1", B: 'it''s "so"', C: ""}""")
    expected = ["A=0,1", 'B=it\'s "so"', "C="]
    for source in ("job.yaml", f"slurm.environment={json.dumps(expected)}"):
        words = re.search(r"^environment=\((.*?)^\)", script(weft, source), re.M | re.S)[1]
        assert shlex.split(words) == expected


def test_the_default_folder_is_fixed_in_the_script(weft):
    env = stand_in("sbatch", "echo Welcome; echo '17;far'")
    assert [weft("submit", *ON_IDS, env=env).stdout for _ in range(2)] == ["17\n"] * 2
    folders = list(Path("runs").iterdir())
    assert len(folders) == 2
    for folder in folders:
        assert f"    run.dir={folder}\n" in (folder / "slurm/job.sh").read_text()


@pytest.mark.parametrize(("record", "status"), [("0 0", 0), ("137 0", 1), ("running 0", 1)])
def test_the_wait_outlasts_a_silent_controller_and_a_forgotten_job(weft, record, status):
    stand_in("sbatch", f"echo 5; echo {record} > run/slurm/5.status")
    squeue = """
        if [ -e asked ]; then echo 'slurm_load_jobs error: Invalid job id specified' >&2
        else touch asked; echo 'Unable to contact slurm controller' >&2; fi; exit 1"""
    result = weft(*JOB, "submit.wait=true", env=stand_in("squeue", squeue), check=False)
    assert result.returncode == status, result.stderr
    assert ("before the run was done" in result.stderr) == (status == 1)


def test_train_says_that_it_leaves_the_resources_aside(weft):
    Path("job.yaml").write_text("slurm: {tasks: 2, environment: {A: '1,2'}}")
    train = ("train", *ON_IDS, "train.steps=1")
    assert "does not use the file's slurm.tasks" in weft(*train, "job.yaml").stderr
    assert "slurm" not in weft(*train).stderr
    assert "does not use" not in weft(*JOB, "job.yaml", "submit.print=true").stderr
