"""Programs that were written for a release. Each checks its own results."""

import sys

import pytest
from harness import BUILD, ROOT, run


@pytest.mark.parametrize("headers", ["its own headers", "today's headers"])
def test_the_c_program(release, headers):
    """With its own, it is the binary that was built then. With today's, it is rebuilt unchanged."""
    include = (release if headers == "its own headers" else ROOT) / "include"
    linking = [f"-L{BUILD}/lib", f"-Wl,-rpath,{BUILD}/lib", "-lweft", "-lm"]
    run("cc", "-std=c11", "-Werror", f"-I{include}", release / "program.c", "-o", "old", *linking)
    assert run("./old") == "kept\n"


def test_the_python_program(release):
    assert run(sys.executable, "-W", "error", release / "program.py") == "kept\n"
