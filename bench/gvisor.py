"""A fork of holder.c, beside as many `runsc restore`s of one checkpoint of it."""

import contextlib
import itertools
import json
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import memory
from contender import GUEST_PORT, PAGE_SIZE, PATIENCE, Guest
from ramet import Sandbox
from scenarios import (
    FORKS,
    MIB,
    Rounds,
    Sample,
    Stage,
    get_set,
    keeper,
    kill_forks,
    milliseconds_since,
    run_in,
    take_census,
)
from under_test import BINARY, CHECKOUT

RUNSC = CHECKOUT / "build/peers/runsc"
HOLDER = BINARY.parent / "bench/holder"
OPTIONS = ["--platform=systrap", "--network=none", "--ignore-cgroups", "--overlay2=root:memory"]
SPECIFICATION = {
    "ociVersion": "1.0.0",
    "root": {"path": "root"},
    "process": {"args": ["/holder"], "cwd": "/", "user": {"uid": 0, "gid": 0}},
    "linux": {"namespaces": [{"type": t} for t in ("pid", "ipc", "uts", "mount", "network")]},
}


class Runsc:
    """Containers of one bundle, each with a socket for its input and output."""

    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="ramet-runsc.", dir="/var/tmp"))
        self._numbers = itertools.count()
        self._sockets: dict[str, socket.socket] = {}
        (self.folder / "root").mkdir()
        shutil.copy(HOLDER, self.folder / "root")
        (self.folder / "config.json").write_text(json.dumps(SPECIFICATION))

    def _start(self, *arguments: str, stdio: int = subprocess.DEVNULL) -> subprocess.Popen[bytes]:
        command = [str(RUNSC), f"--root={self.folder}/state", *OPTIONS, *arguments]
        with (self.folder / "log").open("ab") as log:
            return subprocess.Popen(command, cwd=self.folder, stdin=stdio, stdout=stdio, stderr=log)

    def _finish(self, processes: Iterable[subprocess.Popen[bytes]]) -> None:
        statuses = [process.wait(PATIENCE) for process in list(processes)]
        if any(statuses):
            raise RuntimeError(f"runsc failed: {(self.folder / 'log').read_text()[-300:]}")

    def for_all(self, *arguments: str) -> None:
        """Runs a command for every container, side by side."""
        self._finish(self._start(*arguments, name) for name in self._sockets)

    def create(self, count: int) -> None:
        for name in (f"holder{next(self._numbers)}" for _ in range(count)):
            self._sockets[name], theirs = socket.socketpair()
            self._sockets[name].settimeout(PATIENCE)
            with theirs:
                self._finish([self._start("create", name, stdio=theirs.fileno())])

    def ask_all(self) -> None:
        for each in self._sockets.values():
            each.sendall(b"\n")
        for each in self._sockets.values():
            with each.makefile("rb") as answer:
                while answer.readline().strip():
                    pass
                if len(answer.read(PAGE_SIZE)) != PAGE_SIZE:
                    raise RuntimeError("a container of runsc has ended")

    def pids(self) -> set[int]:
        states = [json.loads(path.read_text()) for path in self.folder.glob("state/*.state")]
        return {pid for state in states for pid in (state["sandbox"]["pid"], state["goferPid"])}

    def delete_all(self) -> None:
        try:
            self.for_all("delete", "--force")
        finally:
            while self._sockets:
                self._sockets.popitem()[1].close()

    def close(self) -> None:
        try:
            self.delete_all()
        finally:
            # It pins the namespace of --network=none there.
            subprocess.run(["umount", "-q", self.folder / "state/null-netns"], check=False)
            shutil.rmtree(self.folder)


@contextlib.contextmanager
def checkpointed() -> Iterator[Runsc]:
    with contextlib.closing(Runsc()) as runsc:
        runsc.create(1)
        runsc.for_all("start")
        runsc.ask_all()
        runsc.for_all("checkpoint", "--compression=none", "--image-path=image")
        runsc.delete_all()
        yield runsc


def lacks(_: Stage) -> str | None:
    if not RUNSC.exists():
        return "runsc could not be had from Debian's backports"
    try:
        with checkpointed():
            return None
    except (OSError, RuntimeError, subprocess.TimeoutExpired) as error:
        return f"runsc cannot checkpoint on this host: {error}"


def restores(stage: Stage, weigh: bool) -> Rounds:
    """Gives their time, or with `weigh` their memory."""
    with checkpointed() as runsc:
        while True:
            if weigh:
                memory.evict(runsc.folder)
            stage.settle()
            runsc.create(FORKS)
            start = time.perf_counter()
            runsc.for_all("restore", "--detach", "--image-path=image")
            runsc.ask_all()
            figure = milliseconds_since(start)
            if weigh:
                figure = memory.Census(runsc.pids(), runsc.folder).total(runsc.pids()) / MIB
            runsc.delete_all()
            yield [Sample(figure)]


def ask_holders(guests: Sequence[Guest]) -> None:
    for guest in guests:
        guest.ask_page()
    for guest in guests:
        guest.wait()


def forks(stage: Stage, weigh: bool) -> Rounds:
    """Each round has a new parent, so that its fork must copy all that the holder holds."""
    contender = stage.contender
    while True:
        with keeper(stage) as guest:
            assert isinstance(guest, Sandbox)
            guest.write_file("/home/user/holder", HOLDER.read_bytes())
            run_in([guest], f"chmod +x holder && setsid -f ./holder {GUEST_PORT} &>/dev/null")
            ask_holders([guest])
            if weigh:
                memory.evict(contender.folder, stage.assets / "qemu")
            start = get_set(stage, FORKS)
            children = guest.fork(FORKS)
            ask_holders(children)
            figure = milliseconds_since(start)
            census = take_census(stage) if weigh else None
            counted = kill_forks(contender, children)
        yield [Sample(census.total(counted) / MIB if census else figure)]
