"""The examples, and the C program in docs/library.md."""

import re
import sys
from pathlib import Path

import pytest
from harness import BUILD, ROOT, compile_c, read_metrics, run, write_ragged

EXAMPLES = ROOT / "examples"


@pytest.mark.parametrize("name", ["custom_loop.c", "custom_loop.py"])
def test_examples_are_short(name):
    assert len((EXAMPLES / name).read_text().splitlines()) < 60


def test_the_c_example_trains_with_its_own_loss():
    write_ragged(Path("records.jsonl"), 6, seed=0)
    Path("run.yaml").write_text(
        "{run.dir: run, model.preset: micro, data.path: records.jsonl, data.seq_len: 16}"
    )
    run(BUILD / "examples" / "custom_loop", "run.yaml")
    first, *_, last = read_metrics(Path("run"))
    assert last["loss"] < last["cross_entropy"] < first["cross_entropy"] / 2
    assert list(Path("run/checkpoints").iterdir())


def test_the_python_example_learns_to_count():
    output = run(sys.executable, EXAMPLES / "custom_loop.py")
    rewards = list(map(float, re.findall(r"reward ([\d.]+)", output)))
    assert rewards[0] < 0.25
    assert rewards[-1] > 0.8
    assert output.endswith("after 0: 1 2 3 4 5 6 7 8 9\n")


def test_the_manuals_c_runs():
    manual = (ROOT / "docs" / "library.md").read_text()
    (source,) = re.findall(r"^```c\n(.*?)^```", manual, flags=re.M | re.S)
    Path("manual.c").write_text(source)
    assert "loss" in run(compile_c("manual.c", "manual"))
