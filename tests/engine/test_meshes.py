"""Runs test_mesh.c, which compares every mesh of so many ranks with one process."""

import pytest


@pytest.mark.parametrize("ranks", [2, 3, 4, pytest.param(8, marks=pytest.mark.slow)])
def test_every_mesh_matches_one_process(mpirun, ranks):
    result = mpirun(ranks, mpirun.build / "tests" / "engine_mesh")
    assert (result.stdout + result.stderr).count("PASSED") == ranks


@pytest.mark.parametrize(
    "ranks", [2, 4, *(pytest.param(n, marks=pytest.mark.slow) for n in (3, 8))]
)
def test_experts_on_every_mesh_match_one_process(mpirun, ranks):
    result = mpirun(ranks, mpirun.build / "tests" / "engine_mesh_experts")
    assert (result.stdout + result.stderr).count("PASSED") == ranks


def test_a_late_failure_on_one_rank_reaches_the_other(mpirun):
    result = mpirun(2, mpirun.build / "tests" / "engine_lagging")
    assert (result.stdout + result.stderr).count("PASSED") == 2


def test_a_linked_device_that_fails_while_its_host_idles_ends_the_job(mpirun):
    result = mpirun(2, mpirun.build / "tests" / "engine_lagging", "lose", check=False)
    assert result.returncode == 7, result.stdout + result.stderr


@pytest.mark.parametrize("ranks", [3, 4])
def test_ranks_save_together_and_any_mesh_resumes(mpirun, ranks):
    result = mpirun(ranks, mpirun.build / "tests" / "engine_mesh_checkpoints")
    assert (result.stdout + result.stderr).count("PASSED") == ranks
