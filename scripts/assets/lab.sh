#!/bin/bash
# The lab's kernel, modules, firmware and empty disk. The guests' cloud kernel has no ublk or 9p.

source "$(dirname "$0")/recipe.sh"

boot_modules=(virtio_pci virtio_blk virtio_console 9pnet_virtio 9p xfs)

# The rest of the drivers are for hardware that the lab lacks.
keep_modules() {
    local modules=$OUT/lib/modules/$version
    mkdir -p "$OUT/lib/modules"
    mv "$(find "$ROOT"/{usr/,}lib/modules -maxdepth 1 -name "$version" 2>/dev/null | sed -n 1p)" \
        "$modules"
    rm -r "$modules/kernel/sound"
    find "$modules/kernel/drivers" -type f -regextype posix-extended \
        ! -regex '.*/drivers/((block|char|net|vhost|virtio)/[^/]*|crypto/ccp/.*)' -delete
    depmod --config=/dev/null --basedir="$OUT" "$version"
}

# scripts/lab appends /init, which loads /modules in the order of the names.
make_initramfs() {
    local tree=$WORK/initramfs
    mkdir -p "$tree"/{dev,modules}
    mknod --mode=600 "$tree/dev/console" c 5 1
    cp "$ROOT/bin/busybox" "$tree"
    modprobe --config=/dev/null --dirname="$OUT" --set-version="$version" --show-depends \
        --all "${boot_modules[@]}" |
        awk '$1 == "insmod" && !seen[$2]++ { print 100 + NR, $2 }' |
        while read -r place module; do xz -dcf "$module" >"$tree/modules/$place.ko"; done
    (cd "$tree" && find . | cpio --quiet --create --format=newc)
}

# XFS shares blocks between copies, so a test's copy of a data folder costs nothing.
make_disk() {
    truncate --size=64G "$ROOT/disk.xfs"
    chroot "$ROOT" /sbin/mkfs.xfs -q /disk.xfs
    cp --sparse=always "$ROOT/disk.xfs" "$OUT"
}

unpack linux-image-6.12-amd64,busybox-static,seabios,xfsprogs

version=$(basename "$ROOT"/boot/vmlinuz-* | cut -d- -f2-)
cp "$ROOT/boot/vmlinuz-$version" "$OUT/vmlinuz"
cp "$ROOT/usr/share/seabios/bios-256k.bin" "$OUT"
keep_modules
make_initramfs >"$OUT/initramfs.cpio"
make_disk
