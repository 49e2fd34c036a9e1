"""Sharded tensors of float32. docs/sharded-tensors.md is the manual."""

import ctypes
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from weft import _abi, _convert
from weft._convert import Floats, Shape
from weft._errors import ArgumentError
from weft._library import Owned, Pointer, freeing, lib
from weft._world import World

Axes: TypeAlias = str | Sequence[str] | None
Spec: TypeAlias = Sequence[Axes] | None  # the axes that split each dimension
Index: TypeAlias = tuple[slice, ...]


def _array(kind: type[Any], values: Sequence[object]) -> Pointer:
    return (kind * len(values))(*values)


def _integers(values: Iterable[int], name: str) -> Pointer:
    return _array(ctypes.c_int64, [_convert.integer(value, name) for value in values])


def _join(axes: Axes) -> bytes:
    if not isinstance(axes, Sequence | None):
        raise TypeError(f"axes must be None, a name or a tuple of names, not {type(axes).__name__}")
    names = [axes] if isinstance(axes, str) else axes or []
    return b",".join(_convert.text(name, "an axis") for name in names)


def _split(names: bytes) -> tuple[str, ...]:
    return tuple(names.decode().split(",")) if names else ()


def _native_spec(spec: Spec, partial: Axes) -> _abi.weft_spec:
    if isinstance(spec, str) or not isinstance(spec, Sequence | None):
        raise TypeError(f"spec must have an entry for each dimension, as in ('x', None): {spec!r}")
    splits = _array(ctypes.c_char_p, [_join(axes) for axes in spec or ()])
    return _abi.weft_spec(dimensions=len(splits), splits=splits, partial=_join(partial))


def _index(offsets: Iterable[int], shape: Iterable[int]) -> Index:
    return tuple(slice(first, first + size) for first, size in zip(offsets, shape, strict=True))


class Mesh:
    """A world's ranks along named axes, the last varying fastest: `Mesh(world, x=2, y=-1)`.

    Making one is collective. One size may be -1, for what is left. A world of None is this process
    alone.
    """

    world: World | None
    shape: dict[str, int]
    coordinates: dict[str, int]  # this rank's

    def __init__(self, world: World | None, /, **sizes: int) -> None:
        if not isinstance(world, World | None):
            raise TypeError(f"world must be a World or None, not {type(world).__name__}")
        self.world = world
        self._lock = threading.Lock()
        names = _array(ctypes.c_char_p, [_convert.text(name, "an axis") for name in sizes])
        numbers = _integers(sizes.values(), "an axis's size")
        self._owned = Owned(_abi.mesh_p(), lib.weft_mesh_close)
        with self._in_use() as handle:
            lib.weft_mesh_open(self._owned.pointer, handle, len(names), names, numbers)
        info = _abi.weft_mesh_info()
        lib.weft_mesh_get_info(info, self._owned)
        self.shape = {name: info.sizes[axis] for axis, name in enumerate(sizes)}
        self.coordinates = {name: info.coordinates[axis] for axis, name in enumerate(sizes)}

    @contextmanager
    def _in_use(self) -> Iterator[Pointer]:
        """Keeps other threads out and the world open, and gives the world's handle."""
        with self._lock, self.world._handle() if self.world else nullcontext() as handle:
            yield handle

    def locate(self, shape: Sequence[int], spec: Spec, *, rank: int | None = None) -> Index:
        """The slices of the whole that a rank, by default this one, would hold."""
        if rank is None:
            rank = self.world.rank if self.world else 0
        sizes = _integers(shape, "shape")
        offsets, local_shape = type(sizes)(), type(sizes)()
        holder, native = _convert.integer(rank, "rank"), _native_spec(spec, None)
        lib.weft_mesh_locate(offsets, local_shape, self._owned, holder, len(sizes), sizes, native)
        return _index(offsets, local_shape)

    def __repr__(self) -> str:
        return f"<weft.Mesh: {', '.join(f'{name}={size}' for name, size in self.shape.items())}>"


