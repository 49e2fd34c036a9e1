"""The reference tests run in the environment that `make test-reference` makes."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def transformers4():
    """read_export.read_export, in a second process where transformers is version 4."""
    overlay = Path(sys.prefix) / "transformers4"
    if not overlay.is_dir():
        pytest.fail(f"{overlay} is missing: `make test-reference` installs it")
    with subprocess.Popen(
        [sys.executable, Path(__file__).with_name("read_export.py")],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env={**os.environ, "PYTHONPATH": str(overlay)},
    ) as process:
        assert process.stdout.readline().startswith("4.")

        def read_export(folder, rows, text=None):
            request = [str(Path(folder).resolve()), rows, text]
            print(json.dumps(request), file=process.stdin, flush=True)
            answer = json.loads(process.stdout.readline())
            assert "error" not in answer, answer["error"]
            return answer

        yield read_export


@pytest.fixture(params=["transformers4", "transformers5"])
def read_export(request):
    """Runs a test once with each major version of transformers."""
    if request.param == "transformers4":
        return request.getfixturevalue("transformers4")
    from read_export import read_export

    return read_export
