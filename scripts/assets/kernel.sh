#!/bin/bash
# vmlinux, initramfs.cpio and modules.ext4, from Debian's stock 6.12 cloud kernel.
# Beside the modules lie the static programs that an image may lack; agent/tools.h names them.

source "$(dirname "$0")/recipe.sh"

boot_modules=(virtio_mmio virtio_blk virtio_net virtio_balloon vmw_vsock_virtio_transport)

# number_at FILE OFFSET BYTES
number_at() {
    od --address-radix=n --skip-bytes="$2" --read-bytes="$3" --format="u$3" "$1" | tr -d ' '
}

# The x86 boot protocol's header says where a bzImage holds the compressed ELF kernel.
# The payload's last four bytes are its unpacked size, not part of the stream.
extract_vmlinux() {
    local setup_sectors offset length
    setup_sectors=$(number_at "$1" $((0x1f1)) 1)
    offset=$(number_at "$1" $((0x248)) 4)
    length=$(number_at "$1" $((0x24c)) 4)
    dd if="$1" iflag=skip_bytes,count_bytes bs=1M status=none \
        skip=$(((setup_sectors + 1) * 512 + offset)) count=$((length - 4)) | zstd -dc
}

# The agent loads /modules in the order of the names, so each comes after what it needs.
make_initramfs() {
    local tree=$WORK/initramfs count=0 module
    mkdir -p "$tree"/{dev,modules}
    mknod --mode=600 "$tree/dev/console" c 5 1
    modprobe --config=/dev/null --dirname="$ROOT" --set-version="$version" --show-depends \
        --all "${boot_modules[@]}" | awk '$1 == "insmod" && !seen[$2]++ { print $2 }' >"$WORK/order"
    while read -r module; do
        count=$((count + 1))
        xz -dcf "$module" >"$tree/modules/$(printf %02d $count)-$(basename "$module" .xz)"
    done <"$WORK/order"
    (cd "$tree" && find dev modules | sort | cpio --quiet --create --format=newc --reproducible)
}

add_programs() {
    mkdir "$modules/bin"
    cp "$ROOT/bin/bash-static" "$modules/bin/bash"
    cp "$ROOT/bin/busybox" "$modules/bin/modprobe"
}

unpack linux-image-6.12-cloud-amd64,bash-static,busybox-static

version=$(basename "$ROOT"/boot/vmlinuz-* | cut -d- -f2-)
modules=$ROOT/lib/modules/$version
if [[ ! -d $modules ]]; then
    mkdir -p "$ROOT/lib/modules"
    mv "$ROOT/usr/lib/modules/$version" "$modules"
fi
depmod --config=/dev/null --basedir="$ROOT" "$version"
add_programs

extract_vmlinux "$ROOT/boot/vmlinuz-$version" >"$OUT/vmlinux"
make_initramfs >"$OUT/initramfs.cpio"
make_ext4 "$modules" "$OUT/modules.ext4" "$(($(du -sm "$modules" | cut -f1) + 4))M" '' \
    -L modules -N $(($(find "$modules" | wc -l) + 64))
