"""What an engine says about itself."""

import os
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, TypeVar

from weft import _abi
from weft._library import Pointer, lib

Info = TypeVar("Info", bound=Any)


@dataclass(frozen=True)
class ModelInfo:
    family: str  # config.json's model_type
    folder: Path | None  # where the weights came from; None if they started at random
    parameters: int
    vocab_size: int
    width: int
    layers: int
    max_positions: int
    end_ids: tuple[int, ...]  # the ids that end generation
    trained_parameters: int  # those that are not frozen
    lora_rank: int  # 0 without an adapter
    experts: int  # in each layer that has them; 0 for a dense model
    active_parameters: int  # those that one token uses


@dataclass(frozen=True)
class EngineInfo:
    device: str  # for people: "cpu (avx512, 8 threads)"
    rows: int  # the capacity
    row_length: int
    memory_bytes: int


@dataclass(frozen=True)
class Progress:
    step: int  # updates accepted, queued ones included
    micro_step: int  # fwd_bwd calls accepted since the last of them
    finished_step: int  # updates that have run
    inflight: int
    peak_inflight: int


def from_native(kind: type[Info], native: _abi.Sized, **converted: object) -> Info:
    """Fills a dataclass from the struct's fields of the same names, but for those `converted`."""
    values = {field.name: getattr(native, field.name) for field in fields(kind)}
    info: Info = kind(**(values | converted))
    return info


def read_model(engine: Pointer) -> ModelInfo:
    native = _abi.weft_model_info()
    lib.weft_model_get_info(native, lib.weft_engine_model(engine))
    return from_native(
        ModelInfo,
        native,
        family=native.family.decode(),
        folder=Path(os.fsdecode(native.folder)) if native.folder else None,
        end_ids=tuple(native.end_ids[: native.end_id_count]),
    )


def read_engine(engine: Pointer) -> EngineInfo:
    native = _abi.weft_engine_info()
    lib.weft_engine_get_info(native, engine)
    return from_native(EngineInfo, native, device=native.device.decode())


def read_progress(engine: Pointer) -> Progress:
    native = _abi.weft_progress()
    lib.weft_engine_get_progress(native, engine)
    return from_native(Progress, native)


def read_shapes(engine: Pointer) -> dict[str, tuple[int, ...]]:
    shapes = {}
    native = _abi.weft_parameter_info()
    for index in range(lib.weft_engine_parameter_count(engine)):
        lib.weft_engine_parameter_at(native, engine, index)
        shapes[native.name.decode()] = tuple(native.shape[: native.dimensions])
    return shapes


def find_shape(engine: Pointer, name: bytes) -> tuple[int, ...]:
    native = _abi.weft_parameter_info()
    lib.weft_engine_parameter_find(native, engine, name)
    return tuple(native.shape[: native.dimensions])
