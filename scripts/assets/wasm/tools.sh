#!/bin/bash
# root: a Debian 12 with the compilers of the other steps, and the source of its CPython.

source "$(dirname "$0")/../recipe.sh"

tarball=python3.11_3.11.2.orig.tar.gz
sha256=2411c74bda5bbcfcddaf4531f66d1adc73f247f529aee981b029513aefdbf849
packages=clang-14,lld-14,libclang-rt-14-dev-wasm32,llvm-14,wasi-libc,make,patch,libseccomp-dev
packages+=,python3.11,ca-certificates

ROOT=$OUT/root
# shellcheck disable=SC2016 # the hook's shell expands it
bootstrap --variant=apt --include="$packages" --dpkgopt='path-exclude=/usr/share/doc/*' \
    --customize-hook='chroot "$1" sh -ec "cd /usr/src
        sed -n \"s/^deb /deb-src /p\" /etc/apt/sources.list >/etc/apt/sources.list.d/source.list
        apt-get -q update && apt-get -q source --tar-only python3.11"'
sha256sum --check --quiet <<<"$sha256 $ROOT/usr/src/$tarball"
mv "$ROOT/usr/src/$tarball" "$ROOT/usr/src/cpython.tar.gz"
find "$ROOT/dev" -mindepth 1 -delete
