"""What `cmake --install` gives, used from outside the checkout. tests/install builds afresh."""

import os
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from harness import BUILD, ROOT, read_metrics, run

import weft

RUN = """\
model.preset: micro
data: {path: synthetic, seq_len: 4}
train.batch_size: 1
run.threads: 1
"""


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """Staged as a packager would, and then moved."""
    folder = tmp_path_factory.mktemp("installed")
    staging = {**os.environ, "DESTDIR": str(folder)}
    run("cmake", "--install", BUILD, "--prefix", "/first", env=staging)
    return (folder / "first").rename(folder / "moved")


@pytest.fixture(scope="module")
def libraries(prefix):
    (library,) = prefix.rglob("libweft.so")
    return library.parent


def assert_uses(prefix, program):
    loaded = run("ldd", program)
    assert str(prefix) in loaded
    assert str(BUILD / "lib") not in loaded


def test_the_tree_has_every_part(prefix, libraries):
    major = weft.__version__.partition(".")[0]
    assert (libraries / "libweft.so").resolve().name == f"libweft.so.{weft.__version__}"
    assert f"soname: [libweft.so.{major}]" in run(
        "readelf", "-d", libraries / f"libweft.so.{major}"
    )
    for module in (BUILD / "lib").glob("libweft-*.so"):
        assert (libraries / module.name).exists()
    assert (prefix / "share/man/man1/weft.1").read_text() == run(prefix / "bin/weft", "--man")
    for installed, source in {
        "bash-completion/completions/weft": "share/completion/weft.bash",
        "zsh/site-functions/_weft": "share/completion/weft.zsh",
        "fish/vendor_completions.d/weft.fish": "share/completion/weft.fish",
        "doc/weft/LICENSE": "LICENSE",
    }.items():
        assert (prefix / "share" / installed).read_text() == (ROOT / source).read_text()


def test_the_installed_command_trains_and_finds_its_modules(prefix):
    command = prefix / "bin/weft"
    assert_uses(prefix, command)
    Path("run.yaml").write_text(RUN)
    run(command, "train", "run.yaml", "train.steps=2", "run.dir=run")
    assert len(read_metrics(Path("run"))) == 2
    alike = {**os.environ, "WEFT_DUCKDB": "nowhere.so"}  # which only the build has a link to
    assert run(command, "--version", env=alike) == run(BUILD / "bin/weft", "--version", env=alike)


def test_a_program_builds_with_pkg_config(prefix, libraries):
    search = {**os.environ, "PKG_CONFIG_PATH": str(libraries / "pkgconfig")}
    assert run("pkg-config", "--modversion", "weft", env=search).strip() == weft.__version__
    flags = shlex.split(run("pkg-config", "--cflags", "--libs", "weft", env=search))
    shutil.copy(ROOT / "examples/custom_loop.c", ".")
    run("cc", "custom_loop.c", "-o", "loop", *flags, "-lm", f"-Wl,-rpath,{libraries}")
    assert_uses(prefix, "loop")
    Path("run.yaml").write_text(RUN + "run.dir: run\n")
    run("./loop", "run.yaml")
    assert len(read_metrics(Path("run"))) == 30


def test_a_program_builds_with_find_package(prefix):
    shutil.copytree(ROOT / "examples", "project")
    run("cmake", "-S", "project", "-B", "built", "-GNinja", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", "built")
    assert_uses(prefix, "built/custom_loop")


def test_the_module_runs_the_command():
    assert weft.__version__ in run(sys.executable, "-m", "weft", "--version")


def test_a_missing_library_says_how_to_get_one():
    script = "try: import weft\nexcept ImportError as error: print(error)"
    message = run(sys.executable, "-c", script, env={**os.environ, "WEFT_LIBRARY": "nowhere.so"})
    assert "nowhere.so" in message
    assert "pip install" in message
