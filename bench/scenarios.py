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
# Where the baseline is the bare channel, Ramet may cost 1.5 times as much.
NEAR_FLOOR = 1 / 1.5

# Rewrites 50 MiB in place. The seed's odd length makes every page differ from every other.
DIRTY = (
    f"cd /dev/shm && head -c {MIB + 1} /dev/urandom >seed && "
    f"cat {'seed ' * 50}1<>dirty && test $(stat -c %s dirty) -ge {50 * MIB}"
)


@dataclass(frozen=True)
class Row:
    name: str
    unit: str = "ms"
    goal: float | None = None  # the least ratio that Ramet aims for
    bar: float | None = None  # what the field achieves on hardware KVM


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


def weigh_forks(stage: Stage, guest: Guest) -> Sample:
    """The children's VMMs are known by being the ones that end when the children are killed."""
    contender = stage.contender
    get_set_to_capture(stage, guest, FORKS)
    memory.evict(contender.folder, stage.assets / "qemu")
    children = guest.fork(FORKS)

    censuses = []
    for use in read_in, partial(run_in, script="true"):
        use(children)
        stage.settle()
        censuses.append(memory.Census(contender.vmms() | contender.daemons(), contender.folder))

    vmms = contender.vmms()
    kill(children)
    wait_until(lambda: len(vmms - contender.vmms()) >= FORKS, "the forks' VMMs to end")
    counted = (vmms - contender.vmms()) | contender.daemons()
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


NO_POOL = {"pool.size": "0", "idle.store_after": "0s"}

# Those that share settings are neighbours, and the one that empties the page cache comes last.
SCENARIOS = [
    Scenario([Row("create_empty_pool", bar=50)], create, 20, NO_POOL),
    Scenario(
        [Row("resume_stored", goal=2, bar=50)], partial(pause_and_resume, "stored"), 35, NO_POOL
    ),
    Scenario([Row("create", goal=15, bar=50)], create, 40),
    Scenario(
        [Row("resume_parked", goal=15, bar=50), Row("pause", goal=2.5, bar=100)],
        partial(pause_and_resume, "parked"),
        45,
    ),
    Scenario([Row("snapshot", bar=100)], snapshot, 15),
    Scenario([Row("exec", goal=NEAR_FLOOR)], execute, 7, warm=True),
    Scenario(
        [Row("upload", goal=NEAR_FLOOR), Row("download", goal=NEAR_FLOOR)], transfer, 14, warm=True
    ),
    Scenario([Row("proxy", goal=NEAR_FLOOR)], proxy, 7, warm=True),
    Scenario([Row("convert", goal=NEAR_FLOOR)], convert, 15),
    Scenario([Row("fork16", goal=2)], fork, 65),
    Scenario([Row("fork16_memory", "MiB", goal=5)], fork_memory, 0),
]
