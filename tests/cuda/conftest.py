"""These tests run under the harness, or with WEFT_REAL_GPU=1 on the machine's GPUs."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "cli"))

from runs import write_inputs

HARNESS = Path(os.environ["WEFT_BUILD"], "tests", "libcuda_harness.so")
IS_REAL = bool(os.environ.get("WEFT_REAL_GPU"))


@pytest.fixture
def gpus(monkeypatch, tmp_path):
    """Lets commands see GPUs, and gives their number."""
    write_inputs()
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    if IS_REAL:
        if os.environ["WEFT_TEST_GPUS"]:
            monkeypatch.setenv("CUDA_VISIBLE_DEVICES", os.environ["WEFT_TEST_GPUS"])
            return os.environ["WEFT_TEST_GPUS"].count(",") + 1
        return len(subprocess.check_output(["nvidia-smi", "-L"], text=True).splitlines())
    if not HARNESS.exists():
        pytest.skip("the harness needs x86-64 and the CUDA toolkit's headers")
    monkeypatch.setenv("WEFT_CUDA_MODULE", str(HARNESS))
    monkeypatch.setenv("HARNESS_DEVICES", "4")
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    return 4


@pytest.fixture
def on_ranks(request, weft, gpus):
    """Gives a `weft` that runs on so many ranks. A GPU host may have no MPI, so that comes last."""

    def make(ranks):
        if ranks > gpus:
            pytest.skip(f"needs {ranks} GPUs, and this machine has {gpus}")
        mpirun = request.getfixturevalue("mpirun")
        return lambda *arguments: mpirun(ranks, weft.binary, *arguments)

    return make


@pytest.fixture
def harness(gpus):
    if IS_REAL:
        pytest.skip("a real GPU cannot be made to go wrong, or to list its work")
