"""A batch: rows of packed documents."""

from collections.abc import Mapping
from ctypes import POINTER, c_char_p, c_uint8

import numpy as np
from numpy.typing import ArrayLike, NDArray

from weft import _abi, _convert
from weft._convert import Floats, Ids
from weft._library import Pointer

NO_TARGET = _abi.WEFT_NO_TARGET


class Batch:
    """Arrays of one shape, [rows, row_length]. The batch holds its own copies.

    `targets` is what each position must predict, or NO_TARGET. `mask` is true on the tokens to be
    predicted, each by the position before it. Give one of them; with neither, each position
    predicts the next token of its document.

    A run of equal `segment_ids` in a row is one document, and 0 is padding. Without them every row
    is one document.

    `arrays` holds named per-token values for the loss. An element belongs to the position that
    predicts, as in `targets`.
    """

    __slots__ = ("arrays", "input_ids", "mask", "segment_ids", "targets")

    input_ids: Ids
    targets: Ids | None
    mask: NDArray[np.bool_] | None
    segment_ids: Ids | None
    arrays: dict[str, Floats]

    def __init__(
        self,
        input_ids: ArrayLike,
        *,
        targets: ArrayLike | None = None,
        mask: ArrayLike | None = None,
        segment_ids: ArrayLike | None = None,
        arrays: Mapping[str, ArrayLike] | None = None,
    ) -> None:
        self.input_ids = _convert.ids(input_ids, "input_ids", 2)
        self.targets = self._ids(targets, "targets")
        self.mask = None if mask is None else _convert.flags(mask, "mask", self.shape)
        self.segment_ids = self._ids(segment_ids, "segment_ids")
        self.arrays = {
            name: _convert.floats(values, f"arrays[{name!r}]", self.shape)
            for name, values in (arrays or {}).items()
        }

    def _ids(self, values: ArrayLike | None, name: str) -> Ids | None:
        if values is None:
            return None
        return _convert.check_shape(_convert.ids(values, name, 2), name, self.shape)

    @property
    def shape(self) -> tuple[int, ...]:
        """(rows, row_length)."""
        return self.input_ids.shape

    def __len__(self) -> int:
        return len(self.input_ids)

    def __getitem__(self, rows: slice) -> "Batch":
        """A copy of some of the rows."""
        if not isinstance(rows, slice):
            raise TypeError("a batch takes a slice of its rows, such as batch[2:3]")
        return Batch(
            self.input_ids[rows],
            targets=None if self.targets is None else self.targets[rows],
            mask=None if self.mask is None else self.mask[rows],
            segment_ids=None if self.segment_ids is None else self.segment_ids[rows],
            arrays={name: values[rows] for name, values in self.arrays.items()},
        )

    def __repr__(self) -> str:
        return f"<weft.Batch of shape {self.shape} with arrays {list(self.arrays)}>"


def to_native(batch: Batch) -> _abi.weft_batch:
    """A struct over a fresh, checked copy, which nothing that the caller does later can reach."""
    batch = batch[:]
    count = len(batch.arrays)
    names = [_convert.text(name, "an array's name") for name in batch.arrays]
    arrays = [_convert.pointer(values, _abi.floats_p) for values in batch.arrays.values()]
    return _abi.weft_batch(
        rows=batch.shape[0],
        row_length=batch.shape[1],
        input_ids=_convert.pointer(batch.input_ids, _abi.ids_p),
        targets=_convert.pointer(batch.targets, _abi.ids_p),
        mask=_convert.pointer(batch.mask, POINTER(c_uint8)),
        segment_ids=_convert.pointer(batch.segment_ids, _abi.ids_p),
        array_count=count,
        array_names=(c_char_p * count)(*names),
        arrays=(_abi.floats_p * count)(*arrays),
    )


def from_native(native: _abi.weft_batch) -> Batch:
    shape = (native.rows, native.row_length)

    def optional(source: Pointer, dtype: type[np.generic]) -> NDArray[np.generic] | None:
        return _convert.copied(source, dtype, shape) if source else None

    return Batch(
        _convert.copied(native.input_ids, np.int32, shape),
        targets=optional(native.targets, np.int32),
        mask=optional(native.mask, np.bool_),
        segment_ids=optional(native.segment_ids, np.int32),
        arrays={
            native.array_names[i].decode(): _convert.copied(native.arrays[i], np.float32, shape)
            for i in range(native.array_count)
        },
    )
