"""The processes that work together. Every rank must make the collective calls, in one order."""

import atexit
import ctypes
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from weft import _abi, _convert, _info, _worker
from weft._errors import CallbackError, StateError, WeftError
from weft._library import Pointer, lib


class Communicator(Protocol):
    """Such as mpi4py's."""

    def py2f(self) -> int: ...


class World:
    """The ranks that mpirun or srun started, or those of a communicator. Opening is collective.

    Without either it is this process alone, and MPI is not loaded.
    """

    rank: int
    size: int

    def __init__(self, communicator: Communicator | None = None) -> None:
        pointer = _abi.world_p()
        if communicator is None:
            lib.weft_world_open(pointer)
        elif hasattr(communicator, "py2f"):
            lib.weft_world_from_mpi(pointer, _convert.integer(communicator.py2f(), "py2f()"))
        else:
            kind = type(communicator).__name__
            raise TypeError(f"communicator must have py2f(), as mpi4py's do, and {kind} does not")
        self.rank = lib.weft_world_rank(pointer)
        self.size = lib.weft_world_size(pointer)
        self._pointer: Pointer | None = pointer
        self._lock = threading.RLock()
        self._process = os.getpid()
        self._exit_status = 0
        if communicator is None and self.size > 1 and not _anchor:
            _anchor.append(_abi.world_p())
            lib.weft_world_open(_anchor[0])
        _open_worlds.append(self)

    @contextmanager
    def _handle(self) -> Iterator[Pointer]:
        """The C handle, to one thread at a time."""
        if os.getpid() != self._process:
            raise StateError("the world cannot be used after a fork")
        with self._lock:
            if self._pointer is None:
                raise StateError("the world is closed")
            yield self._pointer

    def set_timeout(self, seconds: float) -> None:
        """How long a wait for other ranks may last, here and in what is made afterwards."""
        with self._handle() as world:
            lib.weft_world_set_timeout(world, _convert.real(seconds, "seconds"))

    @contextmanager
    def together(self) -> Iterator[None]:
        """Collective. If the block raises on any rank, it raises on all, so none is left waiting.

        The others get the lowest such rank's message, as the same WeftError or a CallbackError.
        The block itself must make no collective call.
        """
        try:
            yield
        except Exception as error:
            status = getattr(error, "status", 0) if isinstance(error, WeftError) else 0
            message = str(error) if status else _worker.describe(error)
            with self._handle() as world, suppress(WeftError):
                lib.weft_set_error(message.encode(errors="backslashreplace"))
                lib.weft_world_agree(world, status or CallbackError.status)
            raise
        with self._handle() as world:
            lib.weft_world_agree(world, _abi.WEFT_OK)

    def any(self, flag: object) -> bool:
        """Collective. Whether `flag` is true on some rank: a way to decide together to stop."""
        vote = ctypes.c_double(bool(flag))
        with self._handle() as world:
            lib.weft_world_max(world, vote, 1)
        return vote.value > 0

    def abort(self, exit_status: int = 1) -> None:
        """Ends every process of the job at once. In a world of one it does nothing."""
        for stream in filter(None, (sys.stdout, sys.stderr)):
            with suppress(OSError, ValueError):
                stream.flush()
        if (world := self._pointer) is not None:  # no lock: its holder may be waiting for ever
            lib.weft_world_abort(world, _convert.integer(exit_status, "exit_status", np.int32))

    def close(self) -> None:
        """Collective. A world that is still open when Python exits is closed then."""
        with self._lock:
            if self._pointer is not None and os.getpid() == self._process:
                world, self._pointer = self._pointer, None
                _open_worlds.remove(self)
                lib.weft_world_close(world)

    def __enter__(self) -> "World":
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        """After an exception the other ranks may never come to close, so that is left to exit."""
        if isinstance(error, SystemExit) and error.code not in (None, 0):
            self._exit_status = error.code if isinstance(error.code, int) else 1
        elif error is None or self.size == 1:
            self.close()

    def __repr__(self) -> str:
        return f"<weft.World: rank {self.rank} of {self.size}>"


def holding(world: World | None) -> AbstractContextManager[Pointer | None]:
    """Gives the C handle of a `world=` argument, on whichever thread enters it."""
    if not isinstance(world, World | None):
        raise TypeError(f"world must be a World or None, not {type(world).__name__}")
    return world._handle() if world else nullcontext()


# Closing is collective, so the garbage collector must never be the one to do it.
_open_worlds: list[World] = []
# MPI cannot start twice. This world keeps it running between the others.
_anchor: list[Pointer] = []


@atexit.register
def _leave() -> None:
    """A rank that is failing ends the job, since the others may be waiting for it."""
    for world in _open_worlds:
        if status := world._exit_status or int(hasattr(sys, "last_value")):
            world.abort(status)
    if _anchor and hasattr(sys, "last_value"):
        lib.weft_world_abort(_anchor[0], 1)
    _worker.close_all()
    for world in _open_worlds[::-1]:
        world.close()
    if _anchor:
        lib.weft_world_close(_anchor.pop())


os.register_at_fork(after_in_child=_open_worlds.clear)
os.register_at_fork(after_in_child=_anchor.clear)


@dataclass(frozen=True)
class Traffic:
    """What this process has sent to other ranks. Subtract two to measure what lies between."""

    all_reduces: int = 0
    all_reduce_bytes: int = 0
    all_gathers: int = 0
    all_gather_bytes: int = 0
    reduce_scatters: int = 0
    reduce_scatter_bytes: int = 0
    all_to_alls: int = 0
    all_to_all_bytes: int = 0
    control_calls: int = 0  # small exchanges with no tensor in them

    @property
    def bytes_sent(self) -> int:
        return sum(value for name, value in vars(self).items() if name.endswith("_bytes"))

    def __sub__(self, earlier: "Traffic") -> "Traffic":
        return Traffic(**{name: now - getattr(earlier, name) for name, now in vars(self).items()})


def traffic() -> Traffic:
    native = _abi.weft_traffic()
    lib.weft_traffic_get(native)
    return _info.from_native(Traffic, native)
