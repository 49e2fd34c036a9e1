"""Runs this folder's C tests on several ranks."""

import pytest


@pytest.mark.parametrize("ranks", [2, 3, 4, 6, 8])
@pytest.mark.parametrize("program", ["spmd_group", "spmd_reshard", "spmd_tensor"])
def test_c_tests_pass_on(mpirun, program, ranks):
    result = mpirun(ranks, mpirun.build / "tests" / program)
    assert (result.stdout + result.stderr).count("PASSED") == ranks


def test_collectives_over_tcp(mpirun):
    tcp = {"OMPI_MCA_btl": "self,tcp", "MPIR_CVAR_NOLOCAL": 1, "UCX_TLS": "self,tcp"}
    mpirun(3, mpirun.build / "tests" / "spmd_group", env=tcp)
