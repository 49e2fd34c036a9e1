#!/usr/bin/env bash
# Packs the built Weft, its GPU checks and the libraries that they load into weft-gpu.tar.xz, in the
# build folder. The host supplies glibc, the C++ runtime, CUDA's libraries, Python and any MPI.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

build=${WEFT_BUILD:-build}
[[ -e $build/lib/libweft-cuda.so ]] || die "the bundle needs the GPU module, and so nvcc on PATH"
staging=$(mktemp -d)
trap 'rm -rf "$staging"' EXIT
top=$staging/weft-gpu
mkdir -p "$top"/build/{bin,lib,tests}

# The same layout as a checkout's, so that the same scripts serve both.
cp --parents scripts/{common,python,gpu-check}.sh pyproject.toml tests/*.py tests/cli/runs.py \
    tests/cuda/*.py bench/{gpu,torch_peer,trainers,workloads}.py python/weft/*.py docs/gpu.md "$top"
cp "$build/bin/weft" "$top/build/bin"
cp -P "$build"/lib/libweft*.so* "$top/build/lib"
cp "$build"/tests/cuda_{kernels,beyond_the_table,sums,device} "$top/build/tests"

of_the_host='^(ld-linux|lib(c|m|dl|rt|pthread|resolv|gcc_s|stdc\+\+|cublas.*|weft)\.so)'
find "$top/build" -type f ! -name libweft-mpi.so -exec ldd {} + 2>/dev/null |
    awk -v of_the_host="$of_the_host" '$2 == "=>" && $3 ~ /^\// && $1 !~ of_the_host { print $3 }' |
    sort -u | xargs cp -L -t "$top/build/lib"

# Each file finds its libraries by itself, so that no variable leaks them into the host's Python.
# The modules keep the folders where CUDA and MPI were found, which is where they usually are.
while IFS= read -rd '' file; do
    strip --strip-unneeded "$file"
    # shellcheck disable=SC2016
    folders='$ORIGIN/../lib'
    [[ $file != */libweft-*.so ]] || folders+=:$(patchelf --print-rpath "$file")
    patchelf --set-rpath "$(tr -s : <<<"$folders" | sed 's/:$//')" "$file"
done < <(find "$top/build" -type f -print0)

# The tests look here for the launcher that goes with the MPI module.
sed -n '/^MPIEXEC_EXECUTABLE:/p' "$build/CMakeCache.txt" >"$top/build/CMakeCache.txt"

tar -C "$staging" -cf - weft-gpu | xz -1 -T0 >"$build/weft-gpu.tar.xz"
echo "$build/weft-gpu.tar.xz"
