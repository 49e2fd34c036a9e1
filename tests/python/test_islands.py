"""The engine under DiLoCo, in a loop of one's own. island_scenarios.py has the checks."""

import json
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).with_name("island_scenarios.py")


@pytest.mark.parametrize(
    "scenario",
    [
        "outer_steps_follow_numpy",
        "readers_get_the_mean_even_within_a_step",
        "metrics_cover_every_island",
        "rows_go_in_turn_and_a_step_under_way_is_saved",
        "an_island_does_not_wait_between_outer_steps",
        "a_step_that_is_not_finite_is_skipped_on_its_island",
        "a_failure_on_one_island_reaches_all_and_a_restore_mends_it",
        "different_batches_are_caught",
    ],
)
def test_on_two_islands(mpirun, settings, monkeypatch, scenario):
    monkeypatch.setenv("PYTHONPATH", str(SCRIPT.parents[1]), prepend=":")
    mpirun(2, sys.executable, SCRIPT, json.dumps(settings), scenario)
