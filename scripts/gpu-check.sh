#!/usr/bin/env bash
# gpu-check.sh [PART...]: proves and times Weft on this machine's GPU, and prints one table.
# The parts are kernels, runs, sanitizer and speed. It installs nothing, and works in a checkout or
# in the bundle. Each part has a time limit, and together they take at most eight minutes.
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

# Each takes its time limit from `within`, and ends its output with a line for the table.
kernels() {
    for program in "$WEFT_BUILD"/tests/cuda_{kernels,beyond_the_table,device}; do
        within 20 "$program" || return
    done
    echo "every op agrees with the CPU, in fp32 and bf16"
}

runs() {
    within 120 "$python" -m pytest -q -m 'not slow' -p no:cacheprovider tests/cuda/test_gpu_runs.py
}

sanitizer() {
    for tool in memcheck racecheck; do
        CMOCKA_TEST_FILTER='agrees*bf16' within 45 compute-sanitizer --tool "$tool" --error-exitcode 1 \
            "$WEFT_BUILD/tests/cuda_kernels" || return
    done
    echo "memcheck and racecheck find nothing"
}

speed() {
    within 210 "$python" bench/gpu.py --weft "$WEFT_BUILD/bin/weft"
}

within() {
    timeout "$@" && return
    local status=$?
    ((status != 124)) || echo "it took more than $1 s"
    return "$status"
}

parts=("$@")
(($#)) || parts=(kernels runs sanitizer speed)
table="on $card; logs are in $logs"
status=0
for part in "${parts[@]}"; do
    [[ $part =~ ^(kernels|runs|sanitizer|speed)$ ]] || die "there is no part '$part'"
    say "gpu-check: $part"
    start=$SECONDS verdict=passed
    "$part" >"$logs/$part.log" 2>&1 || verdict=FAILED status=1
    table+=$(printf '\n%-10s %-7s %4d s  %s' "$part" "$verdict" $((SECONDS - start)) "$(tail -1 "$logs/$part.log")")
done
echo "$table"
exit "$status"
