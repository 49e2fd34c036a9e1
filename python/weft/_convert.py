"""Python values to C's and back. Where ctypes would wrap or truncate, these raise."""

import operator
import os
from typing import SupportsFloat, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from weft._errors import ArgumentError
from weft._library import Pointer

Ids: TypeAlias = NDArray[np.int32]
Floats: TypeAlias = NDArray[np.float32]
Shape: TypeAlias = tuple[int, ...]
PathLike: TypeAlias = str | os.PathLike[str]

Scalar = TypeVar("Scalar", bound=np.generic)


def integer(value: int, name: str, dtype: type[np.integer] = np.int64) -> int:
    number = operator.index(value)
    limits = np.iinfo(dtype)
    if not limits.min <= number <= limits.max:
        raise ArgumentError(f"{name} is {number}, which does not fit in {limits.dtype}")
    return number


def real(value: SupportsFloat, name: str) -> float:
    if not isinstance(value, SupportsFloat) or isinstance(value, np.complexfloating):
        raise TypeError(f"{name} must be a real number, not {type(value).__name__}")
    return float(value)


def utf8(value: str, name: str) -> bytes:
    if not isinstance(value, str):
        raise TypeError(f"{name} must be a str, not {type(value).__name__}")
    try:
        return value.encode()
    except UnicodeEncodeError as error:
        raise ArgumentError(f"{name} is not valid Unicode: {error}") from None


def text(value: str, name: str) -> bytes:
    return _terminable(utf8(value, name), name)


def path(value: PathLike, name: str) -> bytes:
    return _terminable(os.fsencode(value), name)


def _terminable(encoded: bytes, name: str) -> bytes:
    if b"\0" in encoded:
        raise ArgumentError(f"{name} holds a NUL character")
    return encoded


def _array(values: ArrayLike, name: str, kinds: str, what: str) -> NDArray[np.number]:
    if np.ma.is_masked(values):
        raise ArgumentError(f"{name} has masked elements: give them values with .filled()")
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise ArgumentError(f"{name} is not a rectangular array: {error}") from None
    if array.size and array.dtype.kind not in kinds:
        raise ArgumentError(f"{name} must hold {what}, not {array.dtype}")
    return array


def check_shape(array: NDArray[Scalar], name: str, shape: Shape) -> NDArray[Scalar]:
    if array.shape != shape:
        raise ArgumentError(f"{name} has the shape {array.shape}, and must have {shape}")
    return array


def ids(values: ArrayLike, name: str, dimensions: int) -> Ids:
    """A copy as int32, of any integers that fit."""
    array = _array(values, name, "iu", "integers")
    if array.ndim != dimensions:
        layout = "[rows, row_length]" if dimensions == 2 else "one-dimensional"
        raise ArgumentError(f"{name} has the shape {array.shape}, and must be {layout}")
    for extreme in (array.min(), array.max()) if array.size else ():
        integer(int(extreme), f"an element of {name}", np.int32)
    return np.array(array, dtype=np.int32, order="C")


def flags(values: ArrayLike, name: str, shape: Shape) -> NDArray[np.bool_]:
    """A copy as bool, of values that are all 0 or 1."""
    array = check_shape(_array(values, name, "biuf", "booleans"), name, shape)
    result = np.array(array, dtype=np.bool_, order="C")
    if not np.array_equal(result, array):
        raise ArgumentError(f"{name} must hold only 0 and 1: weights belong in a named array")
    return result


def floats(values: ArrayLike, name: str, shape: Shape | None) -> Floats:
    """A copy as float32. Wider floats round to the nearest; no other value may change."""
    array = _array(values, name, "biuf", "real numbers")
    if shape is not None:
        check_shape(array, name, shape)
    with np.errstate(all="ignore"):
        result = np.array(array, dtype=np.float32, order="C")
        if array.dtype.kind == "f":
            intact = np.array_equal(np.isinf(result), np.isinf(array))
        else:
            intact = np.array_equal(result.astype(array.dtype), array)
    if not intact:
        raise ArgumentError(f"{name} holds a value that is too large for float32")
    return result


def pointer(array: NDArray[np.generic] | None, pointer_type: Pointer) -> Pointer:
    """Stands for the array's address, or NULL, and keeps the array alive.

    So does a struct that is given it, which is not true of NumPy's own `ctypes.data_as`.
    """
    return None if array is None else (pointer_type._type_ * array.size).from_buffer(array)


def copied(source: Pointer, dtype: type[Scalar], shape: Shape) -> NDArray[Scalar]:
    """An array that owns its memory, so that it may outlive the library's."""
    if 0 in shape:
        return np.empty(shape, dtype)
    return np.array(np.ctypeslib.as_array(source, shape), dtype)
