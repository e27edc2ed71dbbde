"""What is measured. Each scenario is written once, and is run on Ramet and on the baseline."""

import contextlib
import shlex
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import conversion
import memory
import oci
from contender import GUEST_PORT, LARGE_FILE, LARGE_SIZE, PAGE_SIZE, Contender, Guest
from harness import wait_until

FORKS = 16
MIB = 1 << 20
DIRTY_SIZE = 50 * MIB


def dirty(size: int) -> str:
    """Rewrites a file in memory. The seed's odd length makes every page differ from every other."""
    return (
        f"cd /dev/shm && head -c {MIB + 1} /dev/urandom >seed && "
        f"cat {'seed ' * (size // MIB)}1<>dirty && test $(stat -c %s dirty) -ge {size}"
    )


DIRTY = dirty(DIRTY_SIZE)


@dataclass(frozen=True)
class Row:
    name: str
    unit: str = "ms"
    goal: float | None = None  # the least ratio that Ramet aims for
    bar: float | None = None  # what the field achieves on hardware KVM
    limit: float | None = None  # the most that Ramet aims for
    margin: float | None = None  # the most that Ramet aims to add to the baseline
    requests: int = 0  # if it aims to be near its floor: how many round trips it may add


@dataclass(frozen=True)
class Sample:
    value: float
    with_command: float | None = None  # the same, once a first command has finished too


@dataclass(frozen=True)
class Stage:
    contender: Contender
    settle: Callable[[], None]
    assets: Path


# Each round gives a sample for each of its scenario's rows.
Rounds = Generator[Sequence[Sample], None, None]


@dataclass(frozen=True)
class Scenario:
    rows: Sequence[Row]
    rounds: Callable[[Stage], Rounds]
    seconds: float  # its share of a full run
    settings: dict[str, str] = field(default_factory=dict)
    warm: bool = False  # whether a round that counts for nothing comes first
    versus: Callable[[Stage], Rounds] | None = None  # on Ramet's stage, in place of the baseline
    floor: Callable[[Stage], Rounds] | None = None  # on the baseline's stage, if that is QEMU
    lacks: Callable[[Stage], str | None] | None = None  # why it cannot run with this baseline


def milliseconds_since(start: float) -> float:
    return 1000 * (time.perf_counter() - start)


def read_in(guests: Sequence[Guest]) -> None:
    for guest in guests:
        guest.ask_read()
    for guest in guests:
        guest.wait()


def run_in(guests: Sequence[Guest], script: str) -> None:
    for guest in guests:
        guest.ask_run(script)
    for guest in guests:
        guest.wait()


def kill(guests: Sequence[Guest]) -> None:
    for guest in guests:
        guest.kill()


def get_set(stage: Stage, new_guests: int) -> float:
    """Everything that is not timed, and then the time."""
    stage.contender.prepare(new_guests)
    stage.settle()
    return time.perf_counter()


def first_use(guests: Sequence[Guest], start: float) -> Sample:
    read_in(guests)
    to_read = milliseconds_since(start)
    run_in(guests, "true")
    return Sample(to_read, milliseconds_since(start))


def get_set_to_capture(stage: Stage, guest: Guest, new_guests: int = 0) -> float:
    run_in([guest], DIRTY)
    guest.expect_capture()
    return get_set(stage, new_guests)


@contextlib.contextmanager
def keeper(stage: Stage) -> Iterator[Guest]:
    """After a failure the guest is left to the contender's own cleaning up."""
    guest = stage.contender.create_keeper()
    with contextlib.suppress(GeneratorExit):
        yield guest
    guest.kill()


def create(stage: Stage) -> Rounds:
    while True:
        start = get_set(stage, 1)
        guest = stage.contender.create()
        sample = first_use([guest], start)
        guest.kill()
        yield [sample]


def pause_and_resume(residency: str, stage: Stage) -> Rounds:
    with keeper(stage) as guest:
        while True:
            start = get_set_to_capture(stage, guest)
            guest.pause()
            paused = Sample(milliseconds_since(start))
            guest.rest(residency)

            start = get_set(stage, 1)
            guest.resume()
            yield [first_use([guest], start), paused]


def snapshot(stage: Stage) -> Rounds:
    with keeper(stage) as guest:
        while True:
            start = get_set_to_capture(stage, guest)
            guest.snapshot()
            sample = Sample(milliseconds_since(start))
            guest.drop_snapshot()
            yield [sample]


def fork(stage: Stage) -> Rounds:
    with keeper(stage) as guest:
        while True:
            start = get_set_to_capture(stage, guest, FORKS)
            children = guest.fork(FORKS)
            sample = first_use(children, start)
            kill(children)
            yield [sample]


def time_each(stage: Stage, guest: Guest, ask: Callable[[], None], count: int = 1) -> Sample:
    """The mean of that many requests, one after the other."""
    start = get_set(stage, 0)
    for _ in range(count):
        ask()
        guest.wait()
    return Sample(milliseconds_since(start) / count)


def execute(stage: Stage) -> Rounds:
    with keeper(stage) as guest:
        while True:
            yield [time_each(stage, guest, partial(guest.ask_run, "true"), 10)]


def transfer(stage: Stage) -> Rounds:
    with keeper(stage) as guest:
        while True:
            yield [time_each(stage, guest, ask) for ask in (guest.ask_upload, guest.ask_download)]
            run_in([guest], f"test $(stat -c %s {LARGE_FILE}) = {LARGE_SIZE} && rm {LARGE_FILE}")


def proxy(stage: Stage) -> Rounds:
    source = Path(__file__).with_name("guest_server.py").read_text()
    one_line = shlex.quote(f"exec({source!r})")
    with keeper(stage) as guest:
        run_in([guest], f"python3 -S -c {one_line} {GUEST_PORT} {PAGE_SIZE} &>/dev/null")
        while True:
            yield [time_each(stage, guest, guest.ask_page, 50)]


def take_census(stage: Stage) -> memory.Census:
    stage.settle()
    contender = stage.contender
    return memory.Census(contender.vmms() | contender.daemons(), contender.folder)


def kill_forks(contender: Contender, children: Sequence[Guest]) -> set[int]:
    """Gives the processes that count for them: the daemons, and the VMMs that end with them."""
    vmms = contender.vmms()
    kill(children)
    wait_until(lambda: len(vmms - contender.vmms()) >= FORKS, "the forks' VMMs to end")
    return (vmms - contender.vmms()) | contender.daemons()


def weigh_forks(stage: Stage, guest: Guest) -> Sample:
    get_set_to_capture(stage, guest, FORKS)
    memory.evict(stage.contender.folder, stage.assets / "qemu")
    children = guest.fork(FORKS)

    censuses = []
    for use in read_in, partial(run_in, script="true"):
        use(children)
        censuses.append(take_census(stage))
    counted = kill_forks(stage.contender, children)
    return Sample(*(census.total(counted) / MIB for census in censuses))


def fork_memory(stage: Stage) -> Rounds:
    with keeper(stage) as guest:
        while True:
            yield [weigh_forks(stage, guest)]


def convert(stage: Stage) -> Rounds:
    debian = oci.layer(oci.debian().read())
    while True:
        with conversion.layout(debian) as image:
            start = get_set(stage, 0)
            sample = Sample(1000 * (stage.contender.convert(image) - start))
        yield [sample]
