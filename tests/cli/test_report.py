"""What `weft report` reads and where it writes. tests/reference opens the page in a browser."""

import json
import os
import re
from pathlib import Path

import numpy as np
import pytest
from runs import (
    ON_IDS,
    assert_refused,
    column,
    snapshot,
    started,
    wait_for_step,
    write_inputs,
    write_records,
)

import weft as library


def runs_in(page):
    data = re.search(r'type="application/json">(.*?)</script>', Path(page).read_text(), re.DOTALL)
    return json.loads(data[1])["runs"]


def points(run, name):
    return dict(run["metrics"])[name]["points"]


def write_run(folder, lines):
    Path(folder).mkdir(parents=True)
    write_records(Path(folder, "metrics.jsonl"), lines)


def test_a_finished_run_has_its_own_page_also_after_it_is_extended(weft):
    write_inputs()
    for steps in (4, 7):
        result = weft("train", *ON_IDS, "run.dir=run", f"train.steps={steps}", "eval.fraction=0.2")
        (run,) = runs_in("run/report.html")
        assert "run/report.html" in result.stderr
        assert (run["step"], run["settings"]["train.steps"]) == (steps, str(steps))
        for name in ("loss", "eval_loss", "grad_norm", "lr"):
            logged = [value for value in column("run", name) if value is not None]
            assert [point[2] for point in points(run, name)] == pytest.approx(logged, rel=1e-5)


def test_a_file_in_the_way_of_a_runs_page_costs_only_the_page(weft):
    write_inputs()
    Path("run").mkdir()
    Path("run/report.html").write_text("mine")
    result = weft("train", *ON_IDS, "run.dir=run", "train.steps=2")
    assert "report.html is not a report" in result.stderr
    assert Path("run/report.html").read_text() == "mine"
    assert Path("run/model").is_dir()


def test_a_run_in_progress_is_read_and_not_disturbed(weft):
    write_inputs()
    endless = ("run.dir=run", "train.steps=10000000", "eval.fraction=0.2", "eval.every=1")
    with started(weft, "train", *ON_IDS, *endless) as training:
        seen = 0
        for _ in range(5):
            wait_for_step("run", seen + 2, training)
            (run,) = runs_in(weft("report", "run", "out=now.html").stdout.strip())
            assert run["step"] > seen
            seen = run["step"]
        wait_for_step("run", seen + 2, training)


def test_a_long_run_keeps_its_means_and_extremes_in_a_small_page(weft):
    loss = np.random.default_rng(0).uniform(2, 3, 100_003)
    loss[54_321], loss[777] = 99, np.nan
    lines = [{"step": i + 1, "loss": None if np.isnan(x) else x} for i, x in enumerate(loss)]
    for line in lines[999::1000]:
        line["eval_loss"] = line["step"] / 1000
    write_run("run", lines)
    weft("report", "run")
    (run,) = runs_in("run/report.html")
    assert Path("run/report.html").stat().st_size < 150_000
    assert points(run, "eval_loss") == [[1000 * i, 0, i] for i in range(1, 101)]
    covered = 0
    for last, _, mean, low, high, first, not_finite in points(run, "loss"):
        some = loss[first - 1 : last]
        assert (first, not_finite) == (covered + 1, np.isnan(some).sum())
        expected = [np.nanmean(some), np.nanmin(some), np.nanmax(some)]
        assert [mean, low, high] == pytest.approx(expected, rel=1e-5)
        covered = last
    assert covered == len(loss)


def test_where_the_page_goes(weft):
    for name in ("sweep/lr=1", "sweep/lr=2", "other"):
        write_run(name, [{"step": 1, "loss": 2}])
    Path("sweep/notes").mkdir()
    for arguments, page, names in [
        (["other"], "other/report.html", ["other"]),
        (["sweep"], "sweep/report.html", ["sweep/lr=1", "sweep/lr=2"]),
        (["other", "sweep/lr=2"], "report.html", ["other", "sweep/lr=2"]),
        (["out=new/page.html", "other"], "new/page.html", ["other"]),
    ]:
        result = weft("report", *arguments)
        assert (result.stdout, result.stderr) == (page + "\n", "")
        assert [run["name"] for run in runs_in(page)] == names
    assert library.report(Path("sweep"), "other", out="p.html") == Path("p.html")
    assert len(runs_in("p.html")) == 3


def test_a_name_need_not_be_utf8(weft):
    write_run(os.fsdecode(b"caf\xe9"), [{"step": 1, "loss": 2}])
    weft("report", os.fsdecode(b"caf\xe9"), "out=page.html")
    assert runs_in("page.html")[0]["name"] == "caf\\xe9"


def test_endless_names_are_cut_off_aloud(weft):
    write_run("run", ({"step": step, f"name{step}": 1} for step in range(1, 600)))
    assert "more than 500 metrics" in weft("report", "run").stderr
    assert len(runs_in("run/report.html")[0]["metrics"]) == 500


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ([], 2, "usage: weft report RUN..."),
        (["run", "missing"], 1, "missing does not exist"),
        (["empty"], 1, "empty holds no run"),
        (["run", "notes.html"], 2, "notes.html is a file"),
        (["run", "out=notes.html"], 2, "notes.html is not a report"),
        (["run", "out=run/metrics.jsonl"], 2, "metrics.jsonl is not a report"),
        (["run", "out=empty"], 2, "empty is not a report"),
        (["run", "broken"], 1, "broken/metrics.jsonl:2: loss is not a number"),
        (["newer"], 1, "format version 2"),
    ],
)
def test_refusals_leave_everything_as_it_was(weft, arguments, status, words):
    write_run("run", [{"step": 1, "loss": 2}])
    write_run("broken", [{"step": 1, "loss": 2}, {"step": 2, "loss": "low"}])
    write_run("newer", [])
    Path("newer/run.json").write_text('{"format": "weft-run", "version": 2}')
    Path("empty").mkdir()
    Path("notes.html").write_text("<!doctype html><p>mine")
    before = snapshot(".")
    assert_refused(weft("report", *arguments, check=False), status, words)
    assert snapshot(".") == before
