"""What a guest sees of an image, and what works in it whatever the image lacks."""

import contextlib
import os
import shlex
import struct
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
from e2b import PtySize

import oci
from harness import PATIENCE, Server
from oci import entry, folder, hard_link, symlink
from under_test import CHECKOUT

MIB, GIB = 1 << 20, 1 << 30
DESCRIBE = Path(__file__).with_name("describe_tree.py")
IMAGE_PATH = "/opt/own/bin:/usr/bin:/bin:/usr/sbin"


def xattrs(values):
    return {f"SCHILY.xattr.{k}": v.decode(errors="surrogateescape") for k, v in values.items()}


def acl(user):
    entries = (1, 6, -1), (2, 4, user), (4, 4, -1), (0x10, 4, -1), (0x20, 4, -1)
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *each) for each in entries)


NET_RAW = struct.pack("<5I", 0x02000001, 1 << 13, 0, 0, 0)

LOWER = {
    "t": folder(),
    "t/setuid": entry("s", mode=0o6755, uid=70_000, gid=4_000_000_000),
    "t/sticky": folder(mode=0o1777, uid=5),
    "t/precise": entry(mtime=1_600_000_000.5),
    "t/future": entry(mtime=5_000_000_000),
    "t/past": entry(mtime=-1000),
    "t/ping": entry("p", pax_headers=xattrs({"security.capability": NET_RAW})),
    "t/noted": entry(pax_headers=xattrs({"user.a": b"\0\xff", "user.b": b"b" * 900})),
    "t/shared": entry(pax_headers=xattrs({"system.posix_acl_access": acl(70_000)})),
    "t/inheriting": folder(pax_headers=xattrs({"system.posix_acl_default": acl(7)})),
    "t/restated": folder(pax_headers=xattrs({"user.old": b"o" * 900})),
    "t/restated/kept": "kept",
    "t/null": entry(type=tarfile.CHRTYPE, devmajor=1, devminor=3),
    "t/disk": entry(type=tarfile.BLKTYPE, devmajor=259, devminor=70_000),
    "t/fifo": entry(type=tarfile.FIFOTYPE),
    "t/" + "n" * 255: "long",
    "t/caf\udce9": "Latin-1",
    "t/caf\u00e9": "composed",
    "t/cafe\u0301": "decomposed",
    "t/to-latin": symlink("caf\udce9"),
    **{f"t/link{size}": symlink("x" * size) for size in (59, 60, 4095)},
    "t/large": os.urandom(MIB + 5) + bytes(MIB) + b"end",
    "t/original": "one",
    "t/second": hard_link("t/original"),
    "t/third": hard_link("./t/original"),
    "t/implied/implied/file": "deep",
    "t/many": folder(),
    **{f"t/many/{number:0100}": "" for number in range(300)},
    **{f"t/{name}": folder() for name in ("gone", "early", "late", "late/sub", "to-file", "real")},
    **{f"t/{name}/old": "old" for name in ("gone", "early", "late", "late/sub", "to-file", "real")},
    "t/to-folder": "file",
    "t/relative": symlink("../../../t/real"),
    "t/absolute": symlink("/t/real"),
    "t/was-link": symlink("real"),
}
UPPER = {
    "t/.wh.gone": "",
    "t/early/.wh..wh..opq": "",
    "t/early/new": "new",
    "t/late/new": "new",
    "t/late/sub": folder(),
    "t/late/sub/new": "new",
    "t/late/.wh..wh..opq": "",
    "t/to-file": "file",
    "t/to-folder": folder(),
    "t/to-folder/new": "new",
    "t/relative/one": "1",
    "t/absolute/two": "2",
    "t/absolute/.wh.old": "",
    "t/was-link": folder(),
    "t/fourth": hard_link("t/original"),
    "t/second": "two",
    "t/.wh.third": "",
    "t/restated": folder(mode=0o750, gid=9, pax_headers=xattrs({"user.new": b"n"})),
    f"t/many/.wh.{7:0100}": "",
    # umoci dates a folder anew when it applies an opaque marker or makes a missing parent.
    "t": folder(),
    "t/early": folder(),
    "t/late": folder(),
    "./t/late/sub": folder(),
}


