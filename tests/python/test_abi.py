"""The headers, the library and the binding describe the same interface."""

import ctypes
import re
from pathlib import Path

import pytest
from harness import BUILD, ROOT, run

import weft
from weft import _abi, _errors, _library

HEADERS = sorted((ROOT / "include" / "weft").glob("*.h"))
SOURCE = re.sub(r"/\*.*?\*/", "", "".join(header.read_text() for header in HEADERS), flags=re.S)
CHECK_SYNTAX = ["-fsyntax-only", "-Wall", "-Wextra", "-Wpedantic", "-Werror", f"-I{ROOT}/include"]

# Closing nothing is allowed, and a NULL world is this process alone.
TAKING_NULL = {"weft_engine_close", "weft_world_agree", "weft_world_set_timeout"}

# `plain<T>` is T as ctypes sees it: with no const, and with int for an enum.
PROLOGUE = """
#include <type_traits>
#include <weft/weft.h>
template <class T> struct strip { using type = std::conditional_t<std::is_enum_v<T>, int, T>; };
template <class T> using plain = typename strip<std::remove_const_t<T>>::type;
template <class T> struct strip<T *> { using type = plain<T> *; };
template <class R, class... A> struct strip<R(A...)> { using type = plain<R>(plain<A>...); };
template <class R, class... A> using function = R(A...);
"""

SCALARS = {
    None: "void",
    _abi.Status: "int",
    ctypes.c_bool: "bool",
    ctypes.c_char: "char",
    ctypes.c_char_p: "char *",
    ctypes.c_double: "double",
    ctypes.c_float: "float",
    ctypes.c_int32: "int32_t",
    ctypes.c_int64: "int64_t",
    ctypes.c_uint8: "uint8_t",
    ctypes.c_uint32: "uint32_t",
    ctypes.c_uint64: "uint64_t",
    ctypes.c_void_p: "void *",
}


def spell(kind):
    if kind in SCALARS:
        return SCALARS[kind]
    if issubclass(kind, ctypes.Structure):
        return kind.__name__
    if issubclass(kind, ctypes._Pointer):
        return f"{spell(kind._type_)} *"
    return f"{spell_function(kind._restype_, *kind._argtypes_)} *"


def spell_function(*kinds):
    return f"function<{', '.join(map(spell, kinds))}>"


def claims():
    """What the binding believes about the headers, as C++ conditions."""
    for name, kinds in _abi.FUNCTIONS.items():
        yield f"std::is_same_v<plain<decltype({name})>, {spell_function(*kinds)}>"
    for struct in _abi.Sized.__subclasses__():
        name = struct.__name__
        yield f"sizeof({name}) == {ctypes.sizeof(struct)}"
        for field, kind in [*_abi.Sized._fields_, *struct._fields_]:
            yield f"offsetof({name}, {field}) == {getattr(struct, field).offset}"
            yield f"std::is_same_v<plain<decltype({name}::{field})>, {spell(kind)}>"
    for name, value in vars(_abi).items():
        if name.startswith("WEFT_"):
            yield f"{name} == {value}"


def test_the_binding_matches_the_headers():
    assertions = "".join(f"static_assert({claim});\n" for claim in claims())
    Path("probe.cpp").write_text(PROLOGUE + assertions)
    run("c++", "-std=c++17", *CHECK_SYNTAX, "probe.cpp")


def test_every_status_that_a_function_returns_is_checked():
    returning = set(re.findall(r"WEFT_API weft_status\s+(\w+)\(", SOURCE)) - {"weft_set_error"}
    checked = {name for name, kinds in _abi.FUNCTIONS.items() if kinds[0] is _abi.Status}
    assert checked == returning & _abi.FUNCTIONS.keys()


def test_each_status_has_its_exception():
    renamed = {"MEMORY": "OutOfMemory", "IO": "Storage"}
    expected = {
        int(value): getattr(weft, renamed.get(name, name.title().replace("_", "")) + "Error")
        for name, value in re.findall(r"WEFT_ERROR_(\w+) = (\d+)", SOURCE)
    }
    assert expected == _errors.BY_STATUS


def test_the_library_exports_exactly_what_the_headers_declare():
    declared = set(re.findall(r"^WEFT_API [^(;]*?(\w+)\(", SOURCE, flags=re.M))
    symbols = run("nm", "--dynamic", "--defined-only", BUILD / "lib" / "libweft.so")
    assert {line.split()[-1] for line in symbols.splitlines()} == declared
    assert all(name.startswith("weft_") for name in declared)


@pytest.mark.parametrize("compiler", [("cc", "-xc", "-std=c11"), ("c++", "-xc++", "-std=c++11")])
def test_each_header_compiles_alone(compiler):
    run(*compiler, *CHECK_SYNTAX, *HEADERS)


def test_the_umbrella_header_has_them_all():
    included = re.findall(r"<weft/(\w+\.h)>", (ROOT / "include" / "weft" / "weft.h").read_text())
    assert {*included, "weft.h"} == {header.name for header in HEADERS}


@pytest.mark.parametrize(
    "name",
    [
        name
        for name, (result, *arguments) in _abi.FUNCTIONS.items()
        if result is _abi.Status and name not in TAKING_NULL
    ],
)
def test_null_arguments_are_refused(name):
    function = getattr(_library.lib, name)
    with pytest.raises(weft.ArgumentError, match="NULL"):
        function(*(kind() for kind in function.argtypes))
