"""Long calls into the library run on a thread of their own, while the caller waits in Python.

Python runs signal handlers only on the main thread and between bytecodes. There, a long C call
would hold Ctrl-C back, and a ctypes callback would swallow it. A worker has neither trouble. It
also gives an engine one call at a time, and a thread on which closing is always safe.
"""

import atexit
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

from weft._errors import CallbackError, StateError
from weft._library import lib, logger, this_thread

T = TypeVar("T")

POLL_SECONDS = 0.05


class Cancelled(StateError):
    """Ends a call whose caller no longer waits for it."""


class Call(Generic[T]):
    """A function for a worker, and how it ended."""

    result: T

    def __init__(self, function: Callable[[], T]) -> None:
        self._function: Callable[[], T] | None = function
        self._error: BaseException | None = None
        self.cancelled = False
        self.finished = False
        # Unlike an Event, a bare lock is left in order by a KeyboardInterrupt at any point.
        self._latch = threading.Lock()
        self._latch.acquire()

    def run(self) -> None:
        try:
            if self._function is None or self.cancelled:
                raise Cancelled("the call was interrupted")
            self.result = self._function()
        except BaseException as error:
            self._error = error
        self._function = None
        self.finished = True
        self._latch.release()

    def wait(self, unless: "Call[Any] | None" = None) -> None:
        while not self.finished and not (unless and unless.finished):
            self._latch.acquire(timeout=POLL_SECONDS)

    def take_error(self) -> BaseException | None:
        error, self._error = self._error, None
        return error


class Worker:
    """A thread that makes calls in order, and `release` as its last."""

    def __init__(self, name: str) -> None:
        self.release: Callable[[], None] = lambda: None
        self._name = name
        self._process = os.getpid()
        self._calls: SimpleQueue[Call[Any]] = SimpleQueue()
        self._current: Call[Any] | None = None
        self._abandoned: list[Call[Any]] = []
        self._last = Call(self._finish)
        self._stopping = False
        self._unwatched = False
        self._kept: list[object] = []
        self._callback_thread: int | None = None
        self._callback_error: BaseException | None = None
        self._thread = threading.Thread(target=self._serve, name=f"weft {name}", daemon=True)
        self._thread.start()
        _workers.add(self)

    # ---- For the caller's threads ----

    def call(self, function: Callable[[], T]) -> T:
        """Waits for `function`. If the wait is interrupted, it is cancelled and left to end."""
        self._refuse_deadlock()
        call = Call(function)
        try:
            if not self._stopping:
                self._calls.put(call)
                call.wait(unless=self._last)
        except BaseException:
            call.cancelled = True
            self._abandoned.append(call)
            raise
        if not call.finished:
            raise StateError(f"the {self._name} is closed")
        if (error := call.take_error()) is not None:
            raise error
        return call.result

    def close(self, *, quietly: bool = False) -> None:
        """Waits for the calls so far and for `release`, and raises their unheard failure.

        `quietly` logs it instead, for a caller that has an exception of its own on the way.
        """
        self._refuse_deadlock()
        try:
            self._unwatched |= quietly
            self._stop()
            self._last.wait()
        except BaseException:
            self._unwatched = True
            raise
        if (error := self._last.take_error()) is not None:
            raise error

    def drop(self, keep: object = None) -> None:
        """Closes without waiting, so a finalizer may call it on any thread and under any lock.

        `keep` stays alive until the worker has ended. A failure goes to the log.
        """
        self._kept.append(keep)
        self._unwatched |= not self._stopping
        self._stop()

    def _stop(self) -> None:
        self._stopping = True
        self._calls.put(self._last)

    def _waits_for_this_thread(self) -> bool:
        busy_threads = (self._thread.ident, self._callback_thread)
        return this_thread.delivering_message or threading.get_ident() in busy_threads

    def _refuse_deadlock(self) -> None:
        if os.getpid() != self._process:
            raise StateError(f"the {self._name} cannot be used after a fork: open another")
        if self._waits_for_this_thread():
            raise StateError(
                f"the {self._name} cannot be used from inside its own callback or a log handler"
            )

    # ---- For the functions that it runs, and their callbacks ----

    @property
    def cancelled(self) -> bool:
        return self._current is not None and self._current.cancelled

    def raise_if_cancelled(self) -> None:
        if self.cancelled:
            raise Cancelled("the call was interrupted")

    def raise_unheard(self) -> None:
        """Raises the failure of a call whose caller was interrupted before hearing of it."""
        while self._abandoned:
            error = self._abandoned.pop(0).take_error()
            if error is not None and not isinstance(error, Cancelled):
                raise error

    def run_callback(self, function: Callable[[], None]) -> int:
        """Runs the user's code for the library, and gives the weft_status that says how it went."""
        self._callback_thread = threading.get_ident()
        try:
            function()
        except BaseException as error:
            self._callback_error = error
            return int(lib.weft_set_error(describe(error).encode(errors="backslashreplace")))
        finally:
            self._callback_thread = None
        return 0

    @contextmanager
    def naming_cause(self) -> Iterator[None]:
        """Joins a CallbackError to what the callback raised. SystemExit and its like pass as is."""
        try:
            yield
        except CallbackError as error:
            cause, self._callback_error = self._callback_error, None
            if cause is None:
                raise
            if not isinstance(cause, Exception):
                raise cause from None
            raise error from cause

    def _serve(self) -> None:
        while not self._last.finished:
            self._current = self._calls.get()
            self._current.run()
            self._current = None
        self._kept.clear()
        _workers.discard(self)

    def _finish(self) -> None:
        try:
            try:
                self.raise_unheard()
            finally:
                with self.naming_cause():
                    self.release()
        except BaseException as error:
            if not self._unwatched:
                raise
            logger.error("the %s failed before it closed: %s", self._name, error, exc_info=error)


_workers: set[Worker] = set()


def describe(error: BaseException) -> str:
    return "".join(traceback.format_exception_only(error)).strip()


def run_aside(name: str, function: Callable[[], T]) -> T:
    """Runs a call that cannot be cancelled, and that is safe to cut off at exit."""
    worker = Worker(name)
    _workers.discard(worker)
    try:
        return worker.call(function)
    finally:
        worker.drop()


def wait_for_dropped() -> None:
    """Lets what was dropped finish closing, since it may still hold a run's folder."""
    for worker in _workers.copy():
        if worker._stopping and not worker._waits_for_this_thread():
            worker._last.wait()


@atexit.register
def close_all() -> None:
    """Finishes queued work and checkpoints while Python can still run a loss."""
    try:
        for worker in _workers.copy():
            if not worker._stopping and (call := worker._current):
                call.cancelled = call is not worker._last
            worker.drop()
        wait_for_dropped()
    except KeyboardInterrupt:
        # Finalizing now would pull the interpreter from under a running loss.
        for stream in filter(None, (sys.stdout, sys.stderr)):
            stream.flush()
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)


os.register_at_fork(after_in_child=_workers.clear)
