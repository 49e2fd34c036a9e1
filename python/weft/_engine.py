"""The training engine."""

import ctypes
import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from weft import _abi, _batch, _convert, _generation, _info, _loss, _metrics, _settings, _sync
from weft._batch import Batch
from weft._convert import Floats, PathLike
from weft._errors import ArgumentError, CallbackError, FormatError
from weft._library import Pointer, freeing, lib
from weft._settings import Settings
from weft._worker import POLL_SECONDS, Worker, describe, wait_for_dropped
from weft._world import World, holding

T = TypeVar("T")

Json: TypeAlias = Any
Adapter: TypeAlias = Callable[[Any], Batch]


@dataclass(frozen=True, eq=False)
class Scores:
    """Arrays of the batch's shape, 0 where a position has no target."""

    logprobs: Floats
    logsumexp: Floats
    entropy: Floats | None  # only when asked for


class Engine:
    """Owns a model's weights, and trains them one call at a time.

    Each of `settings` is a mapping or a YAML file's path, and later ones win.

    fwd_bwd, update and eval_step queue their work and return. When queued work fails, what
    was queued behind it is abandoned, and the next call raises instead of doing its own job.
    Threads may share an engine: their calls take turns.

    With a `world`, the engine spans its ranks as mesh.* says. Every rank then makes the same calls
    with the same arguments, whole batches included, and gets the same results.

    With `weights` from a Receiver, the model is theirs, and the settings name none.
    """

    def __init__(
        self, *settings: Settings, world: World | None = None, weights: _sync.Weights | None = None
    ) -> None:
        if world is not None and weights is not None:
            raise ArgumentError("with a world, name the model and then call adopt_weights")
        native = _settings.to_native(settings)
        held = holding(world)
        self._handle = handle = _abi.engine_p()
        self._adapter: Adapter | None = None
        self._loss: _abi.weft_loss | None = None
        wait_for_dropped()
        self._worker = Worker("engine")
        self._worker.release = lambda: lib.weft_engine_close(handle)

        def open_engine() -> None:
            with held as ranks:
                if weights is None:
                    lib.weft_engine_open_on(handle, native, ranks)
                else:
                    lib.weft_engine_open_with_weights(handle, native, weights)

        try:
            self._worker.call(open_engine)
            limit = self.settings["train.max_inflight_computations"]
        except BaseException:
            self._worker.drop()
            raise
        self._room = int(str(limit)) - 1

    def close(self) -> None:
        """Finishes queued work and checkpoints, and releases the engine even if they fail."""
        self._worker.close()

    def __enter__(self) -> "Engine":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._worker.close(quietly=kind is not None)

    def __del__(self) -> None:
        if hasattr(self, "_worker"):
            self._worker.drop(keep=self._loss)

    def __reduce__(self) -> str:
        raise TypeError("an engine cannot be copied or pickled: use save and restore")

    def _read(self, function: Callable[[Pointer], T]) -> T:
        return self._worker.call(lambda: function(self._handle))

    def _call(self, function: Callable[[Pointer], T], inflight: int | None = 0) -> T:
        """Calls once the queue is down to `inflight`. An interrupt until then changes nothing."""

        def call() -> T:
            self._worker.raise_unheard()
            with self._worker.naming_cause():
                reached = ctypes.c_bool(inflight is None)
                while not reached:
                    lib.weft_engine_poll(reached, self._handle, inflight, POLL_SECONDS)
                    self._worker.raise_if_cancelled()
                return function(self._handle)

        return self._worker.call(call)

    # ---- Describing ----

    @property
    def settings(self) -> dict[str, str | None]:
        """Every setting by its dotted key, as text, with the defaults worked out."""
        return self._read(lambda engine: _settings.from_native(lib.weft_engine_settings(engine)))

    @property
    def model(self) -> _info.ModelInfo:
        return self._read(_info.read_model)

    @property
    def info(self) -> _info.EngineInfo:
        return self._read(_info.read_engine)

    @property
    def progress(self) -> _info.Progress:
        """Neither waits for queued work nor raises its failure."""
        return self._read(_info.read_progress)

    @property
    def parameters(self) -> dict[str, tuple[int, ...]]:
        """Each parameter's shape by its Hugging Face name. A tied head is listed once."""
        return self._read(_info.read_shapes)

    # ---- Preparing ----

    def set_loss(
        self,
        loss: _loss.CrossEntropy | _loss.LossFunction | None,
        *,
        temperature: float = 1.0,
        entropy: bool = False,
    ) -> None:
        """Waits for the queue. None restores cross-entropy per token.

        A function runs on the engine's thread and must not use this engine. `temperature` divides
        the logits. `entropy` gives a function each position's entropy, and takes its derivative.
        """
        chosen = _loss.CrossEntropy() if loss is None else loss
        native = _loss.to_native(chosen, temperature, entropy, self._worker)

        def replace(engine: Pointer) -> None:
            lib.weft_engine_set_loss(engine, native)
            self._loss = native

        self._call(replace)

    def set_payload_adapter(self, adapter: Adapter | None) -> None:
        """Lets any payload stand for a batch. The adapter runs on the thread that passes it."""
        self._call(lambda _: setattr(self, "_adapter", adapter), None)

    def compile(self, rows: int = 0, row_length: int = 0) -> None:
        """Takes the memory for batches up to this size now, and not at the first batch.

        0 takes train.micro_batch_size and data.seq_len.
        """
        size = _convert.integer(rows, "rows"), _convert.integer(row_length, "row_length")
        self._call(lambda engine: lib.weft_engine_compile(engine, *size))

    def _native_batch(self, given: object) -> _abi.weft_batch:
        adapter = self._adapter
        if isinstance(given, Batch):
            return _batch.to_native(given)
        if adapter is None:
            raise TypeError(
                f"give a weft.Batch, not a {type(given).__name__}, or set a payload adapter"
            )
        try:
            adapted: object = adapter(given)
            if not isinstance(adapted, Batch):
                raise TypeError(f"it must return a weft.Batch, not {type(adapted).__name__}")
        except Exception as error:
            raise CallbackError(f"the adapter failed: {describe(error)}") from error
        return _batch.to_native(adapted)

    # ---- Training ----

    def fwd_bwd(self, batch: Batch | object) -> None:
        """Adds one micro-batch's loss and gradient to the step."""
        native = self._native_batch(batch)
        self._call(lambda engine: lib.weft_engine_fwd_bwd(engine, native), self._room)

    def update(self, learning_rate: float | None = None) -> None:
        """Ends the step, with `learning_rate` in place of the schedule's if it is given."""
        options = _abi.weft_update_options()
        if learning_rate is not None:
            options.learning_rate = ctypes.pointer(ctypes.c_double(learning_rate))
        self._call(lambda engine: lib.weft_engine_update(engine, options), self._room)

    def discard(self) -> None:
        """Forgets the micro-batches and metrics since the last update, and any evaluation."""
        self._call(lib.weft_engine_discard)

    def wait(self) -> None:
        """Returns once the queue is empty, metrics are written and checkpoints are on disk."""
        self._call(lib.weft_engine_wait)

    # ---- Measuring ----

    def eval_step(self, batch: Batch | object) -> None:
        """Adds a batch's loss and extra metrics to the evaluation under way."""
        native = self._native_batch(batch)
        self._call(lambda engine: lib.weft_engine_eval_step(engine, native), self._room)

    def eval_finish(self, prefix: str = "eval_") -> dict[str, float]:
        """Ends the evaluation and gives "loss", "tokens" and the extra metrics.

        They also join the last finished step's metrics, with `prefix` before each name. Before
        the first update, that is a step 0.
        """
        text = _convert.text(prefix, "prefix")

        def finish(engine: Pointer) -> dict[str, float]:
            with freeing(_abi.metrics_p(), lib.weft_metrics_free) as native:
                lib.weft_engine_eval_finish(native, engine, text)
                return _metrics.from_native(native)

        return self._call(finish)

    def score(
        self, batch: Batch | object, *, temperature: float = 1.0, entropy: bool = False
    ) -> Scores:
        """Scores each target with the logits divided by `temperature`. No gradient is touched."""
        native = self._native_batch(batch)
        divisor = _convert.real(temperature, "temperature")
        logprobs = np.zeros((native.rows, native.row_length), np.float32)
        scores = Scores(logprobs, logprobs.copy(), logprobs.copy() if entropy else None)
        pointers = {name: _convert.pointer(a, _abi.floats_p) for name, a in vars(scores).items()}
        out = _abi.weft_scores(**pointers)
        self._call(lambda engine: lib.weft_engine_score(out, engine, native, divisor))
        return scores

    def record(self, metrics: _metrics.Metrics) -> None:
        """Adds the caller's metrics to the step that the next update ends."""
        self._pass_metrics(metrics, lib.weft_engine_record)

    def amend(self, metrics: _metrics.Metrics, prefix: str = "") -> None:
        """Waits for the queue, and gives the last finished step the caller's metrics."""
        text = _convert.text(prefix, "prefix")
        self._pass_metrics(metrics, lambda engine, own: lib.weft_engine_amend(engine, own, text))

    def _pass_metrics(
        self, metrics: _metrics.Metrics, take: Callable[[Pointer, Pointer], object]
    ) -> None:
        given = dict(metrics)

        def call(engine: Pointer) -> None:
            with freeing(_abi.metrics_p(), lib.weft_metrics_free) as native:
                lib.weft_metrics_new(native)
                _metrics.add_to_native(native, given)
                take(engine, native)

        self._call(call, None)

    def get_metrics(self, *, wait: bool = True, clear: bool = False) -> list[dict[str, float]]:
        """The metrics of each step, oldest first. The engine keeps them until `clear`.

        Without `wait`, steps that are still queued are left for a later call.
        """
        flags = (_abi.WEFT_METRICS_WAIT if wait else 0) | (_abi.WEFT_METRICS_CLEAR if clear else 0)

        def read(engine: Pointer) -> list[dict[str, float]]:
            with freeing(_abi.history_p(), lib.weft_history_free) as history:
                lib.weft_engine_get_metrics(history, engine, flags)
                steps = range(lib.weft_history_count(history))
                return [_metrics.from_native(lib.weft_history_at(history, i)) for i in steps]

        return self._call(read, 0 if wait else None)

    def _read_profile(self, flags: int) -> str:
        def read(engine: Pointer) -> str:
            with freeing(_abi.text_p(), lib.weft_free) as text:
                lib.weft_engine_get_profile(text, engine, flags)
                return ctypes.string_at(text).decode()

        return self._call(read)

    def get_profile(self) -> dict[str, Json]:
        """Under run.profile: the "steps" after the first, their "seconds", and this rank's "ops".

        Each op has a phase, a name, and its seconds, calls, flops and bytes over all those steps.
        """
        return dict(json.loads(self._read_profile(_abi.WEFT_PROFILE_JSON)))

    def format_profile(self) -> str:
        """The same as a table for people."""
        return self._read_profile(0)

    def write_trace(self, path: PathLike | None = None) -> None:
        """Under run.profile, writes the latest events for Perfetto: by default, in run.dir."""
        destination = None if path is None else _convert.path(path, "path")
        self._call(lambda engine: lib.weft_engine_write_trace(engine, destination))

    def generate(
        self,
        prompts: Iterable[ArrayLike],
        *,
        max_tokens: int,
        temperature: float = 1.0,
        top_p: float = 1.0,
        seed: int | Sequence[int] = 0,
        n: int = 1,
        stop_ids: ArrayLike | None = None,
        vocab_limit: int | None = None,
        on_token: _generation.TokenFunction | None = None,
    ) -> list[_generation.Sample]:
        """Completes all the prompts, each a sequence of ids, together, `n` times each.

        Prompt i's sample j has the index i * n + j. One `seed` and that index decide a sample; with
        a seed for each prompt, that seed and j do. A temperature of 0 takes the likeliest token.
        `stop_ids` defaults to the model's end ids. Only ids below `vocab_limit` are sampled.
        `on_token` runs on the engine's thread and must not use this engine.
        """
        if top_p == 0 or vocab_limit == 0 or n == 0:  # to the C library, 0 asks for the default
            raise ArgumentError("top_p, n and vocab_limit must be above 0")
        options = _abi.weft_generate_options(
            max_tokens=_convert.integer(max_tokens, "max_tokens"),
            temperature=temperature,
            top_p=top_p,
            n=_convert.integer(n, "n", np.uint64),
            vocab_limit=_convert.integer(vocab_limit or 0, "vocab_limit"),
        )
        _generation.add_prompts(options, prompts, stop_ids)
        _generation.add_seeds(options, seed)
        worker = self._worker
        return self._call(lambda engine: _generation.generate(engine, options, on_token, worker))

    # ---- Parameters, by their Hugging Face names ----

    def _read_tensor(self, read: Callable[..., None], name: str) -> Floats:
        key = _convert.text(name, "name")

        def call(engine: Pointer) -> Floats:
            values = np.empty(_info.find_shape(engine, key), np.float32)
            read(_convert.pointer(values, _abi.floats_p), values.size, engine, key)
            return values

        return self._call(call)

    def read_parameter(self, name: str) -> Floats:
        return self._read_tensor(lib.weft_engine_read_parameter, name)

    def read_gradient(self, name: str) -> Floats:
        """The step's gradient so far, divided by its weight and not clipped."""
        return self._read_tensor(lib.weft_engine_read_gradient, name)

    def write_parameter(self, name: str, values: ArrayLike) -> None:
        key = _convert.text(name, "name")
        shape = self._read(lambda engine: _info.find_shape(engine, key))
        array = _convert.floats(values, name, shape)
        source = _convert.pointer(array, _abi.floats_p)
        self._call(lambda engine: lib.weft_engine_write_parameter(engine, key, source, array.size))

    # ---- Saving ----

    def save(
        self, folder: PathLike | None = None, *, metadata: Json = None, direct: bool = False
    ) -> None:
        """Adds a checkpoint to `folder`, by default the run's, with any step under way.

        It returns once the state is copied in memory, and a later call raises a failure to write.
        `direct` writes before returning, and takes no memory for a copy.
        """
        try:
            text = json.dumps(metadata, allow_nan=False)
        except (TypeError, ValueError) as error:
            raise ArgumentError(f"metadata is not a JSON value: {error}") from None
        options = _abi.weft_save_options(
            folder=None if folder is None else _convert.path(folder, "folder"),
            metadata=None if metadata is None else text.encode(),
            direct=direct,
        )
        self._call(lambda engine: lib.weft_engine_save(engine, options))

    def restore(self, path: PathLike | None = None) -> Json:
        """Restores a checkpoint, or a folder's newest whole one, and returns its metadata.

        `path` defaults to the run's checkpoints. NotFoundError means that there is none at all.
        """
        source = None if path is None else _convert.path(path, "path")

        def restore(engine: Pointer) -> bytes:
            with freeing(_abi.text_p(), lib.weft_free) as metadata:
                lib.weft_engine_restore(metadata, engine, source)
                return ctypes.string_at(metadata) if metadata else b"null"

        text = self._call(restore)
        try:
            return json.loads(text)
        except ValueError:
            message = f"the checkpoint is restored, but its metadata is not JSON: {text!r}"
            raise FormatError(message) from None

    def prepare_for_chat(self) -> None:
        """Makes generation and exports stop where the assistant's turn ends.

        Exports also carry ChatML, if the tokenizer has no chat template.
        """
        self._call(lib.weft_engine_prepare_for_chat)

    def export(self, folder: PathLike) -> None:
        """Writes a Hugging Face folder, with the tokenizer if there is one."""
        destination = _convert.path(folder, "folder")
        self._call(lambda engine: lib.weft_engine_export(engine, destination))

    def export_adapter(self, folder: PathLike) -> None:
        """Writes the LoRA adapter alone, as PEFT does. `export` merges it into the model."""
        destination = _convert.path(folder, "folder")
        self._call(lambda engine: lib.weft_engine_export_adapter(engine, destination))

    # ---- Weight sync ----

    def prepare_weight_sync(self) -> _sync.Manifest:
        """Stages the weights as the next version in sync.dir, and returns once they are copied.

        A failure to publish is raised by the manifest, and by the next call of this or `wait`.
        """
        return self._call(_sync.stage)

    @property
    def sync_url(self) -> str | None:
        """Where sync.listen publishes, once a version has been staged."""
        url = self._read(lib.weft_engine_sync_url)
        return url.decode() if url else None

    def adopt_weights(self, weights: _sync.Weights) -> None:
        """Replaces all the weights with a version from a Receiver, or on failure none."""
        self._call(lambda engine: lib.weft_engine_adopt_weights(engine, weights))

    def digest_weights(self, dtype: str = "fp32") -> str:
        """Reads every weight, and gives the digest that a version staged in `dtype` would have."""
        name = _convert.text(dtype, "dtype")
        return self._call(lambda engine: _sync.digest(engine, name))
