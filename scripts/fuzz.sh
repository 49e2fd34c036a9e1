#!/usr/bin/env bash
# fuzz.sh [TARGET...]: runs each target in turn for FUZZ_SECONDS of CPU time, and prints a table.
# What a search learns stays in the build folder for the next, beside its log and what it found.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

export FUZZ_SECONDS=${FUZZ_SECONDS:-120}
build=${WEFT_BUILD:-$PWD/build}/fuzz
seeds=$PWD/tests/fuzz/seeds
(($#)) || set -- "$seeds"/*
scratch=$(mktemp -d -p /dev/shm 2>/dev/null || mktemp -d)
trap 'rm -rf "$scratch"' EXIT

search() {
    mkdir -p "$build/corpus/$1" "$build/found" "$scratch/$1"
    cd "$scratch/$1"
    # A template may take 512 MiB by design, and some seconds under the sanitizers.
    FUZZ_TARGET=$1 TMPDIR=$PWD HF_HUB_OFFLINE=1 OMP_NUM_THREADS=1 \
        ASAN_OPTIONS=quarantine_size_mb=32:malloc_context_size=8:${ASAN_OPTIONS:-} \
        "$build/bin/fuzzer" -max_len=4096 -len_control=0 -timeout=60 -malloc_limit_mb=600 \
        -print_final_stats=1 -artifact_prefix="$build/found/$1-" "$build/corpus/$1" "$seeds/$1"
}

failed=0
TIMEFORMAT='%U %S'
printf '%-12s %11s %11s %7s  %s\n' target 'CPU seconds' executions edges outcome
for target in "${@##*/}"; do
    [[ -d $seeds/$target ]] || die "there is no target $target; each has a folder in $seeds"
    log=$build/$target.log
    outcome='nothing found'
    spent=$({ time (search "$target" &>"$log"); } 2>&1) || { outcome="failed: see $log" && failed=1; }
    awk -v target="$target" -v spent="$spent" -v outcome="$outcome" '
        $3 == "cov:" { edges = $4 }
        /^stat::number_of_executed_units/ { runs = $2 }
        END { split(spent, s); printf "%-12s %11d %11d %7d  %s\n", target, s[1] + s[2], runs, edges, outcome }
    ' "$log"
done
exit $failed
