#!/usr/bin/env bash
# pytest.sh PYTHON MARKS JOBS ARGUMENT...: runs the tests that match MARKS, JOBS at a time, and then
# those on several ranks by themselves. Beside a busy process, ranks that share a core lose a time
# slice at every message, and take a hundred times as long.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

NONE_SELECTED=5
side_by_side=0 alone=0
"$1" -m pytest -q -m "($2) and not ranks" -n "$3" --dist loadfile "${@:4}" || side_by_side=$?
"$1" -m pytest -q -m "($2) and ranks" "${@:4}" || alone=$?
((side_by_side != NONE_SELECTED)) || exit "$alone"
((alone != NONE_SELECTED)) || exit "$side_by_side"
((side_by_side == 0 && alone == 0))
