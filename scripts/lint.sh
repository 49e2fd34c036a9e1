#!/usr/bin/env bash
# lint.sh: runs every check, then names those that failed. `make lint` prepares the build for it.
# lint.sh --fix: formats the code instead.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

build=${WEFT_BUILD:-build}
tools=$(scripts/environment.sh lint)/bin

# each PATTERN... -- XARGS_ARGUMENT...: runs a command on the files that git does not ignore.
each() {
    local patterns=() file
    while [[ $1 != -- ]]; do
        patterns+=("$1")
        shift
    done
    git ls-files -z --cached --others --exclude-standard -- "${patterns[@]}" |
        while IFS= read -rd '' file; do [[ ! -e $file ]] || printf '%s\0' "$file"; done |
        xargs -0 "${@:2}"
}

if [[ ${1:-} == --fix ]]; then
    each '*.[ch]' '*.cu' '*.cuh' -- clang-format -i
    "$tools/ruff" check --select I --fix
    exec "$tools/ruff" format
fi

# How many states of a function the static analyzer explores. Its own default, which `make test-full`
# takes, costs several times as long.
depth=(-Xclang -analyzer-config -Xclang "max-nodes=${TIDY_NODES:-15000}")

# tidy BUILD PATTERN...
tidy() {
    each "${@:2}" -- -n 4 -P "$(nproc)" \
        clang-tidy --quiet -p "$1" "${depth[@]/#/--extra-arg=}" 2>&1 |
        sed -E '/^[0-9]+ warnings? generated\.$/d'
}

failed=()
check() {
    say "lint: $1"
    "${@:2}" || failed+=("$1")
}

check clang-format each '*.[ch]' '*.cu' '*.cuh' -- clang-format --dry-run --Werror
check layers "$tools/python" scripts/check_layers.py "$build/lib/libweft.so"
check shellcheck each '*.sh' .ci/run -- shellcheck
check ruff "$tools/ruff" check
check ruff-format "$tools/ruff" format --check
check mypy "$tools/mypy"
unreadable=()
if ! grep -q cuda/host/ "$build/compile_commands.json"; then
    say "lint: without CUDA's headers, clang-tidy leaves out the files that need them"
    unreadable=(':!src/backend/cuda/host' ':!tests/cuda/harness')
fi
check clang-tidy tidy "$build" '*.c' "${unreadable[@]}"
check clang-tidy-aarch64 tidy "$build/neon" 'src/backend/*neon*.c'

((${#failed[@]} == 0)) || die "lint failed: ${failed[*]}"
