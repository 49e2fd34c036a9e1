"""Whole runs, as the commands do them."""

import ctypes
import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from weft import _abi, _convert, _info, _metrics, _rewards, _settings
from weft._errors import CallbackError
from weft._library import Pointer, freeing, lib
from weft._settings import Settings
from weft._worker import Worker, wait_for_dropped
from weft._world import World, holding


@dataclass(frozen=True)
class TrainPlan:
    settings: dict[str, str | None]  # with their defaults worked out
    first_step: int  # 1 unless the run resumes
    steps: int  # the number of the last step
    steps_per_epoch: int


@dataclass(frozen=True)
class TrainResult:
    folder: Path
    step: int  # the last step done and saved
    finished: bool  # false when on_step ended the run early


def train(
    *settings: Settings,
    on_start: Callable[[TrainPlan], object] | None = None,
    on_step: Callable[[dict[str, float]], bool | None] | None = None,
    reward: _rewards.RewardFunction | None = None,
    world: World | None = None,
) -> TrainResult:
    """Does what `weft train` does: starts the run in run.dir or resumes it, then exports model/.

    `on_step` sees each step's metrics, and returning False saves and stops. Ctrl-C, or an exception
    in a callback, also saves the run before it is raised. Callbacks run on another thread.

    For train.objective=grpo, `reward` takes a batch's rollouts and returns a number for each, or
    None for one that is to be left out. Only rank 0 calls it.

    With a `world`, every rank calls this and runs its callbacks, and a stop on one stops all.
    """
    native = _settings.to_native(settings)
    held = holding(world)
    wait_for_dropped()
    worker = Worker("run")
    started = stopping = False

    def start(plan: _abi.weft_train_plan) -> None:
        nonlocal started
        started = True
        if on_start is not None:
            resolved = _settings.from_native(plan.settings)
            on_start(_info.from_native(TrainPlan, plan, settings=resolved))

    def step(values: Pointer) -> None:
        nonlocal stopping
        answer = None if on_step is None else on_step(_metrics.from_native(values))
        stopping |= answer is not None and not answer

    options = _abi.weft_train_options(
        on_start=_abi.on_start_fn(lambda plan, _: worker.run_callback(lambda: start(plan[0]))),
        on_step=_abi.on_step_fn(lambda values, _: worker.run_callback(lambda: step(values))),
        should_stop=_abi.should_stop_fn(lambda _: stopping or worker.cancelled),
    )
    if (function := reward) is not None:
        options.reward = _abi.reward_fn(
            lambda out, lines, count, _: worker.run_callback(
                lambda: _rewards.give(out, function, lines[:count])
            )
        )

    def run() -> TrainResult:
        result = _abi.weft_train_result()
        with held as options.world, worker.naming_cause():
            lib.weft_train(result, native, options)
        with freeing(result.folder, lib.weft_free) as folder:
            path = Path(os.fsdecode(ctypes.string_at(folder)))
            return _info.from_native(TrainResult, result, folder=path)

    try:
        return worker.call(run)
    finally:
        worker.drop()
        if started:  # before that there is nothing to save, and preparing the data may take long
            worker.close()


def evaluate(*settings: Settings, world: World | None = None) -> dict[str, float]:
    """Does what `weft eval` does: one pass over data.path, for "loss", "tokens", "perplexity"."""
    native = _settings.to_native(settings)
    held = holding(world)
    worker = Worker("evaluation")
    options = _abi.weft_evaluate_options(
        should_stop=_abi.should_stop_fn(lambda _: worker.cancelled)
    )

    def run() -> dict[str, float]:
        with held as options.world, freeing(_abi.metrics_p(), lib.weft_metrics_free) as values:
            try:
                lib.weft_evaluate(values, native, options)
            except CallbackError:
                worker.raise_if_cancelled()
                raise
            return _metrics.from_native(values)

    try:
        return worker.call(run)
    finally:
        worker.drop()


def export(*settings: Settings) -> None:
    """Does what `weft export` does: from checkpoint.path or run.dir to the folder `out`."""
    native = _settings.to_native(settings)
    worker = Worker("export")
    try:
        worker.call(lambda: lib.weft_export(native))
    finally:
        worker.drop()


def report(*runs: str | os.PathLike[str], out: str | os.PathLike[str] | None = None) -> Path:
    """Does what `weft report` does, and returns the page's path."""
    native = _settings.to_native([] if out is None else [{"out": out}])
    paths = (ctypes.c_char_p * len(runs))(*(_convert.path(run, "a run's path") for run in runs))
    with freeing(_abi.text_p(), lib.weft_free) as page:
        lib.weft_report(page, native, paths, len(runs))
        return Path(os.fsdecode(ctypes.string_at(page)))


def plan(*settings: Settings) -> dict[str, Any]:
    """Does what `weft plan` does, and returns its JSON report."""
    native = _settings.to_native([*settings, {"plan.format": "json"}])
    worker = Worker("plan")

    def run() -> dict[str, Any]:
        with freeing(_abi.text_p(), lib.weft_free) as text:
            lib.weft_plan(text, native)
            return dict(json.loads(ctypes.string_at(text)))

    try:
        return worker.call(run)
    finally:
        worker.drop()
