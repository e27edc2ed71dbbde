"""What the kernels that are written in Python share: their side of the hub's socket."""

import contextlib
import json
import os
import signal
import threading
from typing import Any

from . import frames, resting
from .process import CONTROL


class Kernel:
    def __init__(self) -> None:
        # Out of the way of a cell that assumes that 3 is free.
        self.fd = os.dup2(CONTROL, 198, inheritable=False)
        os.close(CONTROL)
        self.pid = os.getpid()
        self.sending = threading.RLock()

    def run(self, order: dict[str, Any], cargo: bytes | None) -> None:
        """Sends "started", what the cell gives, and "done"; or ends with a refusal."""
        raise NotImplementedError

    def send(self, kind: str, data: bytes = b"") -> None:
        if os.getpid() != self.pid:  # a cell has forked
            return
        with self.sending:
            rest = memoryview(frames.pack(kind, data))
            while rest:
                rest = rest[os.write(self.fd, rest) :]

    def serve(self) -> None:
        inbox, cargo = bytearray(), None
        while os.getpid() == self.pid and (data := self._receive()):
            inbox += data
            while frame := frames.take(inbox):
                if frame[0] == "cargo":
                    cargo = frame[1]
                elif frame[0] == "ping":
                    self.send("ready")
                else:
                    self._take_order(json.loads(frame[1]), cargo)
                    cargo = None
        os._exit(0)

    def _receive(self) -> bytes:
        resting.declare(
            threading.active_count() == 1 and not signal.getitimer(signal.ITIMER_REAL)[0]
        )
        data = os.read(self.fd, 1 << 16)
        resting.declare(False)
        return data

    def _take_order(self, order: dict[str, Any], cargo: bytes | None) -> None:
        if order["folder"]:
            os.chdir("/")
            with contextlib.suppress(OSError):
                os.chdir(order["folder"])
        os.environ.update(order["env"])
        self.run(order, cargo)
