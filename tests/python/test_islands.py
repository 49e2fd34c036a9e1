"""The engine under DiLoCo, in a loop of one's own. island_scenarios.py has the checks."""

import json
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).with_name("island_scenarios.py")

# Several to a job, since starting one takes longer than any of them.
SCENARIOS = {
    "results": [
        "outer_steps_follow_numpy",
        "readers_get_the_mean_even_within_a_step",
        "metrics_cover_every_island",
        "rows_go_in_turn_and_a_step_under_way_is_saved",
        "an_island_does_not_wait_between_outer_steps",
    ],
    "failures": [
        "a_step_that_is_not_finite_is_skipped_on_its_island",
        "a_failure_on_one_island_reaches_all_and_a_restore_mends_it",
        "different_batches_are_caught",
    ],
}


@pytest.mark.parametrize("kind", SCENARIOS)
def test_on_two_islands(mpirun, settings, monkeypatch, kind):
    monkeypatch.setenv("PYTHONPATH", str(SCRIPT.parents[1]), prepend=":")
    mpirun(2, sys.executable, SCRIPT, json.dumps(settings), *SCENARIOS[kind])


@pytest.mark.slow
def test_islands_save_gradients_that_their_ranks_have_yet_to_sum(mpirun, settings, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(SCRIPT.parents[1]), prepend=":")
    replicas = json.dumps(settings | {"mesh.data": 2})
    mpirun(4, sys.executable, SCRIPT, replicas, "a_step_under_way_is_saved")
