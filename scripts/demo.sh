#!/usr/bin/env bash
# Trains a small model on this checkout's own sources and docs, then prints a sample of it.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

build=${WEFT_BUILD:-build}
build=${build#"$PWD"/}
demo=$build/demo

# A finished run is never trained again, so every demo starts with an empty folder.
rm -rf "$demo"
mkdir -p "$demo"
find ./*.md docs include src -type f \( -name '*.md' -o -name '*.[ch]' \) -print0 |
    LC_ALL=C sort -z | xargs -0 cat >"$demo/corpus.txt"

weft() {
    printf '\n$ weft%s\n' "$(printf ' %q' "$@")" >&2
    "$build/bin/weft" "$@"
}

weft train "run.dir=$demo/run" "data.path=$demo/corpus.txt" "data.cache_dir=$demo/cache" \
    model.preset=micro train.steps=2000 eval.fraction=0.02
weft generate "model.path=$demo/run" 'prompt=static weft_status read' generate.max_tokens=110
