# shellcheck shell=bash
# What the roots of the built-in templates share.

source "$(dirname "$0")/recipe.sh"

packages=(ca-certificates curl git iproute2 kmod less ncurses-bin netbase procps python-is-python3
    python3 python3-pip python3-venv sudo)
stock_sources=/usr/share/doc/apt/examples/sources.list

cat >"$WORK/dpkg.cfg" <<END
path-exclude=/usr/share/doc/*
path-include=/usr/share/doc/*/copyright
path-include=$stock_sources
path-exclude=/usr/share/info/*
path-exclude=/usr/share/locale/*
path-exclude=/usr/share/man/*
END

add_user() {
    chroot "$ROOT" useradd --uid 1000 --create-home --shell /bin/bash --groups sudo user
    printf '%s\n' 'Defaults !fqdn' 'user ALL=(ALL:ALL) NOPASSWD: ALL' >"$ROOT/etc/sudoers.d/user"
    chmod 440 "$ROOT/etc/sudoers.d/user"
    mkdir "$ROOT/code"
    chmod -R a+rwX "$ROOT/code" "$ROOT/usr/local"
    # A sandbox is disposable, so `pip install` needs no virtual environment.
    printf '%s\n' '[global]' 'break-system-packages = true' >"$ROOT/etc/pip.conf"
}

# Every command runs in a login shell, which therefore must start no program of its own.
quicken_login() {
    # shellcheck disable=SC2016 # the guest's shell expands it
    sed -i 's/"$(id -u)"/"${EUID:-$(id -u)}"/' "$ROOT/etc/profile"
    sed -i '/^mesg /d' "$ROOT/root/.profile"
    rm "$ROOT/home/user/.bash_logout"
}

forget_host() {
    rm -f "$ROOT"/etc/apt/{apt.conf.d/*mmdebstrap,sources.list.d/*} "$ROOT/etc/machine-id"
    grep '^deb ' "$ROOT$stock_sources" >"$ROOT/etc/apt/sources.list"
    rm -f "$ROOT"/etc/{hostname,resolv.conf}
    touch "$ROOT"/etc/{hostname,resolv.conf,machine-id}
    find "$ROOT/var/log" -type f -delete
}

# make_root PACKAGE...: fills $ROOT with the common packages and these.
make_root() {
    bootstrap --variant=minbase --include="${packages[*]} $*" --dpkgopt="$WORK/dpkg.cfg"
    add_user
    quicken_login
    forget_host
}

# make_gvisor_root NAME: turns $ROOT into NAME.erofs. gVisor reads neither compressed nor inline
# data, and Python's caches need the times that only the larger inodes keep.
make_gvisor_root() {
    # The agent's place. gVisor would cover an empty /tmp with a file system of its own.
    touch "$ROOT/tmp/ramet-agent"
    mkfs.erofs --quiet -x -1 -E noinline_data,force-inode-extended "$OUT/$1.erofs" "$ROOT"
}

# make_disk NAME SIZE: turns $ROOT into NAME.ext4, which the agent can grow up to 1 TiB, and NAME.erofs.
# A new sparse file reads as zeros, so neither mke2fs nor the guest has to clear its tables.
make_disk() {
    make_ext4 "$ROOT" "$OUT/$1.ext4" "$2" ,has_journal,resize_inode,64bit -L "$1" -i 16384 \
        -J size=64 -E assume_storage_prezeroed=1,resize=$((2 ** 40 / 4096))
    make_gvisor_root "$1"
}
