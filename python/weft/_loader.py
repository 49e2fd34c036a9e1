"""Files to packed batches, in an order that is a function of the seed and the step."""

import json
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from weft import _abi, _batch, _convert, _info, _settings
from weft._batch import Batch
from weft._errors import ArgumentError, StateError
from weft._library import Owned, lib
from weft._settings import Settings
from weft._worker import run_aside

_SPLITS = {"train": _abi.WEFT_SPLIT_TRAIN, "eval": _abi.WEFT_SPLIT_EVAL}


@dataclass(frozen=True)
class LoaderInfo:
    """Counts are for one epoch."""

    documents: int
    tokens: int
    targets: int
    rows: int
    row_length: int
    steps_per_epoch: int
    fill_rate: float
    fingerprint: int  # changes when the tokens or their targets do
    has_chats: bool  # then call Engine.prepare_for_chat before exporting


class Loader:
    """The batches that a run with these settings would train on, or validate on."""

    info: LoaderInfo

    def __init__(self, *settings: Settings, split: Literal["train", "eval"] = "train") -> None:
        if split not in _SPLITS:
            raise ArgumentError(f"split is {split!r}, and must be 'train' or 'eval'")
        native = _settings.to_native(settings)
        owned = Owned(_abi.loader_p(), lib.weft_loader_close)
        run_aside("loader", lambda: lib.weft_run_open_loader(owned.pointer, native, _SPLITS[split]))
        info = _abi.weft_loader_info()
        lib.weft_loader_get_info(info, owned)
        self.info = _info.from_native(LoaderInfo, info)
        self._owned: Owned | None = owned
        self._reading = threading.Lock()  # the library's arrays last only until its next read

    def close(self) -> None:
        self._owned = None

    def __enter__(self) -> "Loader":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def read(self, step: int) -> Batch:
        """The batch for `step`, which counts from 1 and runs on through the epochs.

        An epoch's last batch may be short. Slice a batch to make micro-batches.
        """
        with self._reading:
            return _batch.from_native(self._read(step)[1])

    def records(self, step: int) -> list[dict[str, Any]]:
        """Under train.objective=grpo, the "prompt", "answer" and "record" of that batch's rows."""
        with self._reading:
            owned, native = self._read(step)
            numbers = lib.weft_loader_row_numbers(owned)[: native.rows]
            texts = [lib.weft_loader_record(owned, number) for number in numbers]
        if None in texts:
            raise StateError("only the prompts of train.objective=grpo keep their records")
        return [json.loads(text) for text in texts]

    def _read(self, step: int) -> tuple[Owned, _abi.weft_batch]:
        if (owned := self._owned) is None:
            raise StateError("the loader is closed")
        native = _abi.weft_batch()
        lib.weft_loader_read(native, owned, _convert.integer(step, "step"), 0, self.info.rows)
        return owned, native

    def __len__(self) -> int:
        return self.info.steps_per_epoch

    def __iter__(self) -> Iterator[Batch]:
        """The first epoch."""
        return map(self.read, range(1, len(self) + 1))
