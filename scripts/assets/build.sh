#!/bin/bash
# Usage: build.sh FOLDER [PART...]
# Builds the parts that the cache lacks, by default a guest's, and fills FOLDER with links to them.

source "$(dirname "$0")/../common.sh"

recipes=$CHECKOUT/scripts/assets
links=${1:?usage: build.sh FOLDER [PART...]}

# The recipe gets a mount namespace of its own, so even a killed one leaves no mount.
run_recipe() {
    local part=$1 folder=$2 started=$SECONDS
    say "Preparing the $part, once, in $folder"
    as_root unshare --mount "$recipes/$part.sh" "$folder"
    say "The $part took $((SECONDS - started)) s"
}

provide() {
    local part folder texts
    for part; do
        texts=("$recipes/$part.sh" "$recipes/recipe.sh")
        if grep -q '^source .*/root.sh' "$recipes/$part.sh"; then
            texts+=("$recipes/root.sh")
        fi
        folder=$(cache_entry "$part" "${texts[@]}")
        build_once "$folder" run_recipe "$part"
        ln -sfn --target-directory="$links" "$folder"/*
    done
}

mkdir -p "$links"
if (($# > 1)); then
    provide "${@:2}"
    exit
fi

# Links to the parts that are made only on demand outlive a cache that has been deleted.
find "$links" -maxdepth 1 -xtype l -delete
write_provider "$links" "$recipes" "$CACHE"
provide qemu kernel image
"$0" "$links" runsc || say "gVisor is missing, so sandboxes will run only in microVMs"
if grep -qwE 'vmx|svm' /proc/cpuinfo; then
    # A host that cannot reach the release still works. Any other failure is one to stop for.
    status=0
    "$0" "$links" firecracker || status=$?
    ((status == 75)) || exit "$status"
    say "Firecracker is missing, so guests will run in QEMU"
fi
