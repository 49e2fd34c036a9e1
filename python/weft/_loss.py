"""Losses. Each gives a sum and a weight, which the engine adds over a step and divides once."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, SupportsFloat, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from weft import _abi, _batch, _convert, _metrics
from weft._convert import Floats
from weft._errors import ArgumentError
from weft._library import Pointer
from weft._worker import Worker


@dataclass(frozen=True)
class CrossEntropy:
    """The built-in loss, in which every target, or every document with one, counts the same.

    `weights` names an array of the batch that weights each target. Per sample, a document then
    counts as the mean of its targets' weights.
    """

    per: Literal["token", "sample"] = "token"
    weights: str | None = None


@dataclass(frozen=True, eq=False)
class LossInput:
    """What a loss sees. The arrays are [rows, row_length] copies, 0 where there is no target."""

    batch: _batch.Batch  # `targets` and `segment_ids` are always there
    has_target: NDArray[np.bool_]
    logprobs: Floats  # of each target, after the temperature
    logsumexp: Floats
    entropy: Floats | None  # given under set_loss(..., entropy=True)
    step: int  # the update that this batch belongs to, from 1
    training: bool  # false under eval_step, where derivatives are not used


@dataclass(frozen=True, eq=False)
class LossOutput:
    """What a loss returns.

    The derivatives are those of `sum`, not of sum / weight, and must be 0 where there is no
    target. Training needs at least one of them; the others count as 0.

    `row_weights` is each row's part of `weight`, by which a mixture of experts weights its
    routers' losses. Without it the rows count by their targets.
    """

    sum: SupportsFloat
    weight: SupportsFloat
    d_logprobs: ArrayLike | None = None
    d_logsumexp: ArrayLike | None = None
    d_entropy: ArrayLike | None = None
    metrics: _metrics.Metrics = field(default_factory=dict)
    row_weights: ArrayLike | None = None


LossFunction: TypeAlias = Callable[[LossInput], LossOutput]

_KINDS = {"token": _abi.WEFT_LOSS_PER_TOKEN, "sample": _abi.WEFT_LOSS_PER_SAMPLE}


def to_native(
    loss: CrossEntropy | LossFunction, temperature: float, entropy: bool, worker: Worker
) -> _abi.weft_loss:
    """The struct keeps the callback alive, so it must last as long as the engine uses the loss."""
    if not temperature > 0:
        raise ArgumentError(f"temperature is {temperature}, and must be above 0")
    native = _abi.weft_loss(temperature=temperature, entropy=entropy)
    if isinstance(loss, CrossEntropy):
        if loss.per not in _KINDS:
            raise ArgumentError(f"per is {loss.per!r}, and must be 'token' or 'sample'")
        native.kind = _KINDS[loss.per]
        native.weights = None if loss.weights is None else _convert.text(loss.weights, "weights")
        return native
    if not callable(loss):
        raise TypeError(f"a loss is a CrossEntropy or a function, not {type(loss).__name__}")

    def callback(output: Pointer, given: Pointer, _user: object) -> int:
        return worker.run_callback(lambda: _apply(loss, output.contents, given.contents))

    native.kind = _abi.WEFT_LOSS_CALLBACK
    native.callback = _abi.weft_loss_fn(callback)
    return native


def _read_input(given: _abi.weft_loss_input) -> LossInput:
    rows = _batch.from_native(given.batch.contents)
    return LossInput(
        batch=rows,
        has_target=np.asarray(rows.targets != _batch.NO_TARGET),
        logprobs=_convert.copied(given.logprobs, np.float32, rows.shape),
        logsumexp=_convert.copied(given.logsumexp, np.float32, rows.shape),
        entropy=_convert.copied(given.entropy, np.float32, rows.shape) if given.entropy else None,
        step=given.step,
        training=given.training,
    )


def _apply(loss: LossFunction, output: _abi.weft_loss_output, given: _abi.weft_loss_input) -> None:
    seen = _read_input(given)
    shape = seen.batch.shape
    result = loss(seen)
    if not isinstance(result, LossOutput):
        raise TypeError(f"a loss must return a weft.LossOutput, not {type(result).__name__}")
    derivatives = [
        ("d_logprobs", result.d_logprobs, output.d_logprobs),
        ("d_logsumexp", result.d_logsumexp, output.d_logsumexp),
        ("d_entropy", result.d_entropy, output.d_entropy),
    ]
    if given.training and all(values is None for _, values, _ in derivatives):
        raise ArgumentError("the loss returned no derivative: give d_logprobs")
    if result.d_entropy is not None and not output.d_entropy:
        raise ArgumentError("the loss returned d_entropy, which needs set_loss(..., entropy=True)")
    for name, values, destination in derivatives:
        if values is not None:
            np.ctypeslib.as_array(destination, shape)[...] = _convert.floats(values, name, shape)
    if result.row_weights is not None:
        rows = np.ctypeslib.as_array(output.row_weights, shape[:1])
        rows[...] = _convert.floats(result.row_weights, "row_weights", shape[:1])
    output.sum = _convert.real(result.sum, "the loss's sum")
    output.weight = _convert.real(result.weight, "the loss's weight")
    _metrics.add_to_native(output.metrics, result.metrics)
