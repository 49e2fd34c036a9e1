"""Starting, agreeing, failing and ending, on several ranks."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import weft

OPEN = """
import weft
try:
    with weft.World() as world:
        print("size", world.size, "libmpi" in open("/proc/self/maps").read())
except weft.WeftError as error:
    print(type(error).__name__, error)
"""


def open_without_launcher(mpirun, **variables):
    environment = {**os.environ, **mpirun.settings, **variables}
    command = [sys.executable, "-c", OPEN]
    return subprocess.check_output(command, env=environment, text=True, timeout=120).strip()


@pytest.mark.parametrize(
    "variables",
    [
        {},
        {"SLURM_JOB_ID": "7", "SLURM_NTASKS": "4", "SLURM_PROCID": "0"},  # in a batch script
        {"SLURM_STEP_NUM_TASKS": "1", "PMIX_RANK": "0"},
        {"OMPI_COMM_WORLD_SIZE": "1", "SLURM_STEP_NUM_TASKS": "2"},
    ],
)
def test_a_process_alone_loads_no_mpi(mpirun, variables):
    assert open_without_launcher(mpirun, **variables) == "size 1 False"


def test_several_ranks_do_load_it(mpirun):
    assert mpirun(2, sys.executable, "-c", OPEN).stdout.count("True") == 2


@pytest.mark.parametrize(
    "variable", ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS", "PMIX_RANK"]
)
def test_a_launcher_without_the_module_is_an_error(mpirun, variable):
    library = Path(shutil.copy(os.environ["WEFT_LIBRARY"], ".")).resolve()
    message = open_without_launcher(mpirun, WEFT_LIBRARY=str(library), **{variable: "2"})
    assert message.startswith(f"UnsupportedError {variable} says")
    assert "built without MPI" in message


def test_a_module_that_cannot_load_is_named(mpirun):
    message = open_without_launcher(mpirun, PMI_SIZE="2", WEFT_MPI_MODULE="/nowhere/module.so")
    assert "cannot load Weft's MPI module (/nowhere/module.so" in message


def test_another_mpis_launcher_is_an_error(mpirun):
    message = open_without_launcher(mpirun, OMPI_COMM_WORLD_SIZE="2")
    assert "sees 1, so the launcher is another MPI's" in message


def test_an_installed_tree_finds_its_module(mpirun):
    subprocess.check_output(["cmake", "--install", mpirun.build, "--prefix", Path.cwd() / "first"])
    library = next(Path("first").rename("moved").rglob("libweft.so"))
    result = mpirun(2, sys.executable, "-c", OPEN, env={"WEFT_LIBRARY": library})
    assert result.stdout.count("True") == 2


@pytest.mark.parametrize(("ranks", "arguments"), [(3, []), (2, ["single-threaded"])])
def test_a_host_hands_over_its_communicator(mpirun, ranks, arguments):
    result = mpirun(ranks, mpirun.build / "tests" / "spmd_host", *arguments)
    assert result.stdout.count("PASSED") == ranks


def test_a_python_host_hands_over_its_communicator(mpirun, on_ranks):
    """It reaches the build's own MPI through the module, as mpi4py would through its extension."""
    result = on_ranks(
        2,
        f"""
        import ctypes, types
        mpi = ctypes.CDLL({str(mpirun.build / "lib" / "libweft-mpi.so")!r}, ctypes.RTLD_GLOBAL)
        mpi.MPI_Init_thread(None, None, 3, ctypes.byref(ctypes.c_int()))
        handles = (0, 1) if hasattr(mpi, "ompi_mpi_comm_world") else (0x44000000, 0x44000001)
        everyone, alone = (weft.World(types.SimpleNamespace(py2f=h.__int__)) for h in handles)
        terms = weft.Tensor.from_local(weft.Mesh(everyone, x=2), 1 + everyone.rank, (), partial="x")
        say(everyone.size, alone.size, terms.gather())
        everyone.close(), alone.close()
        mpi.MPI_Finalize()
        """,
    )
    assert result.stdout.splitlines() == ["2 1 3.0"] * 2


