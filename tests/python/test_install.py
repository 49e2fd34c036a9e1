"""Weft as others install it."""

import json
import os
import sys
from pathlib import Path

import pytest
from harness import BUILD, ROOT, read_metrics, run

import weft

CLEAN = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "WEFT_LIBRARY")}
RUN = {"model.preset": "micro", "data.path": "synthetic", "data.seq_len": 16, "train.steps": 2}
WORDS = [f"{key}={value}" for key, value in RUN.items()]


@pytest.mark.slow  # compiles the library again, and pip fetches its build tools
def test_pip_gives_the_package_and_the_command(tmp_path):
    run(sys.executable, "-m", "venv", "env", env=CLEAN)
    run("env/bin/pip", "install", ROOT, env=CLEAN)
    run("env/bin/weft", "train", *WORDS, "run.dir=command", env=CLEAN)
    script = f"""
import importlib.metadata, json, weft
weft.train({RUN!r}, {{"run.dir": "python"}})
print(json.dumps([weft.__file__, weft.__version__, importlib.metadata.version("weft")]))
"""
    file, library_version, package_version = json.loads(
        run("env/bin/python", "-c", script, env=CLEAN)
    )
    assert Path(file).is_relative_to(tmp_path)
    assert Path(file).with_name("py.typed").exists()
    assert library_version == package_version
    losses = read_metrics(Path("command"), "loss")
    assert len(losses) == 2
    assert read_metrics(Path("python"), "loss") == losses


def test_cmake_installs_a_tree_that_can_move():
    run("cmake", "--install", BUILD, "--prefix", Path("first").resolve())
    prefix = Path("first").rename("moved").resolve()
    assert str(prefix) in run("ldd", prefix / "bin" / "weft")
    run("cmake", "-S", ROOT / "examples", "-B", "built", "-GNinja", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", "built")
    assert str(prefix) in run("ldd", "built/custom_loop")


def test_the_module_runs_the_command():
    assert weft.__version__ in run(sys.executable, "-m", "weft", "--version")


def test_a_missing_library_says_how_to_get_one():
    script = "try: import weft\nexcept ImportError as error: print(error)"
    message = run(sys.executable, "-c", script, env={**os.environ, "WEFT_LIBRARY": "nowhere.so"})
    assert "nowhere.so" in message
    assert "pip install" in message
