"""Completing prompts with the engine's weights."""

from collections.abc import Callable, Iterable, Sequence
from ctypes import c_size_t, c_uint64
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from weft import _abi, _convert
from weft._convert import Floats, Ids
from weft._errors import ArgumentError, CallbackError
from weft._library import Pointer, freeing, lib
from weft._worker import Worker

# Takes the sample's index and the id just sampled. Returning False ends that sample.
TokenFunction: TypeAlias = Callable[[int, int], bool | None]


@dataclass(frozen=True, eq=False)
class Sample:
    """One completion of a prompt."""

    ids: Ids  # the new tokens, with the stop id if one came
    logprobs: Floats  # after the temperature (1 when greedy), before top_p and vocab_limit
    stopped: bool  # by a stop id, not by length or the callback


def add_prompts(
    options: _abi.weft_generate_options, prompts: Iterable[ArrayLike], stop_ids: ArrayLike | None
) -> None:
    prompts = list(prompts)
    if any(isinstance(prompt, str) for prompt in prompts):
        raise ArgumentError("a prompt is token ids, not text: give [tokenizer.encode(text)]")
    arrays = [_convert.ids(prompt, f"prompts[{i}]", 1) for i, prompt in enumerate(prompts)]
    options.prompt_count = len(arrays)
    options.prompts = (_abi.ids_p * len(arrays))(*(_convert.pointer(a, _abi.ids_p) for a in arrays))
    options.prompt_lengths = (c_size_t * len(arrays))(*map(len, arrays))
    if stop_ids is not None:
        stops = _convert.ids(stop_ids, "stop_ids", 1)
        options.stop_id_count = len(stops)
        options.stop_ids = _convert.pointer(stops, _abi.ids_p)


def add_seeds(options: _abi.weft_generate_options, seed: int | Sequence[int]) -> None:
    if not isinstance(seed, Iterable):
        options.seed = _convert.integer(seed, "seed", np.uint64)
        return
    seeds = [_convert.integer(each, "seed", np.uint64) for each in seed]
    if len(seeds) != options.prompt_count:
        raise ArgumentError(f"there are {len(seeds)} seeds for {options.prompt_count} prompts")
    options.seeds = (c_uint64 * len(seeds))(*seeds)


def generate(
    engine: Pointer,
    options: _abi.weft_generate_options,
    on_token: TokenFunction | None,
    worker: Worker,
) -> list[Sample]:
    failed = False

    def callback(sample: int, token: int, _user: object) -> bool:
        nonlocal failed
        go_on = not failed and not worker.cancelled

        def ask(function: TokenFunction) -> None:
            nonlocal go_on
            answer = function(sample, token)
            go_on = answer is None or bool(answer)

        if go_on and on_token is not None:
            failed = worker.run_callback(lambda: ask(on_token)) != _abi.WEFT_OK
        return go_on and not failed

    options.on_token = _abi.weft_token_fn(callback)
    with freeing(_abi.completion_p(), lib.weft_completion_free) as completion:
        lib.weft_engine_generate(completion, engine, options)
        worker.raise_if_cancelled()
        if failed:
            raise CallbackError("on_token failed")
        return [_read_sample(completion, i) for i in range(lib.weft_completion_count(completion))]


def _read_sample(completion: Pointer, index: int) -> Sample:
    sample = _abi.weft_sample()
    lib.weft_completion_at(sample, completion, index)
    return Sample(
        ids=_convert.copied(sample.ids, np.int32, (sample.length,)),
        logprobs=_convert.copied(sample.logprobs, np.float32, (sample.length,)),
        stopped=sample.stopped,
    )
