#!/bin/bash
# firecracker: the official release, which is static and has its system-call filter built in.

source "$(dirname "$0")/recipe.sh"

version=v1.16.1
sha256=382a02a869e4d6d5cb14c40577f9545e8458021ea8b0b2d3fc10ec14d9c242e6
releases=${RAMET_FIRECRACKER_MIRROR:-https://github.com/firecracker-microvm/firecracker/releases/download}
url=${releases%/}/$version/firecracker-$version-x86_64.tgz

if ! curl --fail --silent --show-error --location --connect-timeout 15 --max-time 600 \
    --max-filesize 200M --output "$WORK/release.tgz" "$url"; then
    echo "error: cannot download $url. Set RAMET_FIRECRACKER_MIRROR to a copy of the releases." >&2
    exit 75 # EX_TEMPFAIL
fi
found=$(sha256sum <"$WORK/release.tgz" | cut -d' ' -f1)
if [[ $found != "$sha256" ]]; then
    echo "error: $url has the SHA-256 $found, and the release has $sha256." >&2
    exit 1
fi

tar --extract --gzip --to-stdout --file="$WORK/release.tgz" \
    "release-$version-x86_64/firecracker-$version-x86_64" >"$OUT/firecracker"
chmod 755 "$OUT/firecracker"
