#!/usr/bin/env bash
# Installs DuckDB's C library, which reads Parquet, and links it beside the built libweft.so.
# Weft works without it, so nothing here stops a build.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

prefix=$WEFT_TOOLS/duckdb
library=$prefix/lib/libduckdb.so
folder=${WEFT_BUILD:-build}/lib

if [[ ! -e $library ]] && command -v micromamba >/dev/null; then
    say "installing DuckDB's C library, for Parquet, in $prefix"
    micromamba create -y -q -p "$prefix" -c conda-forge 'libduckdb>=1.3' >&2 ||
        say "that failed; Weft will read everything but Parquet"
fi
if [[ -e $library ]]; then
    mkdir -p "$folder"
    ln -sf "$library" "$folder/libduckdb.so"
fi
