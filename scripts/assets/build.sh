#!/bin/bash
# Usage: build.sh FOLDER [PART...]
# Builds the parts that the cache lacks, by default a guest's, and fills FOLDER with links to them.

source "$(dirname "$0")/../common.sh"

recipes=$CHECKOUT/scripts/assets
links=${1:?usage: build.sh FOLDER [PART...]}
parts=("${@:2}")
((${#parts[@]})) || parts=(qemu kernel image)

# The recipe gets a mount namespace of its own, so even a killed one leaves no mount.
run_recipe() {
    local part=$1 folder=$2 started=$SECONDS
    say "Preparing the $part, once, in $folder"
    as_root unshare --mount "$recipes/$part.sh" "$folder"
    say "The $part took $((SECONDS - started)) s"
}

mkdir -p "$links"
for part in "${parts[@]}"; do
    folder=$(cache_entry "$part" "$recipes/$part.sh" "$recipes/recipe.sh")
    build_once "$folder" run_recipe "$part"
    ln -sfn --target-directory="$links" "$folder"/*
done
