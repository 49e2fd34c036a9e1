"""A build by clang, with warnings as errors and none of the optional parts."""

import math
import os
import subprocess
import sys
from pathlib import Path

import pytest
from harness import BUILD, ROOT, read_metrics, run

pytestmark = pytest.mark.slow

FOLDER = BUILD / "clang"
TRAIN = ["train", "model.preset=micro", "data.seq_len=16", "train.steps=3", "run.dir=run"]
SYNTHETIC = [*TRAIN, "data.path=synthetic"]
BARE = {k: v for k, v in os.environ.items() if not k.startswith(("WEFT_", "CONDA_"))}


def build(modules):
    options = [f"-DWEFT_{name}={modules}" for name in ("MPI", "LAPACK")]
    options += ["-DWEFT_CUDA=OFF", "-DWEFT_WERROR=ON", "-DCMAKE_C_COMPILER=clang"]
    run("cmake", "-GNinja", "-S", ROOT, "-B", FOLDER, *options)
    run("cmake", "--build", FOLDER)


@pytest.fixture(scope="module")
def command():
    build(modules="ON")  # for their warnings; turning them off must then take them away
    build(modules="OFF")
    return FOLDER / "bin" / "weft"


def test_it_says_what_it_lacks(command):
    lines = run(command, "--version", env=BARE | {"WEFT_DUCKDB": "nowhere.so"}).splitlines()
    assert lines[1:5] == ["MPI: no", "CUDA: no", "LAPACK: no", "DuckDB: no"]


def test_it_trains(command):
    run(command, *SYNTHETIC, "optimizer.name=muon", env=BARE)
    losses = [step["loss"] for step in read_metrics(Path("run"))]
    assert len(losses) == 3
    assert all(map(math.isfinite, losses))


def test_it_keeps_the_promises(command):
    """Which include the losses that gcc's build recorded. SOAP and Shampoo need LAPACK."""
    tests = [ROOT / "tests/promises", "-k", "not soap and not shampoo", "-m", "not ranks"]
    run(sys.executable, "-m", "pytest", "-q", *tests, env=BARE | {"WEFT_BUILD": str(FOLDER)})


@pytest.mark.parametrize(
    ("words", "environment", "message"),
    [
        (SYNTHETIC, {"OMPI_COMM_WORLD_SIZE": "2"}, "built without MPI"),
        ([*SYNTHETIC, "run.device=cuda"], {"LD_LIBRARY_PATH": "."}, "built without CUDA"),
        ([*SYNTHETIC, "optimizer.name=soap"], {}, "built without LAPACKE"),
        ([*TRAIN, "data.path=a.parquet"], {"WEFT_DUCKDB": "nowhere.so"}, "needs DuckDB"),
    ],
)
def test_it_refuses_what_it_lacks(command, words, environment, message):
    run("cc", "-shared", "-xc", os.devnull, "-o", "libcuda.so.1")  # stands for a GPU's driver
    Path("a.parquet").write_bytes(b"PAR1\x15\0")
    result = subprocess.run(
        [command, *words], env=BARE | environment, capture_output=True, text=True
    )
    assert result.returncode == 1
    assert message in result.stderr
    assert not Path("run/metrics.jsonl").exists() or not read_metrics(Path("run"))
