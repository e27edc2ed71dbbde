"""`ramet convert`, the child that writes a layer's tar into ext4, on a plain file as its disk.

test_guest.py compares what a guest then sees with `umoci unpack`.
"""

import dataclasses
import gzip
import os
import subprocess
import tarfile
from pathlib import Path

import pytest

import oci
from harness import wait_until
from under_test import BINARY

MIB, GIB = 1 << 20, 1 << 30


class Refused(Exception):
    pass


class Disk:
    def __init__(self, path):
        self.path = path
        self.clear()

    def clear(self):
        self.size = self.used = 0
        with self.path.open("wb") as empty:
            empty.truncate(1024 * GIB)

    def command(self, blob, limit=64 * GIB):
        position = "next" if self.size else "first"
        start = ["sh", "-c", 'exec "$@" 3<>"$0"', self.path, BINARY]
        return [*start, "convert", position, blob.diff_id, str(limit)]

    def add(self, blob, **limit):
        done = subprocess.run(self.command(blob, **limit), input=blob.read(), capture_output=True)
        assert not done.stderr
        if done.returncode:
            raise Refused(done.stdout.decode())
        self.size, self.used = map(int, done.stdout.split())
        with self.path.open("rb") as disk, pytest.raises(OSError, match="No such device"):
            os.lseek(disk.fileno(), self.size, os.SEEK_DATA)
        check = subprocess.run(["/sbin/e2fsck", "-fn", self.path], capture_output=True, text=True)
        assert check.returncode == 0, check.stdout
        assert "?" not in check.stdout
        return self

    def ask(self, request):
        return subprocess.run(
            ["/sbin/debugfs", "-R", request, self.path], capture_output=True
        ).stdout

    def names(self, folder):
        lines = self.ask(f"ls -p {folder}").decode().split()
        return sorted({line.split("/")[5] for line in lines} - {"", ".", ".."})


@pytest.fixture
def disk(tmp_path):
    yield Disk(tmp_path / "disk")
    (tmp_path / "disk").unlink()


@pytest.mark.parametrize("compression", [None, "gzip", "zstd"])
def test_each_compression_gives_the_files(disk, compression):
    data = os.urandom(MIB + 1)
    disk.add(oci.layer({"a/b": data}, compression)).add(oci.layer({"a/c": "c"}, compression))
    assert disk.ask("cat a/b") == data
    assert disk.names("a") == ["b", "c"]
    assert disk.size == 128 * MIB


def test_layers_that_docker_forgives_are_read(disk):
    unpadded = oci.tar({"a": "abc"})[: 512 + 3]
    plain = oci.tar({"b": "b" * 2000})
    members = gzip.compress(plain[:700]) + gzip.compress(plain[700:]) + bytes(MIB)
    for blob in oci.layer(b"", None), oci.layer(b""), oci.layer({}), oci.layer(unpadded):
        disk.add(blob)
    disk.add(dataclasses.replace(oci.layer(plain), content=members))
    assert (disk.ask("cat a"), disk.ask("cat b")) == (b"abc", b"b" * 2000)


def test_a_sparse_file_in_the_form_that_umoci_cannot_read(disk, tmp_path):
    disk.add(oci.sparse_layer(tmp_path, "sparse", "gnu"))
    assert disk.ask("cat sparse") == (tmp_path / "sparse").read_bytes()


def test_a_layer_always_gives_the_same_bytes(disk):
    def start():
        with disk.add(oci.busybox()).path.open("rb") as written:
            return written.read(disk.used)

    first = start()
    disk.clear()
    assert start() == first


def test_a_whiteout_spares_its_own_layer_in_any_order(disk):
    below = {"d/sub": oci.folder(mode=0o700), "d/sub/old": "", "e/old": "", "f": "old"}
    above = {
        "d/sub/new": "",
        "d/.wh..wh..opq": "",
        "e/new": "",
        ".wh.e": "",
        "f": "new",
        ".wh.f": "",
    }
    disk.add(oci.layer(below)).add(oci.layer(above | {"f/.wh.x": "", "none/.wh.x": ""}))
    assert disk.names("/") == ["d", "e", "f"]
    assert disk.names("d/sub") == disk.names("e") == ["new"]
    assert disk.ask("cat f") == b"new"
    assert b"Mode:  0755" in disk.ask("stat d/sub")


