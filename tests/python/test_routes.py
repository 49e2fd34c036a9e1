"""`weft train`, the C API and Python give the same run, bit for bit."""

import harness
import pytest

import weft


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    source = harness.ROOT / "tests" / "harness" / "loop.c"
    return harness.compile_c(source, tmp_path_factory.mktemp("harness") / "loop")


@pytest.mark.parametrize("scenario", harness.SCENARIOS)
def test_three_routes_agree(scenario, program, tmp_path):
    settings = harness.make_settings(scenario, tmp_path)
    command = harness.through_command(settings, tmp_path / "command")
    c, _ = harness.through_c(settings, tmp_path / "c", program)
    python = harness.through_python(settings, tmp_path / "python")

    steps, _ = expected = harness.outcome(command)
    assert len({step["lr"] for step in steps}) == harness.STEPS
    assert harness.outcome(c) == expected
    assert harness.outcome(python) == expected
    if scenario == "extra":
        assert ["eval_loss" in step for step in steps] == [False, True, False, True]
        names = "logprob", "least_logprob", "rows", "eval_logprob"
        extras = harness.read_metrics(python, *names)
        assert extras == harness.read_metrics(c, *names)
        assert [extra["logprob"] for extra in extras] == [-step["loss"] for step in steps]
        assert all(extra["least_logprob"] < extra["logprob"] for extra in extras)
        assert all(extra["rows"] == 2 for extra in extras)


def test_ragged_micro_batches_are_five_and_unequal(tmp_path):
    batch = weft.Loader(harness.make_settings("ragged", tmp_path)).read(1)
    counts = [(part.targets != weft.NO_TARGET).sum() for part in harness.micro_batches(batch, 2)]
    assert len(counts) == 5
    assert len(set(counts)) >= 4


def test_the_limit_in_flight_changes_nothing(program, tmp_path):
    settings = harness.make_settings("ragged", tmp_path)
    outcomes = []
    for limit in (1, 2, 8):
        limited = {**settings, "train.max_inflight_computations": limit}
        c, peak = harness.through_c(limited, tmp_path / f"c{limit}", program)
        assert 1 <= peak <= limit
        command = harness.through_command(limited, tmp_path / f"command{limit}")
        python = harness.through_python(limited, tmp_path / f"python{limit}")
        outcomes += map(harness.outcome, (c, command, python))
    assert outcomes == [outcomes[0]] * 9
