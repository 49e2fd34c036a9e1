"""Runs test_blocks.c, which compares the matrix optimizers on many layouts with one process."""

import pytest


@pytest.mark.parametrize("ranks", [4, *(pytest.param(n, marks=pytest.mark.slow) for n in (3, 6))])
def test_every_layout_gives_the_unsplit_update(mpirun, ranks):
    result = mpirun(ranks, mpirun.build / "tests" / "optim_blocks")
    assert (result.stdout + result.stderr).count("PASSED") == ranks
