"""`weft check`: what its checks decide, and what it writes."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from runs import assert_refused, column, snapshot, write_records
from suites import (
    BASELINES,
    STORED,
    WORK,
    check,
    first_difference,
    junit,
    read_baseline,
    row,
    write_baseline,
    write_launcher,
    write_suite,
)


def test_a_baseline_is_written_then_held_then_moved(weft):
    write_suite({"a": {"checks": [STORED]}})
    assert "check.update=true writes it" in row(check(weft, status=1), "a")
    assert not BASELINES.exists()
    assert "wrote 1 baseline in suite.baselines" in check(weft, "check.update=true")[-1]
    before = column(WORK / "cases/a/run", "loss")
    assert read_baseline("a") == [{"step": i, "loss": x} for i, x in enumerate(before, start=1)]
    assert row(check(weft), "a loss same as baseline") == "ok 6 steps, identical"
    assert junit()[0] == [1, 0, 0, 0]

    write_suite({"a": {"checks": [STORED], "settings": {"optimizer.lr": 0.1}}})
    step, value, expected = first_difference(check(weft, status=1), "a loss same as baseline")
    after = column(WORK / "cases/a/run", "loss")
    assert (step, value, expected) == pytest.approx((2, after[1], before[1]), rel=1e-7)
    totals, cases = junit()
    assert totals == [1, 1, 0, 0]
    assert f"step 2 is {value}, expected {expected}" in cases["a"].find("failure").get("message")

    assert row(check(weft, "check.update=true"), "a loss same as baseline").startswith("updated 2 ")
    assert [line["loss"] for line in read_baseline("a")] == after
    assert [path.name for path in BASELINES.iterdir()] == ["a.json"]


# A case's metrics are whatever its environment says, so that each verdict is known beforehand.
INVENT = """
run.mkdir()
(run / 'metrics.jsonl').write_text(os.environ['LINES'])
"""
TENS = [10, 20, 30, 40, 50]
SAME, FASTER = {"same_as": "baseline"}, {"no_slower_than": "baseline"}
SPEED, TIME = {"metric": "x_per_second", **FASTER}, {"metric": "x_seconds", **FASTER}
ABSENT = ...

# The values, the check, and how its row goes on. The baseline is TENS.
VERDICTS = [
    (TENS, SAME, "ok 5 steps, identical"),
    ([10, 20, 30.000000000001, 40, 50], SAME, "FAILED 3 30.000000000001 30 off by"),
    ([11, 19, 30, 40, 50], SAME | {"absolute": 1}, "ok 5 steps, off by at most 1"),
    (
        [11, 18, 30, 40, 53],
        SAME | {"absolute": 1},
        "FAILED 2 18 20 off by 2, with 1 allowed; 2 of 5",
    ),
    ([10, 20, 30, 40, 54], SAME | {"relative": 0.1}, "ok"),
    ([14, 20, 30, 40, 54], SAME | {"relative": 0.1}, "FAILED 1 14 10 off by 4, with 1 allowed"),
    ([14, 20, 30, 40, 54], SAME | {"relative": 0.1, "absolute": 3}, "ok"),
    ([10, 99, 30, 40, 50], SAME | {"percentile": 80}, "ok"),
    ([10, 99, 30, 40, 50], SAME | {"percentile": 81}, "FAILED 2 99 20"),
    ([99, 20, 30, 40, 99], SAME | {"from_step": 2, "to_step": 4}, "ok 3 steps"),
    ([99, 20, 30, 99, 99], SAME | {"from_step": 2, "to_step": 4}, "FAILED 4 99 40"),
    ([99, 99, 30, 99, 99], SAME | {"at_step": 3}, "ok 1 step"),
    ([99, 99, 99, 99, 50], SAME | {"at_step": "last"}, "ok 1 step"),
    (TENS[:4], SAME, "FAILED 5 missing 50 a step is missing"),
    (TENS[:4], SAME | {"at_step": "last"}, "FAILED 5 missing 50"),
    (TENS[:4], SAME | {"percentile": 50}, "FAILED 5 missing 50"),
    ([10, 99, 30, 40], SAME, "FAILED 2 99 20"),
    ([*TENS, 60], SAME, "FAILED 6 60 missing"),
    ([10, ABSENT, 30, 40, 50], SAME, "FAILED 2 missing 20"),
    ([ABSENT] * 5, SAME, "FAILED the run has no x; it has other"),
    (TENS, SAME | {"metric": "other"}, "FAILED the baseline has no other"),
    (TENS, SAME | {"from_step": 6}, "FAILED none of those steps has x"),
    (TENS, SAME | {"to_step": 9}, "FAILED 6 missing the run ends before step 9"),
    ([10, ABSENT, 30], {"at_most": 99, "at_step": 2}, "FAILED none of those steps has x"),
    (TENS, {"at_least": 10, "at_most": 50}, "ok 5 steps"),
    (TENS, {"at_most": 35}, "FAILED 4 40 35 too high; 2 of 5"),
    (TENS, {"at_least": 11}, "FAILED 1 10 11 too low"),
    ([50, 10, 40, 20, 30], {"at_most": 30, "percentile": 50}, "ok 30"),
    ([50, 10, 40, 20, 30], {"at_most": 30, "percentile": 61}, "FAILED 3 40 30 too high"),
    ([9, 99, 99, 99, 99], SPEED | {"relative": 0.1}, "ok"),
    ([99, 17, 99, 99, 99], SPEED | {"relative": 0.1}, "FAILED 2 17 20 slower by 3, with 2 allowed"),
    ([11, 1, 1, 1, 1], TIME | {"relative": 0.1}, "ok"),
    ([1, 23, 1, 1, 1], TIME | {"relative": 0.1}, "FAILED 2 23 20 slower by 3"),
    ([50, 40, 30, 1, 1], SPEED | {"percentile": 50}, "ok 30 against 30"),
    ([50, 40, 29, 1, 1], SPEED | {"percentile": 50}, "FAILED 3 29 30 slower"),
    ([51, 1, 1, 1, 1], TIME | {"percentile": 100}, "FAILED 1 51 50 slower"),
    ([10, 20, None, 40, 50], SAME | {"percentile": 50}, "FAILED 3 NaN"),
]


def as_rows(values, name):
    return [
        {"step": step, **({} if value is ABSENT else {name: value})}
        for step, value in enumerate(values, start=1)
    ]


def invented(rows, *checks):
    lines = "".join(json.dumps({**line, "other": 0}) + "\n" for line in rows)
    case = {"ranks": 2, "settings": {"train.steps": None}, "environment": {"LINES": lines}}
    return case | ({"checks": checks} if checks else {})


def test_each_kind_of_check(weft):
    cases = {}
    for number, (values, rule, _) in enumerate(VERDICTS):
        name = rule.get("metric", "x").replace("other", "x")
        cases[f"c{number}"] = invented(as_rows(values, name), {"metric": name, **rule})
        write_baseline(f"c{number}", as_rows(TENS, name))
    write_suite(cases)
    table = check(weft, write_launcher(INVENT), status=1)
    for number, (values, rule, expected) in enumerate(VERDICTS):
        assert f" {expected}" in row(table, f"c{number}"), (values, rule)
    passed = sum(expected.startswith("ok") for *_, expected in VERDICTS)
    assert table[-1] == f"{passed} passed, {len(VERDICTS) - passed} failed"


def test_gaps_and_nans_fail_wherever_they_are(weft):
    rows, rule = as_rows(TENS, "x"), {"metric": "x", **SAME}
    write_suite(
        {
            "gap": invented(rows[:2] + rows[3:]),
            "empty": invented([]),
            "short": invented(rows) | {"settings": {"train.steps": 6}},
            "after": invented(rows, {"metric": "x", "same_as": "gap"}),
            "stored": invented(rows, rule),
        }
    )
    write_baseline("stored", as_rows([10, None, 30, 40, 50], "x"))
    table = check(weft, write_launcher(INVENT), status=1)
    assert "step 3 is missing" in row(table, "gap runs FAILED")
    assert "took no step" in row(table, "empty runs FAILED")
    assert "ended after step 5, not 6" in row(table, "short runs FAILED")
    assert row(table, "after x same as gap") == "FAILED the other case failed to run"
    assert row(table, "stored x same as baseline") == "FAILED 2 20 NaN not finite"
    assert junit()[0] == [5, 2, 3, 0]


def test_no_baseline_comes_from_a_run_that_failed(weft):
    exploding = {"optimizer": {"name": "sgd", "lr": 1e30, "grad_clip": 0}}
    write_records("bad.jsonl", [{"input_ids": [1, 99999]}])
    cases = {
        "nan": {"settings": exploding},
        "diverged": {"settings": exploding | {"train.steps": 100}},
        "broken": {"settings": {"data.path": "bad.jsonl"}},
        "bounded": {"checks": [{"metric": "loss", "at_most": 0}]},
        "misspelt": {"checks": [STORED | {"metric": "lost"}]},
        "later": {},
        "foreign": {},
    }
    write_suite(cases, checks=[STORED])
    for name in cases:
        write_baseline(name, [{"step": 1, "loss": 1}], version=2 if name == "later" else 1)
    write_baseline("foreign", [], format="notes")
    before = snapshot(BASELINES)
    table = check(weft, "check.update=true", status=1)
    assert snapshot(BASELINES) == before
    assert table[-1] == "0 passed, 7 failed"
    for name in ("nan", "diverged"):
        assert row(table, f"{name} runs FAILED").startswith("2 NaN")
    assert "exited 1" in row(table, "broken")
    assert "99999" in row(table, "broken").replace(",", "")
    assert f"see {WORK}/cases/broken/1-train/job.log" in row(table, "broken")
    assert "format version 2" in row(table, "later")
    assert "not a baseline" in row(table, "foreign")


def test_a_damaged_baseline_fails_and_an_update_replaces_it(weft):
    write_suite({"a": {"checks": [STORED]}})
    BASELINES.mkdir()
    (BASELINES / "a.json").write_text("<<<<<<< HEAD\n")
    assert "a.json, line 1: not valid JSON" in row(check(weft, status=1), "a")
    check(weft, "check.update=true")
    assert len(read_baseline("a")) == 6


def test_choosing_a_case_brings_in_those_that_it_is_compared_with(weft):
    same = {name: [{"metric": "loss", "same_as": name}] for name in ("a", "b")}
    cases = {"a": {}, "b": {"checks": same["a"]}, "c-1": {"checks": same["b"]}, "c-2": {}}
    cases["elsewhere"] = {"settings": {"data.path": "absent.jsonl"}}
    write_suite(cases, checks=[STORED])
    check(weft, "check.cases=c-*", "check.update=true", status=1)  # a and b have no baselines
    assert list(junit()[1]) == ["a", "b", "c-1", "c-2"]
    assert sorted(path.stem for path in BASELINES.iterdir()) == ["c-1", "c-2"]
    check(weft, "check.cases=[c-2, a]", "check.update=true")
    assert list(junit()[1]) == ["a", "c-2"]
    assert_refused(weft("check", "suite.yaml", "check.cases=a,d*", check=False), 2, '"d*"', "c-1")


def test_later_layers_win(weft):
    def rate(value):
        return [{"metric": "lr", "at_least": value, "at_most": value}]

    flat = {"optimizer": {"schedule": "constant", "warmup_steps": 0, "lr": 0.5}}
    lower = {"settings": {"optimizer.lr": 0.125}}
    cases = {
        "default": {"checks": rate(0.5)},
        "case": {"settings": {"optimizer.lr": 0.25, "train.epochs": 2}, "checks": rate(0.25)},
        "like": {"like": "case", "checks": rate(0.25)},
        "step": {"like": "case", "steps": [{"train": lower}], "checks": rate(0.125)},
    }
    write_suite(cases, settings=flat)
    check(weft)
    assert len(column(WORK / "cases/like/run", "lr")) == 12
    table = check(weft, "optimizer.lr=0.25", "train.steps=3", status=1)
    assert [line.split()[0] for line in table if "FAILED" in line] == ["default", "step"]
    assert column(WORK / "cases/like/run", "lr") == [0.25] * 3


def test_paths_start_at_the_suite_and_the_command_lines_at_the_working_folder(weft):
    home = Path("my [1] $(suites)")
    (home / "nets/small").mkdir(parents=True)
    shutil.move("model.json", home / "nets/small/config.json")
    shutil.copy("ids.jsonl", home / "part-1.jsonl")
    settings = {"model.config": "nets/small", "data.path": ["part-*.jsonl"]}
    write_suite({"a": {"checks": [STORED]}}, home / "suite.yaml", settings)
    check(weft, "check.update=true", suite=home / "suite.yaml")
    assert (home / BASELINES / "a.json").exists()
    check(weft, "data.path=ids.jsonl", "check.junit=out/j.xml", suite=home / "suite.yaml")
    assert junit("out/j.xml")[0] == [1, 0, 0, 0]
    check(weft, cwd=home)


def test_evals_are_metrics_too(weft):
    weft("train", "model.config=model.json", "data.path=ids.jsonl", "train.steps=1", "run.dir=base")
    base = {"settings": {"model.path": "base"}}
    steps = [{"eval": {"name": "before"}}, "train", "eval", {"eval": {"name": "again", **base}}]
    names = ["before.loss", "eval.loss", "again.loss"]
    write_suite({"a": {**base, "steps": steps, "checks": [STORED | {"metric": names}]}})
    check(weft, "check.update=true")
    start, end = (
        json.loads(
            weft("eval", f"model.path={path}", "data.path=ids.jsonl", "data.seq_len=16").stdout
        )
        for path in ("base", WORK / "cases/a/run")
    )
    assert end["loss"] < start["loss"]
    assert read_baseline("a") == [
        pytest.approx({"step": 0, "before.loss": start["loss"]}),
        pytest.approx({"step": 6, "eval.loss": end["loss"], "again.loss": start["loss"]}),
    ]


def test_junit_holds_any_name_and_any_log(weft):
    name = "<a href=\"x\">&amp; ]]> é🧵 'b'"
    noise = rb"b'<&]]>\x00\x1b[1m\xff\xef\xbf\xbe\xed\xa0\x80 end\xe2\x82'"
    launcher = write_launcher(f"os.write(2, {noise.decode()}); sys.exit(3)")
    write_suite({name: {"ranks": 2}, "b": {"checks": [{"metric": name, "at_most": 1}]}}, "<&>.yaml")
    check(weft, launcher, "check.junit=j.xml", suite="<&>.yaml", status=1)
    totals, cases = junit("j.xml")
    assert totals == [2, 1, 1, 0]
    assert cases[name].get("classname") == "<&>"
    assert "exited 3" in cases[name].find("error").get("message")
    assert cases[name].find("system-err").text.replace("\ufffd", "") == "<&]]>[1m end"
    assert name in cases["b"].find("failure").text


def test_a_failure_is_one_also_when_nobody_reads_the_table(weft):
    write_suite({"a": {"checks": [STORED]}})
    reader, writer = os.pipe()
    os.close(reader)
    result = subprocess.run([weft.binary, "check", "suite.yaml"], stdout=writer, check=False)
    os.close(writer)
    assert result.returncode == 1


def test_a_folder_or_file_that_is_not_a_suites_is_left_alone(weft):
    write_suite({"a": {}})
    Path("mine/cases/a").mkdir(parents=True)
    before = snapshot(".")
    result = weft("check", "suite.yaml", "check.junit=suite.yaml", check=False)
    assert_refused(result, 2, "would be overwritten")
    assert_refused(weft("check", "suite.yaml", "check.dir=mine", check=False), 2, "check.dir")
    assert snapshot(".") == before
