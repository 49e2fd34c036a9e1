"""Settings from mappings and YAML files."""

import ctypes
import json
import numbers
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from weft import _abi, _convert
from weft._errors import SettingsError
from weft._library import Owned, Pointer, freeing, lib

# A mapping, with keys nested or dotted, or the path of a YAML file.
Settings: TypeAlias = Mapping[str, Any] | _convert.PathLike


def _flatten(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, object]]:
    for name, value in settings.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def _as_text(key: str, value: object) -> str:
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, str | os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, numbers.Integral):
        return str(int(value))
    if isinstance(value, numbers.Real):
        return repr(float(value))
    if isinstance(value, list | tuple):
        return f"[{', '.join(_as_item(key, element) for element in value)}]"
    raise SettingsError(f"{key} cannot be a {type(value).__name__}")


def _as_item(key: str, value: object) -> str:
    """In YAML's flow form."""
    if isinstance(value, Mapping):
        pairs = (f"{_as_item(key, name)}: {_as_item(key, item)}" for name, item in value.items())
        return f"{{{', '.join(pairs)}}}"
    text = _as_text(key, value)
    return text if re.fullmatch(r"\w[\w./-]*", text) else json.dumps(text, ensure_ascii=False)


def _load(native: Owned, path: bytes) -> None:
    file = Path(os.fsdecode(path))
    if file.is_dir() or not (file.exists() or file.suffix in (".yaml", ".yml")):
        raise SettingsError(
            f"{file} is not a YAML file of settings; name a model or data in a mapping, as in "
            f"{ {'model.path': str(file)} }"
        )
    lib.weft_settings_load(native, path)


def to_native(sources: Iterable[Settings]) -> Owned:
    """Applies each source on top of those before it. None restores a key's default."""
    native = Owned(_abi.settings_p(), lib.weft_settings_free)
    lib.weft_settings_new(native.pointer)
    for source in sources:
        if isinstance(source, Mapping):
            for key, value in _flatten(source):
                text = None if value is None else _convert.text(_as_text(key, value), key)
                lib.weft_settings_set(native, _convert.text(key, "a setting's key"), text)
        else:
            _load(native, _convert.path(source, "the settings' path"))
    return native


def from_native(native: Pointer) -> dict[str, str | None]:
    values: dict[str, str | None] = {}
    info = _abi.weft_setting_info()
    for index in range(lib.weft_setting_count()):
        lib.weft_setting_at(info, index)
        with freeing(_abi.text_p(), lib.weft_free) as text:
            lib.weft_settings_get(text, native, info.key)
            values[info.key.decode()] = ctypes.string_at(text).decode() if text else None
    return values
