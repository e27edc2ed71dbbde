"""A fork of holder.c, beside as many `runsc restore`s of one checkpoint of it."""

import contextlib
import itertools
import json
import select
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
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


Process = subprocess.Popen[bytes]


def await_answer(container: Process) -> None:
    assert container.stdout
    answer = b""
    while len(answer.partition(b"\r\n\r\n")[2]) < PAGE_SIZE:
        ready, _, _ = select.select([container.stdout], [], [], PATIENCE)
        if not ready or not (more := container.stdout.read(4096)):
            raise RuntimeError("a container of runsc does not answer")
        answer += more


class Runsc:
    """Containers of one bundle. Each keeps the pipes of the `runsc create` that made it."""

    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="ramet-runsc.", dir="/var/tmp"))
        self._numbers = itertools.count()
        self._containers: dict[str, Process] = {}
        (self.folder / "root").mkdir()
        shutil.copy(HOLDER, self.folder / "root")
        (self.folder / "config.json").write_text(json.dumps(SPECIFICATION))

    def _start(self, *arguments: str, stdio: int = subprocess.DEVNULL) -> Process:
        command = [str(RUNSC), f"--root={self.folder}/state", *OPTIONS, *arguments]
        with (self.folder / "log").open("ab") as log:
            return subprocess.Popen(
                command, bufsize=0, cwd=self.folder, stdin=stdio, stdout=stdio, stderr=log
            )

    def _finish(self, processes: Sequence[Process]) -> None:
        statuses = [process.wait(PATIENCE) for process in processes]
        if any(statuses):
            raise RuntimeError(f"runsc failed: {(self.folder / 'log').read_text()[-300:]}")

    def for_all(self, *arguments: str) -> None:
        """Runs a command for every container, side by side."""
        self._finish([self._start(*arguments, name) for name in self._containers])

    def create(self, count: int) -> None:
        """The names are of one length, because runsc takes one for a prefix of another."""
        for name in (f"holder{next(self._numbers):05}" for _ in range(count)):
            self._containers[name] = self._start("create", name, stdio=subprocess.PIPE)
        self._finish(list(self._containers.values()))

    def ask_all(self) -> None:
        for container in self._containers.values():
            assert container.stdin
            container.stdin.write(b"\n")
        for container in self._containers.values():
            await_answer(container)

    def pids(self) -> set[int]:
        states = [json.loads(path.read_text()) for path in self.folder.glob("state/*.state")]
        return {pid for state in states for pid in (state["sandbox"]["pid"], state["goferPid"])}

    def delete_all(self) -> None:
        try:
            self.for_all("delete", "--force")
        finally:
            while self._containers:
                self._containers.popitem()[1].communicate(timeout=PATIENCE)

    def close(self) -> None:
        try:
            self.delete_all()
        finally:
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
