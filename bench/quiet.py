"""Keeps one sample's aftermath out of the next."""

import os
import time
from collections.abc import Callable
from pathlib import Path

WINDOW = 0.1
# Of one core. Idle guests and the clock's coarse ticks account for this much.
NOISE = 0.25
PATIENCE = 5.0


def busy_seconds() -> float:
    """What all cores have spent on anything but idling, waits for the disk included."""
    user, nice, system, _idle, *rest = map(int, Path("/proc/stat").read_text().split()[1:8])
    return (user + nice + system + sum(rest)) / os.sysconf("SC_CLK_TCK")


class Quiet:
    """Call it to wait until the pools are full and the whole machine is idle."""

    def __init__(self, is_replenished: Callable[[], bool]) -> None:
        self._is_replenished = is_replenished
        self.waits = 0
        self.abandoned = 0

    def __call__(self) -> None:
        self.waits += 1
        deadline = time.monotonic() + PATIENCE
        while time.monotonic() < deadline:
            replenished = self._is_replenished()
            before = busy_seconds()
            time.sleep(WINDOW)
            if replenished and busy_seconds() - before <= NOISE * WINDOW:
                return
        self.abandoned += 1
