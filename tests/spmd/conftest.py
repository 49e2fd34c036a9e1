import sys
from pathlib import Path
from textwrap import dedent

import pytest

PRELUDE = """\
import os, signal, sys
import numpy as np, pytest, weft
def say(*words):  # in one write, so that the ranks' lines do not mix
    os.write(1, (" ".join(map(str, words)) + "\\n").encode())
"""


@pytest.fixture
def on_ranks(mpirun):
    """`on_ranks(n, source, ...)` runs Python source under the launcher."""

    def run(ranks, source, **options):
        Path("script.py").write_text(PRELUDE + dedent(source))
        return mpirun(ranks, sys.executable, "script.py", **{"timeout": 120, **options})

    return run
