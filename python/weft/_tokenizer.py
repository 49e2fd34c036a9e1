"""Text to token ids and back, as the `tokenizers` library does it."""

import ctypes
import json
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from weft import _abi, _convert, _settings
from weft._convert import Ids, PathLike
from weft._errors import ArgumentError, StateError
from weft._library import Owned, Pointer, freeing, lib
from weft._settings import Settings
from weft._worker import run_aside


class Tokenizer:
    """Opens a tokenizer.json, or a folder that holds one. Threads may use it at the same time."""

    vocab_size: int  # the largest id plus one
    start_id: int | None
    end_id: int | None

    def __init__(self, path: PathLike) -> None:
        source = _convert.path(path, "path")
        self._open(lambda out: lib.weft_tokenizer_open(out, source))

    @classmethod
    def for_run(cls, *settings: Settings) -> "Tokenizer":
        """The tokenizer that a run with these settings would use."""
        native = _settings.to_native(settings)
        return cls.__new__(cls)._open(lambda out: lib.weft_run_open_tokenizer(out, native))

    @classmethod
    def learn(cls, *settings: Settings, vocab_size: int) -> "Tokenizer":
        """Learns a byte-level BPE of at most `vocab_size` tokens from the text in data.path."""
        native = _settings.to_native(settings)
        size = _convert.integer(vocab_size, "vocab_size")
        return cls.__new__(cls)._open(lambda out: lib.weft_tokenizer_learn(out, native, size))

    def _open(self, fill: Callable[[Pointer], None]) -> "Tokenizer":
        owned = Owned(_abi.tokenizer_p(), lib.weft_tokenizer_close)
        run_aside("tokenizer", lambda: fill(owned.pointer))
        info = _abi.weft_tokenizer_info()
        lib.weft_tokenizer_get_info(info, owned)
        self.vocab_size = info.vocab_size
        self.start_id = None if info.start_id < 0 else info.start_id
        self.end_id = None if info.end_id < 0 else info.end_id
        self._owned: Owned | None = owned
        return self

    def close(self) -> None:
        self._owned = None

    def __enter__(self) -> "Tokenizer":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _handle(self) -> Owned:
        if (owned := self._owned) is None:
            raise StateError("the tokenizer is closed")
        return owned

    def encode(self, text: str, *, add_special: bool = True) -> Ids:
        """`add_special` applies the tokenizer's own template, such as a start token."""
        data = _convert.utf8(text, "text")
        count = ctypes.c_size_t()
        with freeing(_abi.ids_p(), lib.weft_free) as ids:
            lib.weft_tokenizer_encode(ids, count, self._handle(), data, len(data), add_special)
            return _convert.copied(ids, np.int32, (count.value,))

    def decode(self, ids: ArrayLike, *, skip_special: bool = True) -> str:
        """Bytes that form no character become U+FFFD. An id that it lacks is an error."""
        array = _convert.ids(ids, "ids", 1)
        source = _convert.pointer(array, _abi.ids_p)
        length = ctypes.c_size_t()
        with freeing(_abi.text_p(), lib.weft_free) as text:
            lib.weft_tokenizer_decode(
                text, length, self._handle(), source, len(array), skip_special
            )
            return ctypes.string_at(text, length.value).decode()

    def render_chat(self, messages: Sequence[Mapping[str, object]], **variables: object) -> str:
        """The chat as its template writes it, or in ChatML; encode it without `add_special`.

        `variables` are `tools`, `add_generation_prompt` and any that the template itself reads.
        """
        try:
            chat = json.dumps({"messages": messages, **variables}).encode()
        except (TypeError, ValueError) as error:
            raise ArgumentError(f"the chat cannot be written as JSON: {error}") from None
        length = ctypes.c_size_t()
        with freeing(_abi.text_p(), lib.weft_free) as text:
            lib.weft_tokenizer_render_chat(text, length, self._handle(), chat)
            return ctypes.string_at(text, length.value).decode()

    def chat_end_id(self) -> int | None:
        """The token that ends the assistant's turn, at which generation should stop."""
        info = _abi.weft_chat_info()
        lib.weft_tokenizer_get_chat_info(info, self._handle())
        return None if info.end_id < 0 else int(info.end_id)

    def save(self, folder: PathLike) -> None:
        """Writes the tokenizer's files into `folder`, which is made if need be."""
        owned, destination = self._handle(), _convert.path(folder, "folder")
        run_aside("tokenizer", lambda: lib.weft_tokenizer_save(owned, destination))
