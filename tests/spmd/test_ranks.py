"""Runs this folder's C tests on several ranks."""

import pytest


@pytest.fixture(autouse=True)
def no_leak_check(monkeypatch):
    """MPI itself leaks. Under a sanitizer, CTest's run as one process finds Weft's leaks."""
    monkeypatch.setenv("ASAN_OPTIONS", "detect_leaks=0")


@pytest.mark.parametrize("ranks", [2, 3, 4, 6, 8])
@pytest.mark.parametrize("program", ["spmd_group", "spmd_reshard", "spmd_tensor"])
def test_c_tests_pass_on(mpirun, program, ranks):
    result = mpirun(ranks, mpirun.build / "tests" / program)
    assert (result.stdout + result.stderr).count("PASSED") == ranks


def test_collectives_as_if_between_hosts(mpirun):
    """Open MPI goes over TCP. MPICH takes its network code, but over UCX's shared memory: over TCP,
    version 4.0 hangs in MPI_Finalize at random, in any program."""
    apart = {"OMPI_MCA_btl": "self,tcp", "MPIR_CVAR_NOLOCAL": 1}
    mpirun(3, mpirun.build / "tests" / "spmd_group", env=apart, timeout=120)
