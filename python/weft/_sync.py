"""Handing weights from a trainer to running workers; docs/weight-sync.md is the manual."""

import ctypes
import math
import os
import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from weft import _abi, _convert, _info
from weft._convert import PathLike
from weft._errors import ArgumentError
from weft._library import Owned, Pointer, lib
from weft._tokenizer import Tokenizer
from weft._worker import POLL_SECONDS, Worker, run_aside


@dataclass(frozen=True)
class StagedTensor:
    dtype: str  # "fp32" or "bf16"
    shape: tuple[int, ...]
    file: str  # in the version's folder
    offset: int  # from the start of that file
    bytes: int
    checksum: int  # XXH3-64 of those bytes


class Manifest:
    """What one version of the weights holds.

    `version` and `step` are known at once. The rest waits until the version is published, and
    raises if it could not be.
    """

    version: int
    step: int

    def __init__(self, pointer: Pointer, owner: Owned) -> None:
        self._pointer, self._owner = pointer, owner
        self.version = lib.weft_manifest_version(pointer)
        self.step = lib.weft_manifest_step(pointer)

    def __repr__(self) -> str:
        return f"Manifest(version={self.version}, step={self.step})"

    @cached_property
    def _native(self) -> _abi.weft_manifest_info:
        info = _abi.weft_manifest_info()
        run_aside("manifest", lambda: lib.weft_manifest_get_info(info, self._pointer))
        return info

    def wait(self) -> "Manifest":
        """Returns once sync.dir/latest has led to this version."""
        _ = self._native
        return self

    @property
    def digest(self) -> str:
        """Of every tensor's name, type, shape and bytes, however they are filed."""
        return str(self._native.digest.decode())

    @property
    def dtype(self) -> str:
        return str(self._native.dtype.decode())

    @property
    def folder(self) -> Path | None:
        """The version's own Hugging Face folder; None if it came over HTTP."""
        return Path(os.fsdecode(self._native.folder)) if self._native.folder else None

    @property
    def bytes(self) -> int:
        return int(self._native.bytes)

    @cached_property
    def tensors(self) -> dict[str, StagedTensor]:
        found = {}
        native = _abi.weft_manifest_tensor()
        for index in range(self._native.tensor_count):
            lib.weft_manifest_tensor_at(native, self._pointer, index)
            found[native.name.decode()] = _info.from_native(
                StagedTensor,
                native,
                dtype=native.dtype.decode(),
                shape=tuple(native.shape[: native.dimensions]),
                file=native.file.decode(),
            )
        return found


class Weights:
    """One whole, verified version in memory, for `Engine.adopt_weights` or `Engine(weights=)`."""

    manifest: Manifest
    route: str  # "mapped", "whole" or "delta"
    transferred_bytes: int  # over HTTP, the manifest aside

    def __init__(self, owned: Owned) -> None:
        self._as_parameter_ = owned
        info = _abi.weft_weights_info()
        lib.weft_weights_get_info(info, owned)
        self.manifest = Manifest(info.manifest, owned)
        self.route = info.route.decode()
        self.transferred_bytes = info.transferred_bytes

    def open_tokenizer(self) -> Tokenizer:
        """The one that came with the version."""
        tokenizer = Tokenizer.__new__(Tokenizer)
        return tokenizer._open(lambda out: lib.weft_weights_open_tokenizer(out, self))


@dataclass(frozen=True)
class ReceiverInfo:
    versions: int  # verified so far
    failures: int  # attempts that came to nothing


class _Service:
    """Something of the library's that has threads, and so must be closed from none of them."""

    def __init__(self, name: str) -> None:
        self._worker = Worker(name)

    def close(self) -> None:
        self._worker.close()

    def __exit__(self, *_: object) -> None:
        self.close()

    def __del__(self) -> None:
        if hasattr(self, "_worker"):
            self._worker.drop()


class Receiver(_Service):
    """Follows a trainer's sync.dir, or the address that publishes it, and verifies each version.

    The source need not be there yet. What goes wrong later is logged and tried again.
    """

    def __init__(self, source: PathLike, *, threads: int = 0) -> None:
        where = _convert.path(source, "source")
        options = _abi.weft_receiver_options(threads=_convert.integer(threads, "threads"))
        super().__init__("receiver")
        self._handle = handle = _abi.receiver_p()
        self._worker.release = lambda: lib.weft_receiver_close(handle)
        self._worker.call(lambda: lib.weft_receiver_open(handle, where, options))

    def __enter__(self) -> "Receiver":
        return self

    def take(self, timeout: float | None = None) -> Weights | None:
        """The latest version, unless it was taken before; None if `timeout` seconds bring none."""
        seconds = math.inf if timeout is None else _convert.real(timeout, "timeout")
        if not seconds >= 0:
            raise ArgumentError("timeout must not be negative")
        deadline = time.monotonic() + seconds
        owned = Owned(_abi.weights_p(), lib.weft_weights_free)

        def take_soon() -> None:
            left = min(max(deadline - time.monotonic(), 0), POLL_SECONDS)
            lib.weft_receiver_take(owned.pointer, self._handle, left)

        while True:
            self._worker.call(take_soon)
            if owned.pointer:
                return Weights(owned)
            if time.monotonic() >= deadline:
                return None

    @property
    def info(self) -> ReceiverInfo:
        native = _abi.weft_receiver_info()
        self._worker.call(lambda: lib.weft_receiver_get_info(native, self._handle))
        return _info.from_native(ReceiverInfo, native)

    def check(self) -> None:
        """Raises the failure of the latest attempt, if it failed."""
        self._worker.call(lambda: lib.weft_receiver_check(self._handle))


class Publisher(_Service):
    """Serves a sync.dir over HTTP, as an engine does with sync.listen, whose form `listen` has.

    Closing first gives the receivers that follow it up to a minute to get the latest version.
    """

    url: str

    def __init__(self, folder: PathLike, listen: str | int = 0) -> None:
        where, address = _convert.path(folder, "folder"), _convert.text(str(listen), "listen")
        super().__init__("publisher")
        handle = _abi.publisher_p()
        self._worker.release = lambda: lib.weft_publisher_close(handle)
        self._worker.call(lambda: lib.weft_publisher_open(handle, where, address))
        self.url = lib.weft_publisher_url(handle).decode()

    def __enter__(self) -> "Publisher":
        return self


def stage(engine: Pointer) -> Manifest:
    owned = Owned(_abi.manifest_p(), lib.weft_manifest_free)
    lib.weft_engine_prepare_weight_sync(owned.pointer, engine)
    return Manifest(owned.pointer, owned)


def digest(engine: Pointer, dtype: bytes) -> str:
    out = ctypes.create_string_buffer(_abi.WEFT_DIGEST_SIZE)
    lib.weft_engine_digest_weights(out, engine, dtype)
    return out.value.decode()
