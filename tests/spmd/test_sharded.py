"""Sharded tensors from Python."""

import gc
import re
from pathlib import Path

import numpy as np
import pytest

import weft

MANUAL = Path(__file__).resolve().parents[2] / "docs" / "sharded-tensors.md"


def test_each_change_takes_its_own_collective(on_ranks):
    result = on_ranks(
        4,
        """
        mesh = weft.Mesh(weft.World(), x=2, y=-1)
        whole = np.arange(64 * 8, dtype=np.float32).reshape(64, 8)
        size = whole.nbytes
        for spec, partial, new_spec, expected in [
            (None, None, ["x", "y"], {}),
            (["x"], None, [("x", "y")], {}),
            (["x"], None, None, dict(all_gathers=1, all_gather_bytes=size // 2)),
            (["x"], None, [None, "x"], dict(all_to_alls=1, all_to_all_bytes=size // 4)),
            (["y"], "x", ["y", "x"], dict(reduce_scatters=1, reduce_scatter_bytes=size // 4)),
            (None, "x", None, dict(all_reduces=1, all_reduce_bytes=size)),
        ]:
            before = weft.traffic()
            moved = weft.Tensor(mesh, whole, spec, partial=partial).reshard(new_spec)
            used = weft.traffic() - before
            agreeing = used.control_calls if expected else 0
            assert used == weft.Traffic(**expected, control_calls=agreeing)
            assert used.bytes_sent == max(expected.values(), default=0)
            assert np.array_equal(moved.local(), whole[moved.index])
            assert np.array_equal(moved.gather(), whole)
        say("checked")
        """,
    )
    assert result.stdout.split() == ["checked"] * 4


def test_uneven_shards_are_numpys(on_ranks):
    result = on_ranks(
        6,
        """
        world = weft.World()
        mesh = weft.Mesh(world, x=2, y=3)
        x, y = mesh.coordinates.values()
        assert (x, y) == divmod(world.rank, 3)
        whole = np.random.default_rng(0).normal(size=(3, 4)).astype(np.float32)
        shard = np.array_split(np.array_split(whole, 3, axis=1)[y], 2, axis=1)[x]
        tensor = weft.Tensor.from_local(mesh, shard, whole.shape, [None, ("y", "x")])
        assert tensor.spec == ((), ("y", "x")) and tensor.local_shape == shard.shape
        assert tensor.index == mesh.locate(whole.shape, tensor.spec, rank=world.rank)
        gathered = tensor.gather_to(4)
        assert np.array_equal(gathered, whole) if world.rank == 4 else gathered is None
        say(world.rank, tensor.offsets[1], shard.shape[1])
        """,
    )
    assert sorted(result.stdout.splitlines()) == [
        *["0 0 1", "1 2 1", "2 3 1"],
        *["3 1 1", "4 3 0", "5 4 0"],
    ]


def test_one_rank_out_of_memory_fails_the_call_on_all(on_ranks):
    result = on_ranks(
        2,
        """
        import resource
        world = weft.World()
        tensor = weft.Tensor(weft.Mesh(world, x=2), np.ones(1 << 23, np.float32), ["x"])
        usual = resource.getrlimit(resource.RLIMIT_AS)
        mapped = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        calls = [(8, lambda: tensor.gather_to(0)), (8, tensor.reshard), (48, tensor.reshard)]
        for spare, call in calls:
            if world.rank == 1:
                resource.setrlimit(resource.RLIMIT_AS, (mapped + (spare << 20), usual[1]))
            with pytest.raises(weft.OutOfMemoryError, match="rank 1: out of memory"):
                call()
        resource.setrlimit(resource.RLIMIT_AS, usual)
        say(tensor.reshard().local().sum() == 1 << 23)
        """,
    )
    assert result.stdout.split() == ["True"] * 2


def test_the_manuals_example_prints_what_it_shows(on_ranks):
    source, shown = re.findall(r"```(?:python|text)\n(.*?)```", MANUAL.read_text(), re.S)[:2]
    assert on_ranks(4, source).stdout == shown


def test_one_process_needs_no_world():
    values = np.arange(6).reshape(2, 3).T
    tensor = weft.Tensor(weft.Mesh(None, x=1, y=-1), values, ["y"], partial="x")
    gc.collect()
    assert (tensor.shape, tensor.spec, tensor.partial) == ((3, 2), (("y",), ()), ("x",))
    assert np.array_equal(tensor.reshard().gather(), values)
    assert repr(tensor) == "<weft.Tensor: [3, 2] on (x=1, y=1), split (y, -), partial over x>"
    assert weft.Tensor(weft.Mesh(None), 2.5).local() == 2.5
    assert weft.Tensor(weft.Mesh(None), np.ones((0, 3))).gather().shape == (0, 3)
    assert weft.traffic() == weft.Traffic()


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda mesh: weft.Tensor(mesh, [1], "x"), TypeError, "each dimension"),
        (lambda mesh: weft.Tensor(mesh, [1], [0]), TypeError, "not int"),
        (lambda mesh: weft.Tensor(mesh, [1], [{"x"}]), TypeError, "not set"),
        (lambda mesh: weft.Tensor(None, [1]), TypeError, "must be a Mesh"),
        (lambda mesh: weft.Tensor(mesh, [1], ["z"]), weft.ArgumentError, 'no axis "z"'),
        (lambda mesh: weft.Tensor(mesh, [1e300]), weft.ArgumentError, "too large"),
        (lambda mesh: weft.Tensor(mesh, ["a"]), weft.ArgumentError, "real numbers"),
        (lambda mesh: weft.Tensor.from_local(mesh, [[1, 2]], (2, 1)), weft.ArgumentError, "shape"),
        (lambda mesh: weft.Tensor(mesh, [1]).gather_to(1), weft.ArgumentError, "no rank 1"),
        (lambda mesh: mesh.locate([1], None, rank=-1), weft.ArgumentError, "no rank -1"),
        (lambda mesh: weft.Mesh(None, x=2), weft.ArgumentError, "number of ranks"),
        (lambda mesh: weft.Mesh({"x": 1}), TypeError, "World or None"),
    ],
)
def test_bad_arguments_are_refused(call, error, words):
    with pytest.raises(error, match=words):
        call(weft.Mesh(None, x=1))
