"""Loads libweft, turns its statuses into exceptions, and passes its messages to `logging`."""

import atexit
import ctypes
import logging
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

from weft import _abi
from weft._errors import BY_STATUS, WeftError

# ctypes makes its pointer types at run time, out of a type checker's sight.
Pointer: TypeAlias = Any

PATH = Path(os.environ.get("WEFT_LIBRARY") or Path(__file__).parent / "lib" / "libweft.so")

logger = logging.getLogger("weft")


def _check(status: _abi.Status, _function: object, _arguments: object) -> None:
    if status.value != _abi.WEFT_OK:
        message = lib.weft_last_error().decode(errors="backslashreplace")
        raise BY_STATUS.get(status.value, WeftError)(message)


def _load() -> ctypes.CDLL:
    try:
        library = ctypes.CDLL(str(PATH.absolute()))
        for name, (result, *arguments) in _abi.FUNCTIONS.items():
            function = getattr(library, name)
            function.restype = result
            function.argtypes = arguments
            if result is _abi.Status:
                function.errcheck = _check
    except (OSError, AttributeError) as error:
        raise ImportError(
            f"cannot load Weft's library: {error}. Install the package with `pip install .`, or "
            "run `make` and set WEFT_LIBRARY to build/lib/libweft.so"
        ) from error
    return library


lib = _load()


@contextmanager
def freeing(pointer: Pointer, free: Callable[[Pointer], None]) -> Iterator[Pointer]:
    """Lends a null pointer for a call to fill, and frees whatever it holds afterwards."""
    try:
        yield pointer
    finally:
        free(pointer)


class Owned:
    """A pointer that is freed with the last reference to it.

    A call holds a reference to its arguments, so one thread's close cannot free what another
    thread is still using.
    """

    def __init__(self, pointer: Pointer, free: Callable[[Pointer], None]) -> None:
        self.pointer = self._as_parameter_ = pointer
        self._free = free

    def __del__(self) -> None:
        self._free(self.pointer)


class _ThreadState(threading.local):
    delivering_message = False


this_thread = _ThreadState()

_LEVELS = {_abi.WEFT_LOG_PROGRESS: logging.DEBUG, _abi.WEFT_LOG_INFO: logging.INFO}


def _deliver(level: int, message: bytes, _user: object) -> None:
    this_thread.delivering_message = True
    try:
        logger.log(_LEVELS.get(level, logging.WARNING), message.decode(errors="backslashreplace"))
    finally:
        this_thread.delivering_message = False


_listener = _abi.weft_log_fn(_deliver)
lib.weft_log_set(_listener, None)
# A thread that outlives the interpreter must not call into it.
atexit.register(lib.weft_log_set, _abi.weft_log_fn(), None)
