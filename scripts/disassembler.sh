#!/usr/bin/env bash
# Prints the folder of cuobjdump and nvdisasm. Toolkits made of wheels lack them, so it can install them.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

if found=$(command -v cuobjdump); then
    exec dirname "$found"
fi
prefix=$WEFT_TOOLS/disassembler
if [[ ! -x $prefix/bin/cuobjdump ]]; then
    say "installing CUDA's disassembler in $prefix"
    micromamba create -y -q -p "$prefix" -c conda-forge cuda-cuobjdump=13.0 cuda-nvdisasm=13.0 >&2
fi
echo "$prefix/bin"
