#!/usr/bin/env bash
# bare-debian.sh TARGET...: makes these targets in a copy of the checkout, in a minimal Debian root
# that has nothing but make. The root comes from the host's mirror, and is of DEBIAN_RELEASE or else
# the host's. It is removed after a success, and kept to look at after a failure.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

root=${WEFT_BUILD:-$PWD/build}/debian

((EUID == 0)) || die "making a Debian root needs root; run this with sudo"

# Mounts and processes belong to namespaces of their own, so they end with the script, however it
# ends, and nothing is ever mounted under the root when it is removed.
if [[ $$ != 1 ]]; then
    scripts/packages.sh debian
    rm -rf --one-file-system "$root"
    unshare --mount --pid --fork --kill-child --mount-proc scripts/bare-debian.sh "$@" ||
        die "that failed; the root is in $root"
    rm -rf --one-file-system "$root"
    exit
fi

release=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
# shellcheck disable=SC2016 # the dollar is apt's
mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' "Codename: $release" | sed -n 1p)
[[ $mirror ]] || die "apt knows no mirror of Debian $release; on Debian, run apt-get update first"
release=${DEBIAN_RELEASE:-$release}

say "making a minimal Debian $release in $root"
mkdir -p "$root"
mount --bind "$root" "$root" # a test that makes namespaces needs / to be a mount
debootstrap --variant=minbase --include=make "$release" "$root" "$mirror" | sed -n '/^[EW]:/p'

mount -t proc proc "$root/proc"
mount -t sysfs -o ro sysfs "$root/sys"
mount -t tmpfs tmpfs "$root/dev/shm"
mount -t devpts -o newinstance,ptmxmode=666 devpts "$root/dev/pts"
cp --dereference --remove-destination /etc/hosts /etc/resolv.conf "$root/etc/"
# Debian's way to keep a package from starting its daemon.
printf '#!/bin/sh\nexit 101\n' | install -m 755 /dev/stdin "$root/usr/sbin/policy-rc.d"

mkdir "$root/weft"
git ls-files -z --cached --others --exclude-standard |
    tar --create --null --ignore-failed-read --files-from=- | tar --extract --directory="$root/weft"

for target; do
    say "in that root: make $target"
    start=$SECONDS
    env -i HOME=/root PATH=/usr/sbin:/usr/bin ${http_proxy:+"http_proxy=$http_proxy"} \
        chroot "$root" make --directory=/weft "$target"
    say "make $target took $((SECONDS - start)) s"
done
