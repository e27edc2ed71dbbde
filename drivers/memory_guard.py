"""Turns a cell's running out of memory into a MemoryError, where it would be the end of its kernel.

While a cell runs, the address space may grow only by the memory that is free. Threads, other
programs and foreign libraries reserve far more than they use, so the guard steps aside for them.
"""

import contextlib
import resource
import sys
from typing import Any

RESERVE = 40 << 20  # for the guest's other processes, and for pages that a fork still shares
LEAST = 4 << 20  # enough for a cell that frees something

STARTS = {"subprocess.Popen", "os.system", "os.fork", "os.forkpty", "os.posix_spawn", "os.exec"}
FOR_THIS_CELL = STARTS | {"_thread.start_new_thread", "mmap.__new__"}
FOR_GOOD = {"ctypes.dlopen", "resource.setrlimit"}
WATCHED = frozenset(FOR_THIS_CELL | FOR_GOOD | {"import"})


def _first_number(path: str, label: bytes) -> int:
    with open(path, "rb", buffering=0) as file:
        return int(file.read(4096).split(label, 1)[1].split()[0])


class MemoryGuard:
    def __init__(self) -> None:
        self.usual = resource.getrlimit(resource.RLIMIT_AS)
        self.is_retired = self.usual[0] != resource.RLIM_INFINITY
        self.is_armed = False

        # A plain function, because it is called for every open() and id().
        def audit(event: str, arguments: tuple[Any, ...]) -> None:
            if event in WATCHED:
                self._step_aside(event, arguments)

        sys.addaudithook(audit)

    def arm(self) -> None:
        if self.is_retired:
            return
        with contextlib.suppress(OSError, IndexError):
            free = _first_number("/proc/meminfo", b"MemAvailable:") << 10
            used = _first_number("/proc/self/status", b"VmSize:") << 10
            limit = used + max(free - free // 20 - RESERVE, LEAST)
            resource.prlimit(0, resource.RLIMIT_AS, (limit, self.usual[1]))
            self.is_armed = True

    def disarm(self) -> None:
        if self.is_armed:
            resource.prlimit(0, resource.RLIMIT_AS, self.usual)
            self.is_armed = False

    def _step_aside(self, event: str, arguments: tuple[Any, ...]) -> None:
        # An import names a file only if that is compiled code. Debian's own is modest.
        if event == "import" and (not arguments[1] or arguments[1].startswith("/usr/lib/python3")):
            return
        self.is_retired |= event not in FOR_THIS_CELL
        self.disarm()
