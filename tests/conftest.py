"""What every pytest folder shares: the built command and library, scratch folders, and data."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from launcher import Launcher
from slurm_cluster import running_cluster

pytest.register_assert_rewrite("serving")

ROOT = Path(__file__).resolve().parent.parent
BUILD = Path(os.environ.get("WEFT_BUILD") or ROOT / "build").resolve()
SHARED = ROOT.parent / "shared"

# Set on import, since test modules import the package before any fixture runs.
sys.path.insert(0, str(ROOT / "python"))
os.environ["PYTHONPATH"] = os.pathsep.join(
    filter(None, [str(ROOT / "python"), os.environ.get("PYTHONPATH")])
)
os.environ["WEFT_BUILD"] = str(BUILD)
# These tests are of the CPU, also on a machine with a GPU. tests/cuda asks for it by name.
os.environ.setdefault("WEFT_TEST_GPUS", os.environ.get("CUDA_VISIBLE_DEVICES", ""))
os.environ["CUDA_VISIBLE_DEVICES"] = ""
os.environ.setdefault("OMP_WAIT_POLICY", "passive")  # tests run side by side
os.environ["WEFT_LIBRARY"] = str(BUILD / "lib" / "libweft.so")

# No test may reach the machine's own Slurm, or take itself for part of a job there.
for _name in list(os.environ):
    if _name.startswith(("SLURM", "SBATCH_", "SRUN_", "SQUEUE_", "SCANCEL_")):
        del os.environ[_name]
os.environ["SLURM_CONF"] = os.devnull

# Hugging Face's cache follows XDG_CACHE_HOME too. Pin it before `private_cache` moves that.
_user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
os.environ.setdefault("HF_HOME", str(_user_cache / "huggingface"))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "mpirun" in item.fixturenames:
            item.add_marker(pytest.mark.ranks)


class Command:
    """Runs the built `weft`. `env` is added to the environment, where None removes a name."""

    binary = BUILD / "bin" / "weft"

    def __call__(self, *args, check=True, env=None, cwd=None):
        command = [str(self.binary), *map(str, args)]
        environment = {**os.environ, **(env or {})}
        result = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            env={name: str(value) for name, value in environment.items() if value is not None},
            cwd=cwd,
            timeout=1800,
            check=False,
        )
        if check and result.returncode != 0:
            pytest.fail(f"{shlex.join(command)} exited {result.returncode}:\n{result.stderr}")
        return result


@pytest.fixture(scope="session")
def weft():
    if not Command.binary.exists():
        pytest.fail(f"{Command.binary} is not built: run `make`, or set WEFT_BUILD")
    return Command()


@pytest.fixture(scope="session")
def mpirun():
    return Launcher(BUILD)


@pytest.fixture(scope="session")
def slurm_cluster():
    with running_cluster(Launcher.settings) as cluster:
        yield cluster


@pytest.fixture
def slurm(slurm_cluster, monkeypatch):
    """A real Slurm of one node, which the programs that the test starts will find."""
    for name, value in slurm_cluster.environment.items():
        monkeypatch.setenv(name, value)
    yield slurm_cluster
    slurm_cluster.cancel_all()


@pytest.fixture(scope="session")
def shared():
    """The folder of real data beside the checkout."""
    if not SHARED.is_dir():
        pytest.skip(f"needs the real data in {SHARED}, which this machine does not have")
    return SHARED


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keeps the token cache out of the user's home, also in fixtures that outlive a test."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        patch.chdir(tmp_path_factory.mktemp("session"))
        yield


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, tmp_path_factory, monkeypatch):
    """Each test starts in its own empty folder, with an empty token cache outside it."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def off_the_hub(request, monkeypatch):
    """A wrong path can read as a model's id, and only the reference tests may use the network."""
    if request.path.parent.name != "reference":
        monkeypatch.setenv("HF_HUB_OFFLINE", "1")