def test_worlds_open_one_after_another_and_close_at_exit(on_ranks):
    result = on_ranks(
        2,
        """
        with weft.World() as first:
            mesh = weft.Mesh(first, x=2)
        with pytest.raises(weft.StateError, match="closed"):
            weft.Tensor(mesh, [1])
        say(weft.World().rank)
        """,
    )
    assert sorted(result.stdout.split()) == ["0", "1"]


def test_all_ranks_hear_of_a_failure_and_go_on(on_ranks):
    result = on_ranks(
        3,
        """
        world = weft.World()
        for error in KeyError("lost key"), weft.FormatError("bad file"), None:
            try:
                with world.together():
                    if error and world.rank == 1:
                        raise error
            except Exception as heard:
                say(world.rank, type(heard).__name__, heard)
        """,
    )
    assert sorted(result.stdout.splitlines()) == [
        "0 CallbackError rank 1: KeyError: 'lost key'",
        "0 FormatError rank 1: bad file",
        "1 FormatError bad file",
        "1 KeyError 'lost key'",
        "2 CallbackError rank 1: KeyError: 'lost key'",
        "2 FormatError rank 1: bad file",
    ]


def test_a_stopped_rank_trips_the_time_out_and_closing_does_not_hang(on_ranks):
    result = on_ranks(
        2,
        """
        world, spare = weft.World(), weft.World()
        patient = weft.Tensor(weft.Mesh(spare, x=2), np.ones(8), ["x"])
        world.set_timeout(3)
        tensor = weft.Tensor(weft.Mesh(world, x=2), np.ones(8), ["x"])
        if world.rank == 1:
            os.kill(os.getpid(), signal.SIGSTOP)
        for call in tensor.gather, patient.gather, lambda: weft.Mesh(world, x=2), weft.World:
            with pytest.raises(weft.RankLostError, match="not answered for 3 seconds"):
                call()
        del tensor, patient, call
        world.close()
        say("closed")
        spare.abort(7)
        """,
        check=False,
    )
    assert "closed" in result.stdout, result.stderr
    assert result.returncode == 7


@pytest.mark.parametrize(
    ("failure", "status"),
    [("1 / 0", 1), ("sys.exit(5)", 5), ("os.kill(os.getpid(), signal.SIGKILL)", None)],
)
def test_one_rank_failing_ends_the_job(on_ranks, failure, status):
    result = on_ranks(
        2,
        f"""
        with weft.World() as world:
            tensor = weft.Tensor(weft.Mesh(world, x=2), np.ones(8), ["x"])
            if world.rank == 1:
                {failure}
            say(tensor.gather())
        """,
        check=False,
    )
    assert "[1." not in result.stdout
    assert result.returncode == status if status else result.returncode != 0


def test_mpis_threads_take_no_signals_and_the_handlers_stay(on_ranks):
    result = on_ranks(
        2,
        """
        def masks(thread, name):
            status = open(f"/proc/self/task/{thread}/status").read()
            return int(status.split(name + ":")[1].split()[0], 16)
        stops = sum(1 << (number - 1) for number in (signal.SIGINT, signal.SIGTERM))
        before = set(os.listdir("/proc/self/task"))
        own = [masks(os.getpid(), name) & stops for name in ("SigBlk", "SigCgt")]
        world = weft.World()
        started = set(os.listdir("/proc/self/task")) - before
        assert all(masks(thread, "SigBlk") & stops == stops for thread in started)
        assert own == [masks(os.getpid(), name) & stops for name in ("SigBlk", "SigCgt")]
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
        say(len(started) > 0)
        """,
    )
    assert result.stdout.split() == ["True"] * 2


def test_a_world_of_one():
    with weft.World() as world:
        assert (world.rank, world.size) == (0, 1)
        world.abort()
        with pytest.raises(weft.ArgumentError, match="more than 0"):
            world.set_timeout(0)
        with pytest.raises(KeyError), world.together():
            raise KeyError
    with pytest.raises(weft.StateError, match="closed"):
        world.set_timeout(1)
    with pytest.raises(TypeError, match="py2f"):
        weft.World(0)
