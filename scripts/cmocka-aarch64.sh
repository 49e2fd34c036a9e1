#!/usr/bin/env bash
# Builds cmocka for aarch64 if need be, and prints where it is installed.
# It takes the source package, since Ubuntu keeps arm64 binaries on other servers, and it gives apt
# private lists, so the system's packages and settings are left as they are.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

prefix=$WEFT_TOOLS/cmocka-aarch64
toolchain=$PWD/cmake/neon/aarch64.cmake

fetch_source() {
    local list
    mkdir -p lists/partial sources
    for list in /etc/apt/sources.list /etc/apt/sources.list.d/*.{list,sources}; do
        [[ -r $list ]] || continue
        sed -E '/^deb-src /d; s/^deb /deb-src /; s/^Types:.*/Types: deb-src/' "$list" \
            >"sources/${list##*/}"
    done
    local apt=(apt-get -qq -o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD"
        -o Dir::Etc::SourceList=/dev/null -o "Dir::Etc::SourceParts=$PWD/sources"
        -o "APT::Sandbox::User=$(id -un)")
    "${apt[@]}" update || say "apt-get update failed; trying with the package lists that arrived"
    "${apt[@]}" source --download-only cmocka
    mkdir source
    tar -xf cmocka_*.orig.tar.?z --strip-components=1 -C source
}

build() {
    cmake -S source -B build -DCMAKE_TOOLCHAIN_FILE="$toolchain" -DCMAKE_INSTALL_PREFIX="$prefix" \
        -DCMAKE_INSTALL_LIBDIR=lib -DCMAKE_BUILD_TYPE=Release -DWITH_EXAMPLES=OFF
    cmake --build build --target install
}

if [[ ! -e $prefix/lib/libcmocka.so ]]; then
    command -v apt-get >/dev/null || die "please install cmocka, built for aarch64, in $prefix"
    say "building cmocka for aarch64 in $prefix"
    scratch=$(mktemp -d)
    trap 'rm -rf "$scratch"' EXIT
    cd "$scratch"
    fetch_source >&2
    build >/dev/null
fi
echo "$prefix"
