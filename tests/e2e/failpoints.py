"""The test's side of src/base/failpoint.h: holds a thread of Ramet at a named step."""

import contextlib
import re
import select
import socket

from under_test import BINARY

POINTS = sorted({m.decode() for m in re.findall(rb"failpoint ([\w.]+)\0", BINARY.read_bytes())})


def enable(server):
    """Before the server starts, so that its store hears of it too."""
    server.environment["RAMET_FAILPOINTS"] = str(server.folder / "failpoints")


class Trap(contextlib.AbstractContextManager):
    """From now on every thread waits at every point, until `catch` or `close` lets it pass."""

    def __init__(self, server):
        self._path = server.folder / "failpoints"
        self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._listener.bind(str(self._path))
        self._listener.listen(socket.SOMAXCONN)
        self._held = None
        self.passed = []

    def catch(self, point, timeout):
        """Whether a thread has come to the point. It is held, and no other is stopped again."""
        while select.select([self._listener], [], [], timeout)[0]:
            arrival, _ = self._listener.accept()
            words = arrival.recv(256).decode().split()
            # Nobody waits for what the pools do, and they do it at any time.
            if words[1:2] == [point] and words[2:] != ["pool"]:
                self._held = arrival
                self._stop_listening()
                return True
            self.passed += words[1:2]
            arrival.close()
        return False

    def _stop_listening(self):
        self._path.unlink(missing_ok=True)
        self._listener.close()

    def close(self):
        self._stop_listening()
        if self._held:
            self._held.close()

    def __exit__(self, *_):
        self.close()
