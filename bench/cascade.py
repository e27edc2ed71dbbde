"""The rows `cell` and `cost`: what the cascade saves in time, and in memory over time."""

import contextlib
import json
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from statistics import mean

import memory
from harness import AWAKE, wait_until
from quiet import Quiet
from ramet import LIFETIME, Connection, Ramet
from report import Result, aligned
from scenarios import MIB, Row, Sample, milliseconds_since
from under_test import BINARY

NAMES = ["cell", "cost"]
MICROVM = "code-interpreter-v1"

SESSIONS = {1: 700, 2: 200, 3: 100}
PURE = "total = sum(n * n for n in range(100))\ntotal + 1"
CODE = {
    1: PURE,
    2: "import pandas as pd\nint(pd.Series(range(100)).pow(2).sum()) + 1",
    3: "import subprocess\nint(subprocess.check_output(['echo', '328351']))",
}
ANSWER = "328351"
BUSY = "import time\nend = time.time() + 0.7\nwhile time.time() < end: pass\n" + ANSWER

PERIOD = 300  # seconds between a session's requests
# The server's defaults for how long an idle machine keeps its memory. Here all last SHORT_WAIT.
CASCADE_WAITS = {2: 10, 3: 60}
SLEEP_WAIT = 5 + 60
SHORT_WAIT = 3
SETTINGS = {
    "cascade.store_after": f"{SHORT_WAIT}s",
    "cascade.gvisor_store_after": f"{SHORT_WAIT}s",
    "cascade.wasm_idle": "1h",  # at this rate of requests a worker never ends
    "idle.park_after": f"{SHORT_WAIT}s",
    "idle.store_after": "0s",
}


class Session:
    def __init__(self, node: "Node", template: str, awake: bool = False) -> None:
        request = {"templateID": template, "timeout": LIFETIME, "metadata": AWAKE if awake else {}}
        view = node.ramet.call("POST", "/v2/sandboxes", request)
        self._node = node
        self._path = f"/sandboxes/{view['sandboxID']}"
        self._headers = {
            "E2b-Sandbox-Id": view["sandboxID"],
            "E2b-Sandbox-Port": "49999",
            "X-Access-Token": view["envdAccessToken"],
            "Content-Type": "application/json",
        }

    def ask(self, code: str) -> None:
        body = json.dumps({"code": code}).encode()
        self._node.traffic.ask("POST", "/execute", body, self._headers)

    def wait(self) -> None:
        reply = self._node.traffic.await_reply().read()
        if f'"{ANSWER}"'.encode() not in reply:
            raise RuntimeError(f"a cell gave {reply!r}")

    def run(self, code: str) -> None:
        self.ask(code)
        self.wait()

    def check_tier(self, tier: int) -> None:
        if (found := self._node.ramet.call("GET", f"/ramet/v1{self._path}")["tier"]) != tier:
            raise RuntimeError(f"a session of tier {tier} is at {found}; see `ramet doctor`")

    def kill(self) -> None:
        self._node.ramet.call("DELETE", self._path)


class Node:
    def __init__(self, ramet: Ramet) -> None:
        self.ramet = ramet
        self.traffic = Connection(ramet.address)
        self.settle = Quiet(lambda: True)

    def get_set(self) -> None:
        self.settle()
        self.ramet.prepare(0)
        self.traffic.renew()

    def ask_health(self) -> None:
        self.traffic.ask("GET", "/health", None, {})
        self.traffic.await_reply().read()

    def weigh(self) -> float:
        """The MiB of all its processes, and of the page cache that they have mapped."""
        memory.evict(self.ramet.folder, BINARY.parent / "assets")
        while True:
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # one has just ended
                pids = self.ramet.pids()
                return memory.Census(pids, self.ramet.folder).total(pids) / MIB

    def wait_for_rest(self) -> None:
        """Until every idle machine is stored and the pools are full."""
        before = None
        while before != (before := self.ramet.pids()):
            time.sleep(SHORT_WAIT + 1)
            self.settle()


