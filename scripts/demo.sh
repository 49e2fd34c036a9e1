#!/usr/bin/env bash
# Trains a small model on this checkout's own sources and docs, then prints a sample of it.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

build=${WEFT_BUILD:-build}
demo=$build/demo

# A finished run is never trained again, so every demo starts with an empty folder.
rm -rf "$demo"
mkdir -p "$demo"
find README.md docs include src -type f \( -name '*.md' -o -name '*.[ch]' \) -print0 |
    LC_ALL=C sort -z | xargs -0 cat >"$demo/corpus.txt"

weft() {
    printf '\n$ weft %s\n' "${*@Q}" >&2
    "$build/bin/weft" "$@"
}

weft train "run.dir=$demo/run" "data.path=$demo/corpus.txt" model.preset=micro train.steps=600
weft generate "model.path=$demo/run" "prompt=static weft_status"
