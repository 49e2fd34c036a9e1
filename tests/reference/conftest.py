"""The reference tests run in the environment that `make test-reference` makes.

That has transformers 5. With WEFT_TRANSFORMERS=4 they import version 4 instead, and only those run
that are marked `transformers4`, or as slow tests `transformers4_slow`.
"""

import importlib.metadata
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

OVERLAY = Path(sys.prefix) / "transformers4"
MAJOR = os.environ.get("WEFT_TRANSFORMERS", "5")
if MAJOR == "4":
    sys.path.insert(0, str(OVERLAY))


def pytest_configure(config):
    config.addinivalue_line("markers", "transformers4: also runs under transformers 4")
    config.addinivalue_line("markers", "transformers4_slow: the same, as a slow test")
    version = importlib.metadata.version("transformers")
    if not version.startswith(f"{MAJOR}."):
        raise pytest.UsageError(
            f"transformers is {version}, not {MAJOR}: run `make test-reference`"
        )


def pytest_ignore_collect(collection_path):
    if MAJOR == "4" and collection_path.match("test_*.py"):
        return "mark.transformers4" not in collection_path.read_text() or None
    return None


@pytest.hookimpl(tryfirst=True)  # before -m looks at the marks
def pytest_collection_modifyitems(config, items):
    if MAJOR != "4":
        return
    kept, left = [], []
    for item in items:
        marks = {mark.name for mark in item.iter_markers()}
        # Those with a second process have met both versions already.
        is_new = not {"transformers4", "read_export"} & set(item.fixturenames)
        (kept if is_new and marks & {"transformers4", "transformers4_slow"} else left).append(item)
        if "transformers4" not in marks:
            item.add_marker(pytest.mark.slow)
    config.hook.pytest_deselected(items=left)
    items[:] = kept


@pytest.fixture(scope="session")
def transformers4():
    """read_export.read_export, in a second process where transformers is version 4."""
    if not OVERLAY.is_dir():
        pytest.fail(f"{OVERLAY} is missing: `make test-reference` installs it")
    with subprocess.Popen(
        [sys.executable, Path(__file__).with_name("read_export.py")],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env={**os.environ, "PYTHONPATH": str(OVERLAY)},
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
