"""Rows that show an operation not to grow with what it did not change, and memory to come back."""

import time
from functools import partial
from pathlib import Path

import memory
from contender import Guest
from ramet import Ramet, Sandbox
from scenarios import (
    MIB,
    Rounds,
    Sample,
    Stage,
    dirty,
    first_use,
    get_set,
    keeper,
    milliseconds_since,
    run_in,
)

MUCH = 200 * MIB
DEPTH = 100
FREED = 300 * MIB
BALLOON_PATIENCE = 30  # seconds

# Leaves a process behind that holds the memory. A file could not: /dev/shm is half of the guest's.
HOLD = (
    f"python3 -S -c 'import os, signal; held = bytes([1]) * {FREED}; pid = os.fork(); "
    "print(pid) if pid else signal.pause()' &>/dev/shm/pid"
)
# A stopped guest's monotonic clock stands still, and its wall clock is set afterwards.
CLOCKS_APART = "python3 -S -c 'import time; print(time.time() - time.monotonic())' >/dev/shm/apart"


def snapshot_after(guest: Guest, script: str) -> None:
    run_in([guest], script)
    guest.snapshot()
    guest.drop_snapshot()


def time_snapshot(stage: Stage, guest: Guest, script: str) -> Sample:
    run_in([guest], script)
    start = get_set(stage, 0)
    guest.snapshot()
    return Sample(milliseconds_since(start))


def second_snapshot(before: str, since: str, stage: Stage) -> Rounds:
    """Each round has a new guest, which is killed before its layers would be flushed."""
    while True:
        with keeper(stage) as guest:
            snapshot_after(guest, before)
            sample = time_snapshot(stage, guest, since)
            guest.drop_snapshot()
        yield [sample]


def write_directly(mib: int) -> str:
    return f"dd if=/dev/zero of=large bs=1M count={mib} oflag=direct status=none"


after_disk_writes = partial(second_snapshot, write_directly(0), write_directly(1024))
after_no_disk_writes = partial(second_snapshot, write_directly(0), write_directly(0))
after_much_memory = partial(second_snapshot, dirty(MUCH), dirty(MIB))
after_little_memory = partial(second_snapshot, dirty(MIB), dirty(MIB))


def time_stopped(guest: Sandbox) -> float:
    """The milliseconds for which it has been stopped in all, plus a constant."""
    run_in([guest], CLOCKS_APART)
    return 1000 * float(guest.read_file("/dev/shm/apart"))


def fork_stall(stage: Stage) -> Rounds:
    with keeper(stage) as guest:
        assert isinstance(guest, Sandbox)
        while True:
            before = time_stopped(guest)
            run_in([guest], dirty(MUCH))
            get_set(stage, 1)
            (child,) = guest.fork(1)
            child.kill()
            yield [Sample(time_stopped(guest) - before)]


def snapshot_and_restore(stage: Stage, guest: Guest) -> list[Sample]:
    assert isinstance(guest, Sandbox) and isinstance(stage.contender, Ramet)
    taken = time_snapshot(stage, guest, dirty(MIB))
    start = get_set(stage, 1)
    child = stage.contender.create(guest.snapshot_id)
    restored = first_use([child], start)
    child.kill()
    guest.drop_snapshot()
    return [taken, restored]


def deep(stage: Stage) -> Rounds:
    with keeper(stage) as guest:
        for _ in range(DEPTH - 1):
            snapshot_after(guest, dirty(MIB))
        while True:
            yield snapshot_and_restore(stage, guest)


def shallow(stage: Stage) -> Rounds:
    """One snapshot comes before, as a guest's very first also holds what its start has written."""
    while True:
        with keeper(stage) as guest:
            snapshot_after(guest, dirty(MIB))
            samples = snapshot_and_restore(stage, guest)
        yield samples


def balloon(stage: Stage) -> Rounds:
    def held(pid: int) -> int:
        return memory.kernel_sizes(Path(f"/proc/{pid}/status"), "RssAnon")

    with keeper(stage) as guest:
        while True:
            run_in([guest], HOLD)
            stage.settle()
            vmm = max(stage.contender.vmms(), key=held)
            wanted, start = held(vmm) - 0.9 * FREED, time.perf_counter()
            run_in([guest], "kill $(</dev/shm/pid)")
            while held(vmm) > wanted and time.perf_counter() < start + BALLOON_PATIENCE:
                time.sleep(0.02)
            yield [Sample(time.perf_counter() - start)]
