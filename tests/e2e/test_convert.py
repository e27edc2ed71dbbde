"""`ramet convert`, the child that writes a layer's tar into ext4, on a plain file as its disk."""

import dataclasses
import os
import subprocess

import pytest

import oci
from under_test import BINARY

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30


class Refused(Exception):
    pass


class Disk:
    def __init__(self, path):
        self.path, self.size, self.used = path, 0, 0
        with path.open("wb") as empty:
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


def test_a_wrong_diff_id_is_refused(disk):
    blob = oci.layer({"a": "a"})
    with pytest.raises(Refused, match=f"digest {blob.diff_id}, but its diff id is sha256:00"):
        disk.add(dataclasses.replace(blob, diff_id="sha256:" + "0" * 64))
