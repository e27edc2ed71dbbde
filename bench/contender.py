"""What a scenario may ask of Ramet and of the baseline alike."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

# Seconds. Only a hang should reach it.
PATIENCE = 180
# What a "first file read" reads. Not the file with which Ramet exercises its pool.
PROBE_FILE = "/etc/hostname"
# What is uploaded and downloaded.
LARGE_FILE = "/home/user/large"
LARGE_SIZE = 32 << 20
# Where guest_server.py listens, and the size of the body with which it answers.
GUEST_PORT = 8080
PAGE_SIZE = 1024


class Guest(Protocol):
    """Asking and waiting are apart, so that one thread can keep many guests busy."""

    def ask_read(self) -> None: ...

    def ask_run(self, script: str) -> None:
        """Starts `/bin/bash -l -c script` as the default user, as `commands.run` does."""

    def ask_upload(self) -> None:
        """Writes LARGE_SIZE random bytes to LARGE_FILE. The first call makes them up."""

    def ask_download(self) -> None:
        """Reads LARGE_FILE, and keeps none of it."""

    def ask_page(self) -> None:
        """Sends a GET to GUEST_PORT."""

    def wait(self) -> None:
        """Returns once what was asked has finished, and raises unless it went well."""

    def expect_capture(self) -> None:
        """Does what can be done ahead of a pause, snapshot or fork, which is not timed."""

    def pause(self) -> None: ...

    def rest(self, residency: str) -> None:
        """Waits until a paused guest is `parked` or `stored`. The baseline has only the latter."""

    def resume(self) -> None: ...

    def snapshot(self) -> None:
        """The guest goes on."""

    def drop_snapshot(self) -> None: ...

    def fork(self, count: int) -> Sequence["Guest"]:
        """The guest goes on."""

    def kill(self) -> None: ...


class Contender(Protocol):
    @property
    def folder(self) -> Path:
        """Holds all of its files."""

    def prepare(self, count: int) -> None:
        """Sets up the client's side for that many new guests, which is not timed."""

    def create(self) -> Guest: ...

    def create_keeper(self) -> Guest:
        """A guest that can be paused and forked. This is not timed."""

    def vmms(self) -> set[int]:
        """The pids of its VMMs, in use or not."""

    def convert(self, image: Path) -> float:
        """Makes the files of an OCI layout usable, and gives the time at which they were."""

    def daemons(self) -> set[int]:
        """The pids of its processes that all guests share."""

    def is_replenished(self) -> bool:
        """Whether its pools are full."""
