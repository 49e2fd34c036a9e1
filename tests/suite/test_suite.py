"""Weft's own regression suite, weft.yaml, against its committed baselines."""

import re
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest

HERE = Path(__file__).parent
SUITE = HERE / "weft.yaml"
STORED = sorted(path.stem for path in (HERE / "weft.baselines").iterdir())
ALONE = [name for name in STORED if not name.startswith("mesh-")]


@pytest.fixture
def check(weft, mpirun):
    """Returns the table, and for each case the message of its failure, or None."""

    def run(suite, *args, status=0, isa=None):
        env = {**mpirun.settings, **({"WEFT_ISA": isa} if isa else {})}
        args = (*args, "check.junit=junit.xml", f"check.launcher={mpirun.binary}")
        result = weft("check", suite, *args, env=env, check=False)
        assert result.returncode == status, result.stdout + result.stderr
        cases = ElementTree.parse("junit.xml").iter("testcase")
        return result.stdout, {
            c.get("name"): c[0].get("message") if len(c) else None for c in cases
        }

    return run


def test_it_passes(check):
    _, failures = check(SUITE)
    assert failures.keys() > set(STORED)
    assert not any(failures.values())


@pytest.mark.parametrize(
    ("isa", "cases"),
    [
        ("c", STORED),
        pytest.param("c", ["*"], marks=pytest.mark.slow),
        pytest.param("avx2", ["*"], marks=pytest.mark.slow),
    ],
    ids=["c-baselines", "c-all", "avx2-all"],
)
def test_it_passes_on_another_instruction_set(check, isa, cases):
    if isa != "c" and isa not in Path("/proc/cpuinfo").read_text().split():
        pytest.skip(f"this processor has no {isa}")
    check(SUITE, f"check.cases={','.join(cases)}", isa=isa)
    assert f"cpu ({isa}," in Path("runs/check/weft/cases/dense/1-train/job.log").read_text()


@pytest.mark.parametrize(
    "cases", [ALONE, pytest.param(STORED, marks=pytest.mark.slow)], ids=["alone", "all"]
)
def test_a_learning_rate_one_percent_higher_fails_each_case_at_step_2(check, cases):
    """Step 1 measures its loss before any update."""
    copy = Path(shutil.copytree(HERE, "copy"), SUITE.name)
    raised = re.sub(r"(lr: )([\d.e-]+)", lambda m: f"{m[1]}{float(m[2]) * 1.01}", SUITE.read_text())
    copy.write_text(raised)
    table, failures = check(copy, f"check.cases={','.join(cases)}", status=1)
    for name in cases:
        assert failures[name].startswith("loss same as baseline: step 2 is ")
        assert re.search(
            rf"^{name} +loss same as baseline +FAILED +2 +[\d.]+ +[\d.]+ ", table, re.M
        )
