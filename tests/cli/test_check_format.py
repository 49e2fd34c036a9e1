"""A suite that is wrong is refused, with its file and line, before anything runs."""

from pathlib import Path

import pytest
from runs import assert_refused

START = """\
defaults:
  settings: {model.config: model.json, data.path: ids.jsonl, train.steps: 6}
cases:
  good:
  bad:
"""
FAULTY = "# here"


def assert_wrong(weft, text, words, *args):
    Path("s.yaml").write_text(text)
    [line] = [n for n, line in enumerate(text.splitlines(), start=1) if FAULTY in line]
    assert_refused(weft("check", "s.yaml", *args, check=False), 2, f"s.yaml:{line}:", words)
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("# here", "no cases"),
        ("cases: {} # here", "no cases"),
        ("[a, b] # here", "key: value"),
        ("cases:\n  a: {b] # here", "not valid YAML"),
        ("version: 1\ncases: [a] # here", "cases must be"),
        ("matrix: 1\nversion: 2 # here", "format version 2"),
        ("version: 1\ncase: {} # here", "unknown key case in a suite, which takes version"),
        ("defaults:\n  like: a # here", "unknown key like"),
        ("cases:\n  a: # here", "data.path is not set"),
        (
            "defaults:\n  steps: [x] # here\n  settings: {data.path: a}\n"
            "cases: {a: {steps: [train]}}",
            "none takes these",
        ),
        (START + "  good: # here", "already given on line 4"),
        (START + "  baseline: # here", "cannot be called baseline"),
        (START + "  ../up: # here", "no slash"),
        (START + '  "a\\nb": # here', "on one line"),
        (START + "  loop: &loop\n    steps: [train: *loop] # here", "unknown key steps in train"),
        (START + "  c: # here\n    ranks: 3\n    settings: {mesh.data: 2}", "the mesh has 2"),
        (START + "  c: # here\n    ranks: 3\n    settings: {mesh.diloco: 2}", "the mesh has 2"),
        (START + "  c: # here\n    settings: {mesh.tensor: 3}", "cannot share out"),
        (START + "  c: # here\n    resources: {nodes: 2}", "nodes"),
    ],
)
def test_the_outline(weft, text, words):
    assert_wrong(weft, text + "\n" * ("\n" in text), words)


@pytest.mark.parametrize(
    ("field", "words"),
    [
        ("rank: 2", "unknown key rank in a case"),
        ("optimizer.lr: 0.1", "goes under `settings`"),
        ("ranks: two", "an integer from 1"),
        ("ranks: 1.5", "an integer from 1"),
        ("ranks: [2]", "an integer from 1"),
        ("timeout: 0", "seconds"),
        ("like: bad", "comes before"),
        ("environment: {A=B: c}", "name of a variable"),
        ("environment: {A: [b]}", "takes text"),
        ("resources: {memory_per_task: 16}", "with a unit"),
        ("resources: {cpus: 2}", "unknown setting slurm.cpus"),
        ("resources: {tasks: 2}", "`ranks`"),
        ("settings: [a]", "settings must be"),
        ("settings: {optimizer.rl: 1}", "did you mean optimizer.lr"),
        ("settings: {optimizer: {lr: -1}}", "optimizer.lr cannot be"),
        ("settings: {run.dir: x}", "check.dir"),
        ("settings: {prompt: x}", "not a setting of train or eval"),
        ("settings: {slurm.nodes: 1}", "under `resources`"),
        ("settings: {train.steps: 2, train.epochs: 2}", "both decide"),
        ("settings: {model.preset: huge}", "huge"),
        ("settings: {model.config: absent.json}", "absent.json"),
        ("settings: {data.path: [ids.jsonl, '*.csv']}", "*.csv"),
        ("settings: {eval.path: absent.txt}", "absent.txt"),
        ("steps: []", "at least one"),
        ("steps: [test]", "train, resume or eval"),
        ("steps: [{train: , stop_at: 2}]", "inside it"),
        ("steps: [resume]", "no run to resume"),
        ("steps: [train, train]", "trains once"),
        ("steps: [train, resume]", "has finished"),
        ("steps: [train: {stop_at: 6}]", "not before the last step"),
        ("steps: [train: {stop_at: 3}, resume: {stop_at: 3}]", "later than"),
        ("steps: [train: {stop_at: 3}, resume: {settings: {train.seed: 1}}]", "train.seed differs"),
        ("steps: [train: {stop_at: 3}, eval]", "no model to evaluate"),
        ("steps: [train, eval, eval]", "another `name`"),
        ("steps: [eval: {stop_at: 3}]", "unknown key stop_at in eval"),
        ("steps: [eval: {settings: {optimizer.lr: 1}}]", "not a setting of eval"),
        ("steps: [eval: {settings: {model.config: null}}]", "no model to evaluate"),
        ("checks: {metric: loss}", "must be a list"),
        ("checks: [{metric: loss}]", "one of same_as"),
        ("checks: [{same_as: good}]", "has a metric"),
        ("checks: [{metric: [], same_as: good}]", "at least one"),
        ("checks: [{metric: loss, same_as: good, at_most: 1}]", "one of same_as"),
        ("checks: [{metric: loss, same_as: bad}]", "comes before"),
        ("checks: [{metric: loss, same_as: good, tolerance: 1}]", "unknown key tolerance"),
        ("checks: [{metric: loss, same_as: good, relative: 5}]", "0.05 for 5%"),
        ("checks: [{metric: loss, same_as: good, absolute: .inf}]", "a number from 0"),
        ("checks: [{metric: loss, same_as: good, percentile: 0.9}]", "from 1 to 100"),
        ("checks: [{metric: loss, no_slower_than: good}]", "a speed or a time"),
        ("checks: [{metric: loss, at_most: 1, relative: 0.1}]", "not with a bound"),
        ("checks: [{metric: loss, at_most: 1, at_least: 2}]", "more than at_most"),
        ("checks: [{metric: loss, at_most: 1, from_step: 3, to_step: 2}]", "after to_step"),
        ("checks: [{metric: loss, at_most: 1, at_step: 3, to_step: 4}]", "cannot go with"),
    ],
)
def test_a_cases_fields(weft, field, words):
    assert_wrong(weft, f"{START}    {field} {FAULTY}\n", words)


def test_a_case_that_is_not_chosen_is_read_too(weft):
    assert_wrong(weft, f"{START}    rank: 2 {FAULTY}\n", "unknown key", "check.cases=good")


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ([], "usage"),
        (["absent.yaml"], "absent.yaml"),
        (["s.yaml", "good"], "check.cases=good"),
        (["s.yaml", "check.cases=good,"], "matches no case"),
        (["s.yaml", "check.update=true"], "nothing to write"),
        (["s.yaml", "check.update=true", "train.seed=1"], "write train.seed=1 in the suite"),
        (["s.yaml", "check.runner=local", "slurm.nice=1"], "no effect"),
        (["s.yaml", "check.junit=."], "is a folder"),
        (["prompt=x", "s.yaml"], "not a setting of train or eval"),
    ],
)
def test_the_command_line(weft, args, words):
    Path("s.yaml").write_text(START)
    assert_refused(weft("check", *args, check=False), 2, words)
    assert not Path("runs").exists()
