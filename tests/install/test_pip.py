"""pip's two ways to Weft. Each compiles the library, and fetches pip's build tools and NumPy."""

import json
import os
import sys
from pathlib import Path

import pytest
from harness import ROOT, read_metrics, run

pytestmark = pytest.mark.slow

CLEAN = {k: v for k, v in os.environ.items() if not k.startswith(("PYTHONPATH", "WEFT_"))}
RUN = {"model.preset": "micro", "data.path": "synthetic", "data.seq_len": 16, "train.steps": 2}
TRAIN = f"""
import importlib.metadata, json, weft
weft.train({RUN!r}, {{"run.dir": "python"}})
print(json.dumps([weft.__file__, weft.__version__, importlib.metadata.version("weft")]))
"""


def pip(*arguments):
    if not Path("env").exists():
        run(sys.executable, "-m", "venv", "env", env=CLEAN)
    run("env/bin/pip", *arguments, env=CLEAN)


def assert_trains():
    words = [f"{key}={value}" for key, value in RUN.items()]
    run("env/bin/weft", "train", *words, "run.dir=command", env=CLEAN)
    file, library_version, package_version = json.loads(
        run("env/bin/python", "-c", TRAIN, env=CLEAN)
    )
    assert Path(file).is_relative_to(Path.cwd())
    assert Path(file).with_name("py.typed").exists()
    assert library_version == package_version
    losses = read_metrics(Path("command"), "loss")
    assert len(losses) == 2
    assert read_metrics(Path("python"), "loss") == losses


def test_a_wheel_trains():
    pip("wheel", "--no-deps", "--wheel-dir=dist", ROOT)
    (wheel,) = Path("dist").iterdir()
    assert "-py3-none-linux_" in wheel.name
    pip("install", wheel)
    assert_trains()
    features = run("env/bin/weft", "--version", env=CLEAN)
    assert "MPI: yes" in features
    assert "LAPACK: yes" in features
    assert Path("env/share/man/man1/weft.1").read_text() == run("env/bin/weft", "--man", env=CLEAN)
    assert Path("env/share/bash-completion/completions/weft").exists()
    assert list(Path("env").glob("lib/*/site-packages/weft-*.dist-info/licenses/LICENSE"))


def test_an_install_from_git_trains():
    """Of the last commit, so it also shows that git has every file that the build needs."""
    pip("install", "--config-settings=cmake.define.WEFT_CUDA=OFF", f"git+file://{ROOT}")
    assert_trains()
    assert "CUDA: no" in run("env/bin/weft", "--version", env=CLEAN)
