"""A Python function as the reward of train.objective=grpo."""

import dataclasses
import json
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal, SupportsFloat

from weft._errors import ArgumentError
from weft._library import Pointer


@dataclass(frozen=True)
class Rollout:
    """One completion of a prompt: what a line to reward.command holds."""

    prompt: str | list[dict[str, Any]] | None  # None for a record of token ids
    answer: Any  # None if the record has none
    record: dict[str, Any]  # all of its fields
    completion: str | None  # without special tokens; None without a tokenizer
    prompt_ids: list[int]
    completion_ids: list[int]  # as sampled, with the stop id if one came
    truncated: bool  # it reached grpo.max_tokens with no stop id
    group: int  # its prompt's place in the batch
    step: int
    split: Literal["train", "eval"]


RewardFunction = Callable[[list[Rollout]], Iterable[SupportsFloat | None]]


def give(out: Pointer, function: RewardFunction, lines: list[bytes]) -> None:
    """Fills the library's array from its JSON texts."""
    names = [field.name for field in dataclasses.fields(Rollout)]
    rollouts = [Rollout(*(line[name] for name in names)) for line in map(json.loads, lines)]
    rewards = list(function(rollouts))
    if len(rewards) != len(lines):
        raise ArgumentError(f"it returned {len(rewards)} rewards for {len(lines)} rollouts")
    for index, reward in enumerate(rewards):
        out[index] = math.nan if reward is None else float(reward)