# Time


def time_new_session(node: Node, template: str) -> Sample:
    node.get_set()
    start = time.perf_counter()
    session = Session(node, template)
    session.run(PURE)
    sample = Sample(milliseconds_since(start))
    session.kill()
    return sample


def time_once(action: Callable[[], None]) -> Sample:
    start = time.perf_counter()
    action()
    return Sample(milliseconds_since(start))


def time_cells(node: Node, count: int | None) -> list[Result]:
    new, warm = Result(Row("cell", goal=20)), Result(Row("cell_warm", margin=2))
    time_new_session(node, "cascade")
    for _ in range(count or 7):
        new.ramet.append(time_new_session(node, "cascade"))
        new.baseline.append(time_new_session(node, MICROVM))
    session = Session(node, "cascade")
    session.run(PURE)
    node.get_set()
    for _ in range(count or 500):
        warm.ramet.append(time_once(lambda: session.run(PURE)))
        warm.baseline.append(time_once(node.ask_health))
    session.check_tier(1)
    session.kill()
    return [new, warm]


# Memory


@dataclass(frozen=True)
class Cycle:
    """What one request adds to a node, in MiB, and the seconds for which it stays."""

    working: float
    seconds: float
    left: float = 0  # once it is stored again

    @property
    def cost(self) -> float:
        return self.working * self.seconds


def cycle_machine(node: Node, session: Session, tier: int, wait: float) -> Cycle:
    """Wakes a stored session. Only its idle wait is reckoned, and all else is timed."""
    before, processes = node.weigh(), len(node.ramet.pids())
    start = time.monotonic()
    session.run(CODE[tier])
    working = node.weigh() - before
    if len(node.ramet.pids()) <= processes:
        raise RuntimeError("a machine was stored before it was weighed: the host is too busy")
    wait_until(lambda: len(node.ramet.pids()) <= processes, "a session to be stored")
    seconds = time.monotonic() - start - SHORT_WAIT + wait
    node.settle()
    return Cycle(working, seconds, node.weigh() - before)


def cycle_machines(
    node: Node, template: str, waits: dict[int, int], count: int
) -> dict[int, Cycle]:
    sessions = {tier: [Session(node, template) for _ in range(count)] for tier in waits}
    for tier, group in sessions.items():
        for session in group:
            session.run(CODE[tier])
            if template == "cascade":
                session.check_tier(tier)
    node.wait_for_rest()
    cycles = {}
    for tier, group in sessions.items():
        taken = [cycle_machine(node, session, tier, waits[tier]) for session in group]
        parts = ((cycle.working, cycle.seconds, cycle.left) for cycle in taken)
        cycles[tier] = Cycle(*map(mean, zip(*parts, strict=True)))
    return cycles


def cycle_wasm(node: Node) -> Cycle:
    session = Session(node, "cascade")
    seconds = time_once(lambda: session.run(PURE)).value / 1000
    before = node.weigh()
    session.ask(BUSY)
    working = node.weigh() - before
    session.wait()
    session.kill()
    return Cycle(max(working, 0), seconds)


@dataclass(frozen=True)
class Bill:
    standing: float  # MiB, with the pools full and every session at rest
    cycles: dict[int, Cycle]

    def parts(self) -> list[float]:
        """GiB-seconds in one period: the standing part, and each tier's."""
        tiers = (count * self.cycles[tier].cost for tier, count in SESSIONS.items())
        return [part / 1024 for part in (self.standing * PERIOD, *tiers)]

    @property
    def total(self) -> float:
        return sum(self.parts())


def keep_awake(node: Node, template: str, *tiers: int) -> Session:
    """Some machine is always awake. This one puts the pages that all share in the standing part."""
    session = Session(node, template, awake=True)
    for tier in tiers:
        session.run(CODE[tier])
    return session


