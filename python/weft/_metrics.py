"""Named measurements that add up correctly over micro-batches."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, SupportsFloat, TypeAlias

from weft import _abi, _convert
from weft._library import Pointer, lib


@dataclass(frozen=True)
class Mean:
    """A step reports the sum of its sums over the sum of its denominators, or 0 if that is 0."""

    sum: SupportsFloat
    denominator: SupportsFloat = 1.0


@dataclass(frozen=True)
class Scalar:
    value: SupportsFloat
    _reduction: ClassVar[int]


class Sum(Scalar):
    """A step reports the total of its values."""

    _reduction = _abi.WEFT_REDUCE_SUM


class Min(Scalar):
    """A step reports the least of its values."""

    _reduction = _abi.WEFT_REDUCE_MIN


class Max(Scalar):
    """A step reports the greatest of its values."""

    _reduction = _abi.WEFT_REDUCE_MAX


class Last(Scalar):
    """A step reports the last of its values."""

    _reduction = _abi.WEFT_REDUCE_LAST


# A bare number x stands for Mean(x, 1).
Metrics: TypeAlias = Mapping[str, SupportsFloat | Mean | Scalar]


def add_to_native(native: Pointer, metrics: Metrics) -> None:
    for name, given in metrics.items():
        key = _convert.text(name, "a metric's name")
        label = f"the metric {name!r}"
        if isinstance(given, Scalar):
            value = _convert.real(given.value, label)
            lib.weft_metrics_add_scalar(native, key, value, given._reduction)
        else:
            mean = given if isinstance(given, Mean) else Mean(given)
            parts = _convert.real(mean.sum, label), _convert.real(mean.denominator, label)
            lib.weft_metrics_add_sum(native, key, *parts)


def from_native(native: Pointer) -> dict[str, float]:
    """The engine's counts, "step" and "tokens", come as int."""
    values = {}
    metric = _abi.weft_metric()
    for index in range(lib.weft_metrics_count(native)):
        lib.weft_metrics_at(metric, native, index)
        name = metric.name.decode(errors="backslashreplace")
        is_count = name in ("step", "tokens") and metric.value.is_integer()
        values[name] = int(metric.value) if is_count else metric.value
    return values
