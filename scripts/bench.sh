#!/usr/bin/env bash
# bench.sh NAME [OPTION...]: runs bench/NAME.py against every build of PyTorch that can be had.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

export CUDA_VISIBLE_DEVICES= # these compare CPUs

python=$(scripts/environment.sh reference)/bin/python
peers=(--python "$python")

# The usual build multiplies with MKL, which keeps its AVX-512 kernels for Intel's processors. On
# AMD's, the build on OpenBLAS can be twice as fast.
if command -v micromamba >/dev/null; then
    openblas=$(scripts/environment.sh openblas)
    peers+=(--python "$openblas/bin/python")
else
    say "without micromamba, PyTorch on OpenBLAS is left out: on an AMD processor that flatters Weft"
fi

exec "$python" "bench/$1.py" --weft "${WEFT_BUILD:-build}/bin/weft" "${peers[@]}" "${@:2}"
