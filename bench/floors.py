"""The least that a row could cost: the bare VMM doing only the guest's work, or a plain write."""

import os
import time
from contextlib import closing
from functools import partial

from scenarios import (
    DIRTY,
    DIRTY_SIZE,
    MIB,
    Rounds,
    Sample,
    Stage,
    first_use,
    get_set,
    keeper,
    milliseconds_since,
    run_in,
)
from stock import Stock, Vm

NOISE = os.urandom(MIB)


def write_plainly(stage: Stage, size: int) -> float:
    """Into the page cache of the file system that has the layers. Gives the milliseconds."""
    path = stage.contender.folder / "plain"
    start = time.perf_counter()
    with path.open("wb", buffering=0) as file:
        for _ in range(size // MIB):
            file.write(NOISE)
    taken = milliseconds_since(start)
    path.unlink()
    return taken


def plain_write(size: int, stage: Stage) -> Rounds:
    while True:
        stage.settle()
        yield [Sample(write_plainly(stage, size))]


def time_stop(stage: Stage, guest: Vm, size: int) -> float:
    """Stops the guest, saves its devices, and writes as many bytes as it has dirtied."""
    guest.expect_stop()
    start = get_set(stage, 0)
    guest.stop_and_save_devices()
    return milliseconds_since(start) + write_plainly(stage, size)


def time_start(stage: Stage, guest: Vm) -> Sample:
    start = get_set(stage, 0)
    guest.run_on()
    return first_use([guest], start)


def wake_and_stop(script: str, size: int, stage: Stage) -> Rounds:
    """In a process that has run the code before. Gives the wake, and the stop before it."""
    with keeper(stage) as guest:
        assert isinstance(guest, Vm)
        while True:
            run_in([guest], script)
            stopped = Sample(time_stop(stage, guest, size))
            yield [time_start(stage, guest), stopped]


def capture(size: int, stage: Stage) -> Rounds:
    with keeper(stage) as guest:
        assert isinstance(guest, Vm)
        while True:
            run_in([guest], "true")
            stopped = time_stop(stage, guest, size)
            start = time.perf_counter()
            guest.run_on()
            guest.wait()
            yield [Sample(stopped + milliseconds_since(start))]


def first_start(stage: Stage) -> Rounds:
    """In a new process, which has loaded its RAM and devices before the time starts."""
    assert isinstance(stage.contender, Stock)
    while True:
        guest = stage.contender.create_stopped()
        sample = time_start(stage, guest)
        guest.kill()
        yield [sample]


def capture_and_first_start(stage: Stage) -> Rounds:
    with closing(capture(MIB, stage)) as captures, closing(first_start(stage)) as starts:
        while True:
            yield [*next(captures), *next(starts)]


warm_start = partial(wake_and_stop, "true", 0)
resume_and_pause = partial(wake_and_stop, DIRTY, DIRTY_SIZE)
