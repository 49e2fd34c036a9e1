"""Writing suites, and reading what `weft check` makes of them."""

import json
import re
import sys
from pathlib import Path
from xml.etree import ElementTree

SETTINGS = {
    "model.config": "model.json",
    "data.path": "ids.jsonl",
    "data.seq_len": 16,
    "train.steps": 6,
    "train.batch_size": 4,
    "run.threads": 1,
}
STORED = {"metric": "loss", "same_as": "baseline"}
BASELINES = Path("suite.baselines")
WORK = Path("runs/check/suite")


def write_suite(cases, path="suite.yaml", settings=None, **defaults):
    """JSON is YAML."""
    defaults = {"settings": SETTINGS | (settings or {}), **defaults}
    suite = {"defaults": defaults, "cases": cases}
    Path(path).write_text(json.dumps(suite, indent=1, ensure_ascii=False))


def check(weft, *args, status=0, suite="suite.yaml", **options):
    """The table, as lines with one space between words."""
    result = weft("check", suite, *args, check=False, **options)
    assert result.returncode == status, result.stdout + result.stderr
    return [" ".join(line.split()) for line in result.stdout.splitlines()]


def row(table, start):
    """What follows `start` in the only line that has it first."""
    [found] = [line for line in table if line.startswith(start + " ")]
    return found.removeprefix(start + " ")


def first_difference(table, start):
    step, value, expected = re.match(r"FAILED (\d+) (\S+) (\S+)", row(table, start)).groups()
    return int(step), float(value), float(expected)


def junit(path=WORK / "junit.xml"):
    """The totals, and each case's element by name."""
    [suite] = ElementTree.parse(path).getroot()
    totals = [int(suite.get(name)) for name in ("tests", "failures", "errors", "skipped")]
    return totals, {case.get("name"): case for case in suite}


def write_baseline(name, rows, **header):
    BASELINES.mkdir(exist_ok=True)
    stored = {"format": "weft-baseline", "version": 1, "steps": rows, **header}
    (BASELINES / f"{name}.json").write_text(json.dumps(stored))


def read_baseline(name):
    return json.loads((BASELINES / f"{name}.json").read_text())["steps"]


def write_launcher(script):
    """The setting for a stand-in for mpirun, which knows the step's `command` and `run`."""
    start = (
        f"#!{sys.executable} -S\nimport json, os, pathlib, shutil, subprocess, sys\n"
        "command = sys.argv[3:]\nrun = pathlib.Path(command[2]).parent.parent / 'run'\n"
    )
    Path("launch").write_text(start + script)
    Path("launch").chmod(0o755)
    return "check.launcher=./launch"


def processes_within(folder):
    """Those whose command line names the folder."""
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            if bytes(Path(folder).resolve()) in path.read_bytes():
                found.append(int(path.parent.name))
        except OSError:
            continue
    return found
