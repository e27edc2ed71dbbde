#!/bin/bash
# qemu/usr: QEMU 10 with its libraries and firmware, and nothing else. A jail's whole /usr.

source "$(dirname "$0")/recipe.sh"

binary=/usr/bin/qemu-system-x86_64
loader=/lib64/ld-linux-x86-64.so.2
libraries=/usr/lib/x86_64-linux-gnu
tree=$OUT/qemu

# keep PATH [AS]: copies a file, following links as they would be followed inside $ROOT.
keep() {
    local path=$1 target
    while [[ -L $ROOT$path ]]; do
        target=$(readlink "$ROOT$path")
        [[ $target == /* ]] && path=$target || path=${path%/*}/$target
    done
    install -D --mode="$(stat -c %a "$ROOT$path")" "$ROOT$path" "$tree${2:-$1}"
}

unpack qemu-system-x86 --aptopt="APT::Default-Release \"$SUITE-backports\""

version=$(chroot "$ROOT" "$binary" --version | sed -n 1p)
if [[ $version != *' version 10.'* ]]; then
    echo "error: Ramet needs QEMU 10, but the mirror has $version" >&2
    exit 1
fi

keep "$binary"
keep "$loader" "/usr$loader"
# glibc opens libgcc_s by itself when a thread exits.
for library in /lib/x86_64-linux-gnu/libgcc_s.so.1 \
    $(chroot "$ROOT" "$loader" --list "$binary" | awk '$2 == "=>" { print $3 }'); do
    keep "$library" "$libraries/${library##*/}"
done
for firmware in seabios/bios-microvm.bin qemu/{pvh,linuxboot_dma,kvmvapic}.bin; do
    keep "/usr/share/$firmware"
done
