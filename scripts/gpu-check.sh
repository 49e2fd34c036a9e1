#!/usr/bin/env bash
# gpu-check.sh [PART...]: proves and times Weft on this machine's GPU, and prints one table.
# The parts are kernels, runs, sanitizer and speed. It installs nothing, and works in a checkout or
# in the bundle. The parts share eight minutes, and what one leaves goes to the later ones.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

export WEFT_BUILD=${WEFT_BUILD:-$PWD/build} WEFT_REAL_GPU=1
unset WEFT_CUDA_MODULE
logs=${OUT:-$WEFT_BUILD/gpu-check}
card=$(nvidia-smi --query-gpu=name,driver_version --format=csv,noheader 2>/dev/null | head -1) ||
    die "gpu-check needs a GPU, and nvidia-smi finds none; \`make test\` checks the back end without one"
python=$(scripts/python.sh pytest numpy)
mkdir -p "$logs"

# Where CUDA's libraries came with PyTorch, they are in its environment.
for folder in $("$python" -c 'import nvidia; print(*nvidia.__path__)' 2>/dev/null); do
    for libraries in "$folder"/*/lib; do
        export LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$libraries
    done
done

# Each keeps to its deadline through `in_time`, and ends its output with a line for the table.
kernels() {
    for program in "$WEFT_BUILD"/tests/cuda_{kernels,beyond_the_table,sums,device}; do
        in_time "$program" || return
    done
    echo "every op agrees with the CPU, in fp32 and bf16"
}

runs() {
    in_time "$python" -m pytest -q -m 'not slow' -p no:cacheprovider tests/cuda/test_gpu_runs.py
}

sanitize() {
    for program in "$WEFT_BUILD"/tests/cuda_{sums,beyond_the_table}; do
        in_time compute-sanitizer --error-exitcode 1 "$@" "$program" || return
    done
    CMOCKA_TEST_FILTER='agrees*bf16' in_time compute-sanitizer --error-exitcode 1 "$@" \
        "$WEFT_BUILD/tests/cuda_kernels"
}

# Weft checks its own calls, and CUDA's libraries make some that are meant to fail. Races are sought
# only in Weft's kernels, whose mangled names all hold that of a wf_ struct.
sanitizer() {
    sanitize --tool memcheck --report-api-errors no || return
    sanitize --tool racecheck --kernel-name kns=wf_ || return
    echo "memcheck and racecheck find nothing"
}

speed() {
    in_time "$python" bench/gpu.py --weft "$WEFT_BUILD/bin/weft"
}

in_time() {
    timeout --kill-after=2 $((deadline > SECONDS ? deadline - SECONDS : 1)) "$@" && return
    local status=$?
    ((SECONDS < deadline)) || echo "its time ran out; name this part alone to give it more"
    return "$status"
}

parts=("$@")
(($#)) || parts=(kernels runs sanitizer speed)
table="on $card; logs are in $logs"
declare -A shares=([kernels]=2 [runs]=3 [sanitizer]=3 [speed]=4)
status=0 shares_left=0 all_seconds=470
for part in "${parts[@]}"; do
    [[ $part =~ ^(kernels|runs|sanitizer|speed)$ ]] || die "there is no part '$part'"
    shares_left=$((shares_left + shares[$part]))
done
for part in "${parts[@]}"; do
    deadline=$((SECONDS + (all_seconds - SECONDS) * shares[$part] / shares_left))
    shares_left=$((shares_left - shares[$part]))
    say "gpu-check: $part"
    start=$SECONDS verdict=passed
    "$part" >"$logs/$part.log" 2>&1 || verdict=FAILED status=1
    table+=$(printf '\n%-10s %-7s %4d s  %s' "$part" "$verdict" $((SECONDS - start)) "$(tail -1 "$logs/$part.log")")
done
echo "$table"
((status == 0))
