"""Weft trains language models. This package binds its C library; docs/library.md is the manual."""

from weft._info import EngineInfo, ModelInfo, Progress
from weft._library import lib as _lib
from weft._settings import Settings
from weft.batch import NO_TARGET, Batch
from weft.engine import Engine, Scores
from weft.errors import (
    ArgumentError,
    BusyError,
    CallbackError,
    DeviceError,
    DivergedError,
    FormatError,
    InternalError,
    NotFoundError,
    OutOfMemoryError,
    RankLostError,
    SettingsError,
    StateError,
    StorageError,
    UnsupportedError,
    WeftError,
)
from weft.generation import Sample
from weft.loader import Loader, LoaderInfo
from weft.loss import CrossEntropy, LossInput, LossOutput
from weft.metrics import Last, Max, Mean, Min, Sum
from weft.rewards import Rollout
from weft.run import TrainPlan, TrainResult, evaluate, export, plan, report, train
from weft.server import Server
from weft.sync import Manifest, Publisher, Receiver, ReceiverInfo, StagedTensor, Weights
from weft.tensor import Mesh, Tensor
from weft.tokenizer import Tokenizer
from weft.world import Traffic, World, traffic

__version__: str = _lib.weft_version().decode()

__all__ = [
    "NO_TARGET",
    "ArgumentError",
    "Batch",
    "BusyError",
    "CallbackError",
    "CrossEntropy",
    "DeviceError",
    "DivergedError",
    "Engine",
    "EngineInfo",
    "FormatError",
    "InternalError",
    "Last",
    "Loader",
    "LoaderInfo",
    "LossInput",
    "LossOutput",
    "Manifest",
    "Max",
    "Mean",
    "Mesh",
    "Min",
    "ModelInfo",
    "NotFoundError",
    "OutOfMemoryError",
    "Progress",
    "Publisher",
    "RankLostError",
    "Receiver",
    "ReceiverInfo",
    "Rollout",
    "Sample",
    "Scores",
    "Server",
    "Settings",
    "SettingsError",
    "StagedTensor",
    "StateError",
    "StorageError",
    "Sum",
    "Tensor",
    "Tokenizer",
    "Traffic",
    "TrainPlan",
    "TrainResult",
    "UnsupportedError",
    "WeftError",
    "Weights",
    "World",
    "evaluate",
    "export",
    "plan",
    "report",
    "traffic",
    "train",
]
