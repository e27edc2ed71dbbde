"""What the baseline's two VMMs have in common: the machine to run, and the way to its agent."""

import socket
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from contender import PATIENCE


@dataclass(frozen=True)
class Machine:
    description: dict[str, Any]  # from `driver describe`
    assets: Path
    kernel: Path
    initramfs: Path


class Lines:
    """A socket pair: lines of text at this end, and a descriptor for a child at the other."""

    def __init__(self) -> None:
        self._ours, self.theirs = socket.socketpair()
        self._ours.settimeout(PATIENCE)
        self._reader = self._ours.makefile()

    def send(self, line: str) -> None:
        self._ours.sendall(line.encode() + b"\n")

    def receive(self) -> str:
        if not (line := self._reader.readline()):
            raise RuntimeError("a process of the baseline has ended")
        return line.rstrip()

    def close(self) -> None:
        for part in self._reader, self._ours, self.theirs:
            part.close()


class Driver:
    """A process that talks to one agent, started before its VMM so that it is never timed."""

    def __init__(self, program: Path, folder: Path) -> None:
        self.folder = folder
        self._lines = Lines()
        self._unanswered = 0
        folder.mkdir()
        ours, self.channel = socket.socketpair()
        with ours, self._lines.theirs as orders:
            self._process = subprocess.Popen(
                [program, "talk", str(ours.fileno()), folder / "output"],
                cwd=folder,
                stdin=orders.fileno(),
                stdout=orders.fileno(),
                pass_fds=[ours.fileno()],
            )
        self.ask("nothing")
        self.wait()

    def ask(self, order: str) -> None:
        self._lines.send(order)
        self._unanswered += 1

    def greet(self) -> None:
        self.ask(f"connect {self.folder.name}")

    def wait(self) -> None:
        for _ in range(self._unanswered):
            if (answer := self._lines.receive()) != "done":
                raise RuntimeError(f"the baseline failed: {answer}")
        self._unanswered = 0

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._lines.close()
        self.channel.close()


class Vmm(Protocol):
    """It boots, or restores a state. What the driver is asked next, it does once the guest runs."""

    driver: Driver
    process: subprocess.Popen[bytes]

    def prepare_to_save(self) -> None: ...

    def save(self, state: Path) -> None:
        """Into a folder that exists."""

    def go_on(self) -> None: ...

    def close(self) -> None: ...
