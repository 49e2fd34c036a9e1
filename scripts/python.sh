#!/usr/bin/env bash
# python.sh MODULE...: prints the first Python, 3.10 or later, that can import these; else fails.
# The one on PATH may be pyenv's or conda's, which does not see what the system's packages install.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

check='import sys; assert sys.version_info >= (3, 10); [__import__(name) for name in sys.argv[1:]]'
for candidate in ${PYTHON:+"$PYTHON"} python3 /usr/bin/python3; do
    if "$candidate" -c "$check" "$@" 2>/dev/null; then
        command -v "$candidate"
        exit 0
    fi
done
die "found no Python 3.10 or later that can import: $*"