def bill_resident(node: Node, count: int) -> Bill:
    sessions: list[Session] = []
    node.wait_for_rest()
    standing = before = node.weigh()
    cycles = {}
    for tier, code in CODE.items():
        for _ in range(count):
            sessions.append(Session(node, MICROVM, awake=True))
            sessions[-1].run(code)
        node.settle()
        after = node.weigh()
        cycles[tier], before = Cycle((after - before) / count, PERIOD), after
    for session in sessions:
        session.kill()
    return Bill(standing, cycles)


def bill_sleeping(node: Node, count: int) -> Bill:
    cycles = cycle_machines(node, MICROVM, dict.fromkeys(SESSIONS, SLEEP_WAIT), count)
    return Bill(node.weigh(), cycles)


def bill_cascade(node: Node, count: int) -> tuple[Bill, float]:
    """Also gives the MiB of a session that has no machine."""
    for tier in CASCADE_WAITS:
        keep_awake(node, "cascade", tier)
    cycles = cycle_machines(node, "cascade", CASCADE_WAITS, count)
    cycles[1] = cycle_wasm(node)
    before = node.weigh()
    others = sum(SESSIONS.values()) - count * len(CASCADE_WAITS)
    for _ in range(others):
        Session(node, "cascade").run(PURE)
    standing = node.weigh()
    return Bill(standing, cycles), (standing - before) / others


def describe_memory(bill: Bill, bare: float, into: Result) -> None:
    lines = [["MiB for a session", "waiting", "working"]]
    for tier, cycle in sorted(bill.cycles.items()):
        waiting, working = bare + max(cycle.left, 0), bare + cycle.working
        lines.append([f"  in tier {tier}", f"{waiting:.3f}", f"{working:.1f}"])
        into.more.update({f"waiting_mib_{tier}": waiting, f"working_mib_{tier}": working})
    into.details.extend(aligned(lines))


def describe_cost(bills: Sequence[Bill], count: int, seconds: float) -> Iterator[str]:
    names = ["standing, with pools", *(f"{n} sessions of tier {t}" for t, n in SESSIONS.items())]
    lines = [[f"GiB-seconds in {PERIOD} s", "cascade", "resident VMs", "sleeping VMs"]]
    for name, *parts in zip(names, *(bill.parts() for bill in bills), strict=True):
        lines.append([f"  {name}", *(f"{part:.1f}" for part in parts)])
    lines.append(["  in all", *(f"{bill.total:.1f}" for bill in bills)])
    lines.append(["  times fewer", *(f"{bills[1].total / bill.total:.1f}" for bill in bills)])
    yield from aligned(lines)
    yield (
        f"Machines were weighed {count} of each kind. Idle time was compressed: the cascade's"
        f" {PERIOD} s took {seconds:.0f} s, and its microVM's wait of {CASCADE_WAITS[3]} s took"
        f" {SHORT_WAIT} s."
    )


def measure(names: Sequence[str], count: int | None) -> list[Result]:
    machines = count or 2
    with contextlib.closing(Ramet()) as ramet:
        node = Node(ramet)
        ramet.configure(SETTINGS, node.settle)
        print("Booting the code interpreter", flush=True)
        first = keep_awake(node, MICROVM, *CODE)
        print(f"Measuring {' and '.join(names)}", flush=True)
        # Before the cascade has started anything, which the VMs would then be charged for.
        vms = [bill(node, machines) for bill in (bill_resident, bill_sleeping) if "cost" in names]
        first.kill()
        start = time.monotonic()
        ours, bare = bill_cascade(node, machines)
        seconds = time.monotonic() - start
        results = time_cells(node, count) if "cell" in names else []
    if results:
        describe_memory(ours, bare, results[0])
    if vms:
        cost = Result(Row("cost", "GiB·s", goal=25), [Sample(ours.total)], [Sample(vms[0].total)])
        cost.more["sleeping"] = vms[1].total
        cost.details.extend(describe_cost([ours, *vms], machines, seconds))
        results.append(cost)
    return results
