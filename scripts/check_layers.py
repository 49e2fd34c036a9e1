"""Checks the rules that keep Weft's layers apart, in the sources and in the built library.

Usage: check_layers.py LIBRARY, from the top of the checkout.
"""

import os
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

# The folders of src/, from the top. Each may include itself and those on later lines.
LAYERS = [
    ["cli"],
    ["suite"],
    ["recipe"],
    ["report"],
    ["serve"],
    ["engine"],
    ["sync"],
    ["optim"],
    ["model"],
    ["graph"],
    ["spmd"],
    ["backend"],
    ["data"],
    ["text"],
    ["config", "io"],
    ["base"],
]
RANKS = {layer: rank for rank, layers in enumerate(LAYERS) for layer in layers}

# These prove that the public API is enough, so they see less than their place would allow.
RESTRICTED = {"cli": {"cli"}} | {
    layer: {layer, "config", "io", "base"} for layer in ("suite", "recipe", "report")
}

INCLUDE = re.compile(r'\s*#\s*include\s*([<"])([^>"]+)[>"]')

# What a library that never exits, aborts or prints has no use for.
FORBIDDEN_SYMBOLS = re.compile(
    r"_?exit|_Exit|quick_exit|abort|__assert_fail|v?(err|warn)x?|error|perror"
    r"|(__)?v?printf(_chk)?|puts|putchar|stdout|stderr"
)


def layer_of(path: Path) -> str | None:
    return path.parts[1] if path.parts[0] == "src" else None


def allowed_layers(source: Path) -> set[str]:
    """Outside src/, in the public headers and the examples, that is none."""
    layer = layer_of(source)
    if layer is None:
        return set()
    return RESTRICTED.get(layer) or {other for other in RANKS if RANKS[other] >= RANKS[layer]}


def included_layer(source: Path, name: str, quoted: bool) -> str | None:
    for folder in [source.parent, Path("src")] if quoted else [Path("src")]:
        if (folder / name).is_file():
            return layer_of(Path(os.path.normpath(folder / name)))
    return None


def check_includes(source: Path) -> Iterator[str]:
    if layer_of(source) not in {None, *RANKS}:
        yield f"{source}: its folder has no place in LAYERS, in {__file__}"
        return
    allowed = allowed_layers(source)
    for number, line in enumerate(source.read_text(encoding="utf-8").splitlines(), start=1):
        if include := INCLUDE.match(line):
            layer = included_layer(source, include[2], quoted=include[1] == '"')
            if layer and layer not in allowed:
                yield f"{source}:{number}: {include[2]} is in src/{layer}, which this may not use"


def symbols(library: str, which: str) -> list[str]:
    listing = subprocess.check_output(["nm", "--dynamic", which, library], text=True)
    return [line.split()[-1].partition("@")[0] for line in listing.splitlines()]


def check_library(library: str) -> Iterator[str]:
    for symbol in symbols(library, "--undefined-only"):
        if FORBIDDEN_SYMBOLS.fullmatch(symbol):
            yield f"{library} uses {symbol}: return a status or write to the log instead"
    for symbol in symbols(library, "--defined-only"):
        if not symbol.startswith("weft_"):
            yield f"{library} exports {symbol}, which is not a public name"


def main() -> int:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    problems = list(check_library(sys.argv[1]))
    for folder in ("src", "include", "examples"):
        for source in sorted(Path(folder).rglob("*")):
            if source.is_file() and source.suffix in {".c", ".h", ".inc", ".cu", ".cuh"}:
                problems += check_includes(source)
    for problem in problems:
        print(problem, file=sys.stderr)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