def run(sandbox, command, **options):
    return sandbox.commands.run(command, timeout=options.pop("timeout", PATIENCE), **options).stdout


def assert_equals_umoci(sandbox, layers, scratch, timeout=PATIENCE):
    oci.write_layout(oci.Image(layers), scratch / "layout")
    subprocess.run(["umoci", "raw", "unpack", "--image", "layout", "root"], cwd=scratch, check=True)
    expected = subprocess.check_output([sys.executable, DESCRIBE, scratch / "root/t"], text=True)
    describe = f"python3 -c {shlex.quote(DESCRIBE.read_text())} /t"
    assert run(sandbox, describe, user="root", timeout=timeout).split("\n") == expected.split("\n")


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    path = tmp_path_factory.mktemp("guest")
    yield path
    subprocess.run(["rm", "-rf", path], check=True)


@pytest.fixture(scope="module")
def authority(scratch):
    return oci.make_certificate(scratch)[0]


@pytest.fixture(scope="module")
def start(booted, scratch, authority):
    """Gives a sandbox of an image."""
    settings = {"pool.size": 0, "pool.spares": 0, "image.cpus": 1, "image.memory": "512MiB"}
    with contextlib.closing(Server(settings | {"guest.ca_bundle": authority})) as node:
        node.start()

        def start(name, image):
            source = oci.write_layout(image, scratch / name)
            pulled = node.run("pull", source, "--name", name, timeout=1800)
            assert pulled.returncode == 0, pulled.stderr
            return node.create(name)

        yield start
        node.check_sanitizers()


@pytest.fixture(scope="module")
def odd_layers(scratch):
    return [oci.layer(LOWER), oci.layer(UPPER, None), oci.sparse_layer(scratch, "t/sparse")]


@pytest.fixture(scope="module")
def debian(start, odd_layers):
    """It has Python and sudo, but no modprobe, and uid 1000 is another's."""
    changes = {
        "etc/passwd": "root:x:0:0::/root:/bin/bash\nnode:x:1000:1000::/home/node:/bin/sh",
        "etc/shadow": entry("root:*:::::::\n", mode=0o600),
        "etc/group": "root:x:0:\nnode:x:1000:\n",
        "etc/.wh.gshadow": "",
        "etc/sudoers.d/.wh.user": "",
        "home/.wh.user": "",
        "usr/bin/.wh.kmod": "",
    }
    layers = [oci.debian(), oci.layer(changes), *odd_layers]
    with start("debian", oci.Image(layers, Env=[f"PATH={IMAGE_PATH}"])) as sandbox:
        yield sandbox


@pytest.fixture(scope="module")
def bare(start):
    """One program, links to nothing, and no shell, accounts, /tmp or /proc."""
    members = oci.programs("/bin/busybox") | {
        "lib": symlink("usr/lib"),
        "home": symlink("/var/home"),
        "usr/local": symlink("../var/usrlocal"),
        "etc/resolv.conf": symlink("../run/systemd/resolve/stub-resolv.conf"),
        "etc/hosts": symlink("/nowhere"),
        "etc/ssl/cert.pem": "the image's own authorities\n",
    }
    members = {"lib": members.pop("lib")} | members
    with start("bare", oci.Image([oci.layer(members)], User="1000")) as sandbox:
        yield sandbox


def test_the_tree_equals_what_umoci_unpacks(debian, odd_layers, tmp_path):
    assert_equals_umoci(debian, odd_layers, tmp_path)


def test_the_disk_grows_with_few_writes(debian):
    facts = run(debian, "stat -fc '%a %d' /; cat /sys/fs/ext4/vda/session_write_kbytes")
    free_blocks, free_inodes, written = map(int, facts.split())
    assert free_blocks * 4096 > 19.5 * GIB
    assert free_inodes > 1_000_000
    assert written * 1024 < 8 * MIB


def test_the_user_has_a_free_uid_a_home_and_sudo(debian):
    facts = run(debian, "id; pwd; stat -c %U ~; sudo id -u; id -un 1000", user="user", cwd="~")
    identity = "uid=1001(user) gid=1001(user) groups=1001(user)"
    assert facts.splitlines() == [identity, "/home/user", "user", "0", "node"]


