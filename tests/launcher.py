"""Starting several ranks, for the fixture `mpirun` and for scripts."""

import os
import re
import shlex
import subprocess
from types import MappingProxyType

import pytest


class Launcher:
    """Runs a command on several ranks of this machine, with the launcher of the build's MPI."""

    # Open MPI's and MPICH's; each ignores the other's.
    settings = MappingProxyType(
        {
            "OMPI_ALLOW_RUN_AS_ROOT": "1",
            "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
            "OMPI_MCA_rmaps_base_oversubscribe": "1",
            "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
            "OMPI_MCA_hwloc_base_binding_policy": "none",
            "OMPI_MCA_mpi_yield_when_idle": "1",
            "OMPI_MCA_pml": "ob1",  # probing for network cards takes most of the start
            "OMPI_MCA_btl": "self,vader",
            "OMPI_MCA_btl_tcp_if_include": "lo",
            "OMPI_MCA_oob_tcp_if_include": "lo",
            "UCX_TLS": "self,sm",
            "UCX_NET_DEVICES": "lo",
            "UCX_LOG_LEVEL": "error",
            "HWLOC_COMPONENTS": "-gl,-opencl",  # which look for displays and GPUs
            "OMP_WAIT_POLICY": "passive",
        }
    )

    def __init__(self, build):
        cache = (build / "CMakeCache.txt").read_text()
        launcher = re.search(r"^MPIEXEC_EXECUTABLE:\w+=(/.*)$", cache, re.MULTILINE)
        if not launcher or not (build / "lib" / "libweft-mpi.so").exists():
            pytest.fail(f"{build} was built without MPI: `make test` installs it")
        self.build, self.binary = build, launcher[1]

    def is_mpich(self):
        """Whose launcher at times exits 0 after it has passed a signal on, for any program."""
        return "HYDRA" in subprocess.check_output([self.binary, "--version"], text=True)

    def start(self, ranks, *command, env=None, cwd=None):
        """The launcher's Popen, for a test that acts while the job runs."""
        environment = {**os.environ, **self.settings, **(env or {})}
        return subprocess.Popen(
            [self.binary, "-n", str(ranks), *map(str, command)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
            env={name: str(value) for name, value in environment.items() if value is not None},
            cwd=cwd,
        )

    def __call__(self, ranks, *command, check=True, env=None, timeout=300, cwd=None):
        job = self.start(ranks, *command, env=env, cwd=cwd)
        try:
            stdout, stderr = job.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            job.terminate()  # which the launcher passes on, whereas a kill would orphan the ranks
            output = "".join(job.communicate(timeout=60))
            pytest.fail(f"{shlex.join(job.args)} did not end in {timeout} s:\n{output}")
        if check and job.returncode != 0:
            pytest.fail(f"{shlex.join(job.args)} exited {job.returncode}:\n{stdout}{stderr}")
        return subprocess.CompletedProcess(job.args, job.returncode, stdout, stderr)
