"""Weft trains language models. This package binds its C library; docs/library.md is the manual."""

from types import FunctionType as _FunctionType

from weft._batch import NO_TARGET, Batch
from weft._engine import Engine, Scores
from weft._errors import (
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
from weft._generation import Sample
from weft._info import EngineInfo, ModelInfo, Progress
from weft._library import lib as _lib
from weft._loader import Loader, LoaderInfo
from weft._loss import CrossEntropy, LossInput, LossOutput
from weft._metrics import Last, Max, Mean, Min, Sum
from weft._rewards import Rollout
from weft._run import TrainPlan, TrainResult, evaluate, export, plan, report, train
from weft._server import Server
from weft._settings import Settings
from weft._sync import Manifest, Publisher, Receiver, ReceiverInfo, StagedTensor, Weights
from weft._tensor import Mesh, Tensor
from weft._tokenizer import Tokenizer
from weft._world import Traffic, World, traffic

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

# Tracebacks and pickles then name weft.Batch, and not the module that happens to define it.
for _value in map(globals().get, __all__):
    if isinstance(_value, type | _FunctionType):
        _value.__module__ = __name__
