# shellcheck shell=bash
# What the steps after tools.sh share. Each gets the tools' folder, NAME=FOLDER for each of its
# other inputs, and $OUT.

arguments=("$@")
set -- "${@: -1}"
source "$(dirname "$0")/../recipe.sh"

TOOLS=${arguments[0]}/root

# The mounts are on the tools, not in $WORK, whose removal would reach through them.
mount --rbind /dev "$TOOLS/dev"
mount --bind "$WORK" "$TOOLS/tmp"
mount --types tmpfs inputs "$TOOLS/mnt"
for input in "${arguments[@]:1:${#arguments[@]}-2}"; do
    mount --mkdir --bind --read-only "${input#*=}" "$TOOLS/mnt/${input%%=*}"
done
mount --mkdir --bind "$OUT" "$TOOLS/mnt/out"

# inside: runs its input with the tools, in /tmp. The inputs are /mnt/NAME, and $OUT is /mnt/out.
inside() {
    chroot "$TOOLS" env --ignore-environment --chdir=/tmp PATH=/usr/bin:/usr/lib/llvm-14/bin \
        LC_ALL=C.UTF-8 PYTHONDONTWRITEBYTECODE=1 JOBS="$(nproc)" bash -euo pipefail -c "$(cat)"
}
