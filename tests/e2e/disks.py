"""A real file system for a data folder, which a test can fill, fail or cut off from its power."""

import contextlib
import errno
import fcntl
import os
import random
import shutil
import signal
import struct
import subprocess
import tempfile
from pathlib import Path

import pytest

from harness import PATIENCE, wait_until

# EXT4_IOC_SHUTDOWN, and its flag that has neither the data nor the journal written first.
SHUTDOWN, NO_LOG_FLUSH = 0x8004587D, 2
ANOTHER_BOOT = "00000000-0000-4000-8000-000000000000"


def call(*command):
    subprocess.run(command, check=True, timeout=PATIENCE)


class Disk:
    """ext4 on a loop device. Its journal is committed only when something is synced."""

    def __init__(self, size="6G"):
        if not Path("/dev/loop-control").exists():
            pytest.skip("power loss and a full disk were NOT tested: there are no loop devices")
        self._folder = Path(tempfile.mkdtemp(prefix="ramet-disk.", dir="/var/tmp"))
        self._image, self.root = self._folder / "image", self._folder / "root"
        self.root.mkdir()
        call("mkfs.ext4", "-q", "-m0", "-b4096", "-N20000", "-Enodiscard", self._image, size)
        self._mount()

    def _mount(self):
        call("mount", "-o", "loop,commit=3600,noinit_itable", self._image, self.root)

    def close(self):
        subprocess.run(["umount", "--recursive", "--lazy", self.root], timeout=PATIENCE)
        shutil.rmtree(self._folder)

    @contextlib.contextmanager
    def full(self):
        """Gives a function that takes whatever space has come free since."""
        with (self.root / "filler").open("wb", buffering=0) as filler:

            def fill():
                for step in (1 << 28, 1 << 22, 1 << 16, 1 << 12):
                    try:
                        while True:
                            os.posix_fallocate(filler.fileno(), filler.seek(0, os.SEEK_END), step)
                    except OSError as error:
                        assert error.errno == errno.ENOSPC

            try:
                fill()
                yield fill
            finally:
                os.unlink(filler.name)

    def lose_power(self, server, tear=None):
        """Drops all that was not synced. Given a seed, it keeps that and garbles it instead."""
        server.kill()
        wait_until(lambda: not kill_all(server), "every process to end")
        call("umount", "--lazy", "--no-canonicalize", server.data / "run/store/slots")
        if tear is not None:
            call("sync", "--file-system", self.root)
        root = os.open(self.root, os.O_RDONLY)
        fcntl.ioctl(root, SHUTDOWN, struct.pack("I", NO_LOG_FLUSH))
        os.close(root)
        call("umount", "--lazy", self.root)
        devices = ["losetup", "--associated", self._image]
        wait_until(lambda: not subprocess.check_output(devices), "the file system to be let go")
        self._mount()

        # The host has not really booted again, so its manifests are given to another boot.
        unflushed = [path.rename(path.with_suffix(f".{ANOTHER_BOOT}")) for path in drafts(server)]
        if tear is not None:
            layers = (server.data / "store/layers").iterdir()
            garble([*unflushed, *(path for path in layers if not has_checksums(path))], tear)


def kill_all(server):
    processes = server.processes()
    for process in processes:
        with contextlib.suppress(ProcessLookupError):
            os.kill(process.pid, signal.SIGKILL)
    return processes


def drafts(server):
    return list((server.data / "store/snapshots").glob("*.*"))


def has_checksums(layer):
    with layer.open("rb") as file:
        return file.read(16)[12:] == b"\1\0\0\0"


def garble(paths, seed):
    """Some sectors keep what the disk had before, and some files never got their length."""
    chance = random.Random(seed)
    for path in paths:
        sectors = path.stat().st_size // 512 + 1
        with path.open("r+b") as file:
            for _ in range(8):
                os.pwrite(file.fileno(), chance.randbytes(512), chance.randrange(sectors) * 512)
            if chance.random() < 0.3:
                file.truncate(chance.randrange(sectors) * 512)


def flip(path, offset):
    with path.open("r+b") as file:
        (byte,) = os.pread(file.fileno(), 1, offset)
        os.pwrite(file.fileno(), bytes([byte ^ 1]), offset)


@contextlib.contextmanager
def failing(pid, calls, error, path=None):
    """Has a process's system calls fail, on every file or on one. Gives a count of them so far."""

    def is_traced():
        tasks = Path(f"/proc/{pid}/task").iterdir()
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            return all("TracerPid:\t0\n" not in (task / "status").read_text() for task in tasks)

    with tempfile.NamedTemporaryFile("r") as log:
        command = ["strace", "-qqf", f"-p{pid}", f"-o{log.name}", f"-etrace={calls}"]
        command += [f"-einject={calls}:error={error}", *([f"-P{path}"] if path else [])]
        with subprocess.Popen(command) as tracer:
            try:
                wait_until(lambda: tracer.poll() is not None or is_traced(), "strace to attach")
                assert tracer.poll() is None
                yield lambda: Path(log.name).read_text().count("(INJECTED)")
            finally:
                tracer.terminate()