def test_a_login_shell_keeps_the_path(debian):
    assert run(debian, "echo $PATH ${RAMET_PATH-}") == f"{IMAGE_PATH}\n"
    assert run(debian, "echo $PATH", envs={"PATH": "/a b:/bin"}) == "/a b:/bin\n"


def test_localhost_resolves_and_multiprocessing_works(debian):
    program = """import multiprocessing, socket
print(multiprocessing.Pool(2).map(socket.gethostbyname, ["localhost", socket.gethostname()]))"""
    assert run(debian, f"python3 -c {shlex.quote(program)}") == "['127.0.0.1', '127.0.1.1']\n"


def test_an_image_without_a_shell_runs_commands_and_terminals(bare):
    assert (
        run(bare, "echo $BASH_VERSINFO; [[ -e /bin/bash || -e /bin/sh ]] || echo none")
        == "5\nnone\n"
    )
    terminal = bare.pty.create(PtySize(rows=24, cols=80), timeout=PATIENCE)
    bare.pty.send_stdin(terminal.pid, b"echo $((6 * 7)); exit\n")
    output = []
    terminal.wait(on_pty=output.append)
    assert b"42" in b"".join(output)


def test_a_numeric_user_is_as_in_docker_beside_the_added_one(bare):
    who = "echo $UID $(busybox id -g) $HOME"
    assert run(bare, who) == "1000 0 /\n"
    assert run(bare, f"{who}; : >~/file >/tmp/file", user="user") == "1000 1000 /home/user\n"


def test_links_to_nothing_are_worked_around(bare, authority):
    assert bare.files.read("/etc/resolv.conf").startswith("nameserver ")
    assert "localhost" in bare.files.read("/etc/hosts")
    trusted = bare.files.read("/etc/ssl/certs/ca-certificates.crt")
    assert trusted == f"the image's own authorities\n\n{authority.read_text()}"


def test_modules_load_on_demand(bare):
    uses = "busybox ip link add b type bridge && : </dev/net/tun && busybox cat /proc/modules"
    loaded = {line.split()[0] for line in run(bare, uses, user="root").splitlines()}
    assert {"bridge", "stp", "tun"} <= loaded


@pytest.mark.slow
def test_an_image_and_a_file_past_4_gib(start, tmp_path):
    class Pattern:
        """No two reads are alike, so that a block in the wrong place shows."""

        count = 0

        def read(self, size):
            self.count += 1
            return (struct.pack("<Q", self.count) * (size // 8 + 1))[:size]

    packed = tmp_path / "large.tar"
    try:
        with tarfile.open(packed, "w") as archive:
            info = tarfile.TarInfo("t/large")
            info.size = 4 * GIB + 12345
            archive.addfile(info, Pattern())
        layers = [oci.layer({"t": folder()}), oci.file_layer(packed), oci.layer({"t/after": "it"})]
        with start("large", oci.Image([oci.debian(), *layers])) as sandbox:
            assert_equals_umoci(sandbox, layers, tmp_path, timeout=1800)
    finally:
        subprocess.run(["rm", "-rf", tmp_path], check=True)


@pytest.mark.slow
def test_dockerd_runs_a_container_with_a_published_port(start):
    """dockerd would give a containerd of its own 15 s, too few on a busy host that emulates."""
    script = """set -eE
    trap 'tail -20 /tmp/log >&2' ERR
    await() { until grep -q "$1" /tmp/log; do kill -0 $!; sleep 2; done; }
    containerd &>>/tmp/log &
    await 'successfully booted'
    dockerd &>>/tmp/log &
    await 'API listen on'
    mkdir -p /site/bin && cp /bin/busybox /site/bin && echo served >/site/index.html
    tar -C /site -c . | docker import - site >&2
    docker run -d -p 8080:80 site busybox httpd -f >&2
    until busybox wget -qO- http://localhost:8080; do sleep 1; done
    docker info --format {{.Driver}}"""
    image = oci.Image([oci.file_layer(CHECKOUT / "build/docker/docker.tar")])
    with start("docker", image) as sandbox:
        assert run(sandbox, script, user="root", timeout=900) == "served\noverlay2\n"