class Tensor:
    """Copies this rank's shard out of `whole`, which is the same on every rank.

    With no spec it is replicated. Along the `partial` axes the value is the sum of the shards. A
    tensor never changes, and arrays that come out of it are copies.
    """

    mesh: Mesh
    shape: Shape
    spec: tuple[tuple[str, ...], ...]
    partial: tuple[str, ...]
    offsets: Shape
    local_shape: Shape
    index: Index  # whole[index] is this rank's shard

    def __init__(
        self, mesh: Mesh, whole: ArrayLike, spec: Spec = None, *, partial: Axes = None
    ) -> None:
        values = _convert.floats(whole, "whole", None)
        shape, native = _integers(values.shape, "shape"), _native_spec(spec, partial)
        with self._making(mesh) as out:
            source = _convert.pointer(values, _abi.floats_p)
            lib.weft_tensor_from_whole(out, mesh._owned, source, len(shape), shape, native)

    @classmethod
    def from_local(
        cls,
        mesh: Mesh,
        shard: ArrayLike,
        shape: Sequence[int],
        spec: Spec = None,
        *,
        partial: Axes = None,
    ) -> "Tensor":
        """Copies this rank's shard, as `mesh.locate` sizes it, of a tensor of this `shape`."""
        local_shape = tuple(part.stop - part.start for part in mesh.locate(shape, spec))
        values = _convert.floats(shard, "this rank's shard", local_shape)
        sizes, native = _integers(shape, "shape"), _native_spec(spec, partial)
        tensor = cls.__new__(cls)
        with tensor._making(mesh) as out:
            source, count = _convert.pointer(values, _abi.floats_p), values.size
            lib.weft_tensor_from_local(out, mesh._owned, source, count, len(sizes), sizes, native)
        return tensor

    @contextmanager
    def _making(self, mesh: Mesh) -> Iterator[Pointer]:
        if not isinstance(mesh, Mesh):
            raise TypeError(f"mesh must be a Mesh, not {type(mesh).__name__}")
        self.mesh = mesh
        self._owned = Owned(_abi.tensor_p(), lib.weft_tensor_free)
        with mesh._in_use():
            yield self._owned.pointer
        info = _abi.weft_tensor_info()
        lib.weft_tensor_get_info(info, self._owned)
        count, spec = info.dimensions, info.spec.contents
        self.shape = tuple(info.shape[:count])
        self.offsets = tuple(info.offsets[:count])
        self.local_shape = tuple(info.local_shape[:count])
        self.index = _index(self.offsets, self.local_shape)
        self.spec = tuple(map(_split, spec.splits[:count]))
        self.partial = _split(spec.partial)

    def local(self) -> Floats:
        """This rank's shard."""
        out = np.empty(self.local_shape, np.float32)
        lib.weft_tensor_read_local(_convert.pointer(out, _abi.floats_p), out.size, self._owned)
        return out

    def gather(self) -> Floats:
        """The whole tensor, on every rank. Collective, unless it is replicated."""
        out = np.empty(self.shape, np.float32)
        self._gather(out)
        return out

    def gather_to(self, rank: int) -> Floats | None:
        """As `gather`, but only this rank needs room for the whole; the others get None."""
        world = self.mesh.world
        mine, size = (world.rank, world.size) if world else (0, 1)
        if _convert.integer(rank, "rank") not in range(size):
            raise ArgumentError(f"there is no rank {rank}: they run from 0 to {size - 1}")
        out = np.empty(self.shape, np.float32) if rank == mine else None
        self._gather(out)
        return out

    def _gather(self, out: Floats | None) -> None:
        with self.mesh._in_use():
            count = 0 if out is None else out.size
            lib.weft_tensor_gather(_convert.pointer(out, _abi.floats_p), count, self._owned)

    def reshard(self, spec: Spec = None, *, partial: Axes = None) -> "Tensor":
        """The same value, placed anew. Collective, unless every rank already has its new shard."""
        native = _native_spec(spec, partial)
        tensor = Tensor.__new__(Tensor)
        with tensor._making(self.mesh) as out:
            lib.weft_tensor_reshard(out, self._owned, native)
        return tensor

    def draw(self) -> str:
        """A picture of which ranks hold which parts."""
        with freeing(_abi.text_p(), lib.weft_free) as text:
            lib.weft_tensor_draw(text, self._owned)
            return ctypes.string_at(text).decode()

    def __repr__(self) -> str:
        return f"<weft.Tensor: {self.draw().splitlines()[0]}>"