def test_what_is_deleted_is_freed_and_unreadable(disk):
    empty = disk.add(oci.layer({})).used
    striped = (b"secret" + bytes(8186)) * 2000  # its extents need a tree of two levels
    large = {"SCHILY.xattr.user.large": "secret" * 500}
    disk.add(oci.layer({"d": oci.folder(pax_headers=large), "d/file": striped}))
    assert disk.ask("cat d/file") == striped
    assert disk.add(oci.layer({".wh.d": ""})).used == empty
    with disk.path.open("rb") as written:
        assert b"secret" not in written.read(disk.size)


def test_a_folder_of_100_000_files(disk):
    template = bytearray(tarfile.TarInfo("d/" + "0" * 40).tobuf())
    blank_sum = sum(template[:148]) + 8 * ord(" ") + sum(template[156:]) - 40 * ord("0")
    plain = bytearray()
    for number in range(100_000):  # much sooner than tarfile would
        template[2:42] = name = b"%040d" % number
        template[148:154] = b"%06o" % (blank_sum + sum(name))
        plain += template
    disk.add(oci.layer(bytes(plain), None))
    disk.add(oci.layer({f"d/.wh.{7:040}": "", "d/more": ""}))
    assert disk.names("d") == [f"{n:040}" for n in range(100_000) if n != 7] + ["more"]
    assert b"Indirect levels: 1" in disk.ask("htree d")


def cut(compression, length):
    blob = oci.layer({"a": os.urandom(5000)}, compression)
    return dataclasses.replace(blob, content=blob.read()[:length])


def with_xattr(name, value):
    return {"a": oci.entry(pax_headers={f"SCHILY.xattr.{name}": value})}


REFUSED = {
    "gzip cut": (lambda: cut("gzip", 3000), "truncated"),
    "zstd cut": (lambda: cut("zstd", 3000), "truncated"),
    "tar cut": (lambda: cut(None, 3000), "truncated"),
    "tar cut in its last block": (lambda: cut(None, 512 + 4999), "truncated"),
    "no tar": (b"text " * 1000, "not a tar"),
    "climbs": ({"a/../../b": ""}, '"a/../../b": the path climbs out of the root'),
    "link climbs": ({"a": oci.hard_link("../etc/shadow")}, "climbs out of the root"),
    "link to nothing": ({"a": oci.hard_link("b")}, 'its target "b" does not exist'),
    "link to a folder": ({"d": oci.folder(), "a": oci.hard_link("d")}, "hard link to a folder"),
    "loop": ({"a": oci.symlink("a"), "a/b": ""}, "too many symbolic links"),
    "through a file": ({"a": "", "a/b": ""}, '"a" is not a folder'),
    "long name": ({"a" * 256: ""}, "longer than 255 bytes"),
    "long path": ({"a/" * 2048 + "a": ""}, "longer than 4095 bytes"),
    "deep": ({"l": oci.symlink("a/" * 2000), "l/" + "a/" * 99 + "b": ""}, "2048 folders deep"),
    "owner": ({"a": oci.entry(uid=1 << 32)}, "its owner is beyond"),
    "large xattr": (with_xattr("user.a", "a" * 5000), "more than 4 KiB"),
    "bad ACL": (with_xattr("system.posix_acl_access", "abcde"), "is malformed"),
    "inflates": ({"a": bytes(2 * MIB)}, f"inflates past the limit of {MIB} bytes"),
}


@pytest.mark.parametrize(("members", "cause"), REFUSED.values(), ids=REFUSED)
def test_a_bad_layer_is_refused_with_the_cause(disk, members, cause):
    with pytest.raises(Refused, match=cause):
        disk.add(members() if callable(members) else oci.layer(members), limit=MIB)


def test_a_wrong_diff_id_is_refused(disk):
    blob = oci.layer({"a": "a"})
    with pytest.raises(Refused, match=f"digest {blob.diff_id}, but its diff id is sha256:00"):
        disk.add(dataclasses.replace(blob, diff_id="sha256:" + "0" * 64))


def test_the_child_is_confined_while_it_waits_for_the_layer(disk):
    blob = oci.layer({"a": "a"})
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(disk.command(blob), **pipes) as child:
        status = Path(f"/proc/{child.pid}/status")
        wait_until(lambda: "Seccomp:\t2" in status.read_text(), "its filter")
        facts = dict(line.split(":", 1) for line in status.read_text().splitlines())
        child.communicate(blob.read())
    assert child.returncode == 0
    assert "0" not in facts["Uid"].split() + facts["Gid"].split()
    assert (int(facts["CapPrm"], 16), int(facts["Seccomp"]), int(facts["NoNewPrivs"])) == (0, 2, 1)
