#!/usr/bin/env bash
# packages.sh GROUP...: installs what these groups need and the machine lacks.
# It looks for the thing itself, not for its package, so a copy from elsewhere counts.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

# group, Debian package, probe, and what the probe looks for
requirements() {
    cat <<'END'
build   gcc                     program  cc
build   libc6-dev               header   stdio.h
build   cmake                   program  cmake
build   ninja-build             program  ninja
build   pkg-config              program  pkg-config
build   libjansson-dev          library  jansson
build   libyaml-dev             library  yaml-0.1
build   libpcre2-dev            library  libpcre2-8
build   libutf8proc-dev         library  libutf8proc
build   libxxhash-dev           library  libxxhash
build   zlib1g-dev              library  zlib
build   libzstd-dev             library  libzstd
build   libcurl4-openssl-dev    library  libcurl
build   libmicrohttpd-dev       library  libmicrohttpd
build   libssl-dev              library  libcrypto
build   liblapacke-dev          library  lapacke
build   libopenblas-serial-dev  package  libopenblas-serial-dev
build   libopenmpi-dev          program  mpicc
build   openmpi-bin             program  mpiexec
test    libcmocka-dev           library  cmocka
pytest  iproute2                package  iproute2
pytest  g++                     program  c++
pytest  python3-pytest          python   pytest numpy
pytest  python3-numpy           python   pytest numpy
pytest  python3-pytest-xdist    python   pytest numpy xdist
pytest  groff-base              program  groff
pytest  fish                    program  fish
pytest  zsh                     program  zsh
install clang                   program  clang
install libomp-dev              package  libomp-dev
install git                     program  git
debian  debootstrap             daemon   debootstrap
debian  git                     program  git
bundle  patchelf                program  patchelf
bundle  xz-utils                program  xz
slurm   libnss-wrapper          library  nss_wrapper
slurm   munge                   daemon   munged
slurm   slurm-client            program  sbatch
slurm   slurmctld               daemon   slurmctld
slurm   slurmd                  daemon   slurmd
browser chromium                program  chromium
browser fonts-dejavu-core       package  fonts-dejavu-core
ci      ccache                  program  ccache
venv    python3-venv            python   venv ensurepip
format  clang-format            program  clang-format
format  git                     program  git
lint    clang-tidy              program  clang-tidy
lint    libomp-dev              package  libomp-dev
lint    shellcheck              program  shellcheck
fuzz    clang                   program  clang
fuzz    libclang-rt-dev         package  libclang-rt-dev
fuzz    libomp-dev              package  libomp-dev
mpich   mpich                   program  mpiexec.mpich
mpich   libmpich-dev            package  libmpich-dev
neon    gcc-aarch64-linux-gnu   program  aarch64-linux-gnu-gcc
neon    libc6-dev-arm64-cross   package  libc6-dev-arm64-cross
neon    qemu-user               program  qemu-aarch64
neon    xz-utils                program  xz
bench   g++                     program  c++
END
}

has_program() { command -v "$1"; }
has_daemon() { PATH=$PATH:/usr/sbin:/usr/local/sbin command -v "$1"; }
has_library() { pkg-config --exists "$1"; }
has_header() { echo "#include <$1>" | "${CC:-cc}" -E -; }
has_python() { scripts/python.sh "$@"; }
has_package() { ! command -v dpkg-query || dpkg-query -W -f '${Status}' "$1" | grep 'ok installed'; }

find_missing() {
    local row
    missing=()
    while read -ra row; do
        if [[ " $* " == *" ${row[0]} "* ]] && ! "has_${row[2]}" "${row[@]:3}" &>/dev/null; then
            missing+=("${row[1]}")
        fi
    done < <(requirements)
}

find_missing "$@"
((${#missing[@]})) || exit 0

command -v apt-get >/dev/null ||
    die "please install these (given by their Debian names), then try again: ${missing[*]}"
as_root=()
if ((EUID != 0)); then
    command -v sudo >/dev/null ||
        die "please run this as root, then try again: apt-get install ${missing[*]}"
    as_root=(sudo)
fi

say "installing what is missing: ${as_root[*]:+sudo }apt-get install ${missing[*]}"
apt=("${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300)
# One dead repository fails the update, while the one that we need may be fine.
"${apt[@]}" update >&2 || say "apt-get update failed; trying with the package lists as they are"
"${apt[@]}" install -y --no-install-recommends "${missing[@]}" >&2

# The tests start their own copies of these daemons. Debian has just made each a system service.
for service in munge slurmctld slurmd; do
    if [[ " ${missing[*]} " == *" $service "* && -d /run/systemd/system ]]; then
        "${as_root[@]}" systemctl disable --now "$service" >&2
    fi
done

find_missing "$@"
((${#missing[@]} == 0)) || die "installed, but still not found (check PATH): ${missing[*]}"
