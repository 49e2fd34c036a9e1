# shellcheck shell=bash
# Sourced by the other scripts: strict mode, the checkout as working folder, and messages.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# Tools that are too large to fetch again for every checkout.
export WEFT_TOOLS=${WEFT_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/weft}

say() {
    printf 'weft: %s\n' "$*" >&2
}

die() {
    say "$@"
    exit 1
}
