# shellcheck shell=bash
# What the recipes share. A recipe runs as root and fills $OUT, the folder in its one argument.
# Packages come through mmdebstrap, which keeps an apt state of its own and verifies signatures.

set -euo pipefail
umask 022
export LC_ALL=C.UTF-8

SUITE=bookworm
OUT=${1:?usage: $0 FOLDER}
WORK=$(mktemp -d /var/tmp/ramet-assets.XXXXXX)
ROOT=$WORK/root
chmod 755 "$WORK" # apt downloads as its own user

finish() {
    chown -hR --reference="$OUT" "$OUT"
    rm -rf --one-file-system "$WORK"
}
trap finish EXIT

# host_mirror LABEL: where the host's apt gets the archive with this label, if it does.
host_mirror() {
    # shellcheck disable=SC2016 # apt expands it
    apt-get indextargets --format '$(REPO_URI)' "Label: $1" 'Identifier: Packages' | sed -n 1p
}

# Prints apt source lines; none on a host that is not Debian, which leaves mmdebstrap's default.
debian_sources() {
    local main=${RAMET_DEBIAN_MIRROR:-$(host_mirror Debian)}
    local security=${RAMET_DEBIAN_SECURITY_MIRROR:-$(host_mirror Debian-Security)}
    local deb='deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg]'
    [[ $main ]] || return 0
    echo "$deb $main $SUITE main"
    [[ -z $security ]] || echo "$deb $security $SUITE-security main"
}

# bootstrap OPTION...: runs mmdebstrap into $ROOT, reaching the mirror as the host's apt does.
bootstrap() {
    local sources
    mapfile -t sources < <(debian_sources)
    apt-config dump |
        sed -nE '/^Acquire::(https?::|Check-Date|Check-Valid-Until)/Ip' >"$WORK/apt.conf"
    mmdebstrap --mode=root --architectures=amd64 --aptopt="$WORK/apt.conf" \
        --aptopt='Acquire::Retries "3"' "$@" "$SUITE" "$ROOT" "${sources[@]}" </dev/null
}

# unpack PACKAGE: unpacks it and what it needs into $ROOT, with backports among the sources.
unpack() {
    local backports="s/ $SUITE / $SUITE-backports /p"
    bootstrap --variant=extract --include="$1" "${@:2}" --setup-hook="cd \"\$1/etc/apt\" &&
        cat sources.list sources.list.d/* 2>/dev/null | sed -n '$backports' >backports &&
        mv backports sources.list.d/backports.list"
}

# make_ext4 TREE FILE SIZE FEATURES OPTION...
# The features are spelled out because each distribution's mke2fs has other defaults.
make_ext4() {
    local features=none,ext_attr,dir_index,filetype,extent,flex_bg,sparse_super,large_file
    features+=,huge_file,dir_nlink,extra_isize,metadata_csum$4
    truncate --size="$3" "$2"
    mke2fs -q -t ext4 -b 4096 -I 256 -m 0 -O "$features" -d "$1" "${@:5}" "$2"
}
