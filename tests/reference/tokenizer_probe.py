"""Weft's tokenizer, with its spans, cuts and learner, through tokenizer_probe.c."""

import ctypes
import functools
import os
import subprocess
from ctypes import POINTER, byref, c_int32, c_int64, c_size_t, c_void_p
from pathlib import Path

FIRST, LAST, SPECIAL = 1, 2, 4


class Array(ctypes.Structure):
    _fields_ = (("items", c_void_p), ("count", c_size_t), ("capacity", c_size_t))

    def take(self, element, per_item=1):
        values = ctypes.cast(self.items, POINTER(element))[: self.count * per_item]
        library().weft_free(c_void_p(self.items))
        return values


@functools.cache
def library():
    build = Path(os.environ["WEFT_BUILD"])
    subprocess.run(["cmake", "--build", build, "--target", "tokenizer_probe"], check=True)
    loaded = ctypes.CDLL(str(build / "lib" / "libtokenizer_probe.so"))
    loaded.weft_last_error.restype = ctypes.c_char_p
    loaded.probe_find_cut.restype = c_size_t
    return loaded


def call(name, *arguments):
    if getattr(library(), name)(*arguments) != 0:
        raise RuntimeError(library().weft_last_error().decode())


class Tokenizer:
    """Texts are bytes of UTF-8."""

    def __init__(self, path=None, *, learn_from=None, size=None):
        self.handle = c_void_p()
        if path:
            call("weft_tokenizer_open", byref(self.handle), os.fsencode(path))
        else:
            length = c_size_t(len(learn_from))
            call("probe_learn", byref(self.handle), learn_from, length, c_int64(size))

    def __del__(self):
        if self.handle:
            library().weft_tokenizer_close(self.handle)

    def save(self, folder):
        call("weft_tokenizer_save", self.handle, os.fsencode(folder))

    def encode(self, text, add_special=True):
        ids = Array()
        items, count = c_void_p.from_buffer(ids), byref(ids, Array.count.offset)
        length = c_size_t(len(text))
        call("weft_tokenizer_encode", byref(items), count, self.handle, text, length, add_special)
        return ids.take(c_int32)

    def encode_with_spans(self, text):
        ids, spans, flags = Array(), Array(), FIRST | LAST | SPECIAL
        call(
            "probe_encode", byref(ids), byref(spans), self.handle, text, c_size_t(len(text)), flags
        )
        ends = spans.take(c_size_t, 2)
        return ids.take(c_int32), list(zip(ends[::2], ends[1::2], strict=True))

    def split_at_cuts(self, text, step=1):
        """Parts at the cuts found from the end backwards, each at least `step` before the next."""
        cuts, end = [len(text)], len(text)
        while end > 0 and (cut := library().probe_find_cut(self.handle, text, c_size_t(end))):
            assert cut < end
            cuts.append(cut)
            end = cut + 2 - step
        cuts = [0, *reversed(cuts)]
        return [text[cuts[i] : cuts[i + 1]] for i in range(len(cuts) - 1)]

    def encode_parts(self, parts):
        ids = Array()
        for i, part in enumerate(parts):
            flags = SPECIAL | (FIRST if i == 0 else 0) | (LAST if i == len(parts) - 1 else 0)
            call("probe_encode", byref(ids), None, self.handle, part, c_size_t(len(part)), flags)
        return ids.take(c_int32)

    def decode(self, ids, skip_special):
        text, length = c_void_p(), c_size_t()
        arguments = (self.handle, (c_int32 * len(ids))(*ids), c_size_t(len(ids)), skip_special)
        call("weft_tokenizer_decode", byref(text), byref(length), *arguments)
        result = ctypes.string_at(text, length.value).decode()
        library().weft_free(text)
        return result
