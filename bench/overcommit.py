"""Agents that hold far more memory than Ramet is allowed, and are each busy 1% of the time."""

import contextlib
import random
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from statistics import median

from figures import Figure
from harness import PATIENCE, Server
from report import p99
from under_test import BINARY
from workloads import MemoryLimit

OWN_MIB = 100
# The seconds that a turn works. An agent rests 99 times as long, so short turns mean more wakes.
TURNS = {"long": 1.5, "short": 0.3}

# Holds its own blocks in memory. Each turn checks some and rewrites one; the last checks them all.
AGENT = f"""
import os, random, sys, time, zlib
seed = os.urandom(1 << 17)  # Each block starts at another offset in it, so no two pages are equal.
blocks = [seed[at : at + (1 << 16)] for at in range({OWN_MIB} << 4)]
sums = [zlib.crc32(block) for block in blocks]
print(sys.argv[1], 0, flush=True)
for turn, line in enumerate(sys.stdin, 1):
    end = time.monotonic() + (0 if line == "last\\n" else float(line))
    at = random.randrange(len(blocks) - 64)
    while time.monotonic() < end:
        index = at + random.randrange(64)
        assert zlib.crc32(blocks[index]) == sums[index]
    blocks[at] = os.urandom(1 << 16)
    sums[at] = zlib.crc32(blocks[at])
    assert line != "last\\n" or sums == [zlib.crc32(block) for block in blocks]
    print(sys.argv[1], turn, flush=True)
"""


class Agent:
    def __init__(self, server: Server) -> None:
        self._server = server
        self._sandbox = server.create(timeout=86400, request_timeout=PATIENCE)
        self._sandbox.files.write("agent.py", AGENT)
        command = f"python3 agent.py {self._sandbox.sandbox_id}"
        handle = self._sandbox.commands.run(command, background=True, stdin=True, timeout=0)
        self._pid, self._output = handle.pid, iter(handle)
        self._turns = 0
        self._expect_answer()

    def _expect_answer(self) -> None:
        wanted, text = f"{self._sandbox.sandbox_id} {self._turns}\n", ""
        while not text.endswith("\n"):
            stdout, stderr, _ = next(self._output)
            text += stdout or stderr or ""
        if text != wanted:
            raise RuntimeError(f"an agent said {text!r} in place of {wanted!r}")

    def take_turn(self, word: str) -> float:
        """Gives the milliseconds until the agent had its input."""
        start = time.perf_counter()
        self._sandbox.commands.send_stdin(self._pid, word + "\n", request_timeout=PATIENCE)
        waited = 1000 * (time.perf_counter() - start)
        self._turns += 1
        self._expect_answer()
        return waited

    def work_until(self, end: float, work: float) -> list[tuple[str, float]]:
        """Gives the residency that each turn found, and its wait."""
        waits = []
        while (due := time.monotonic() + random.expovariate(1 / (99 * work))) < end:
            time.sleep(max(due - time.monotonic(), 0))
            residency = self._server.describe(self._sandbox)["residency"]
            waits.append((residency, self.take_turn(str(work))))
        return waits


def latencies(name: str, waits: list[float]) -> list[Figure]:
    figures = [Figure(f"overcommit_{name}_count", len(waits))]
    if waits:
        figures.append(Figure(f"overcommit_{name}_p50", median(waits), "ms"))
        figures.append(Figure(f"overcommit_{name}_p99", p99(waits), "ms"))
    return figures


def take_turns(agents: list[Agent], length: str, seconds: int) -> list[Figure]:
    end = time.monotonic() + seconds
    with ThreadPoolExecutor(len(agents)) as everyone:
        turns = list(chain(*everyone.map(lambda a: a.work_until(end, TURNS[length]), agents)))
    return [
        figure
        for residency in ("running", "parked", "stored")
        for figure in latencies(f"{length}_{residency}", [w for r, w in turns if r == residency])
    ]


def measure(count: int, limit_mib: int, seconds: int) -> list[Figure]:
    with MemoryLimit(limit_mib << 20) as limit, contextlib.closing(Server()) as server:
        server.start(limit.enclose(BINARY))
        with ThreadPoolExecutor(4) as few:
            agents = list(few.map(lambda _: Agent(server), range(count)))
            print(f"  {count} agents hold their data", flush=True)
            waits = [figure for length in TURNS for figure in take_turns(agents, length, seconds)]
            list(few.map(lambda agent: agent.take_turn("last"), agents))
        nominal = server.request("GET", "/v2/sandboxes").json()[0]["memoryMB"]
        kills = limit.kills()

    return [
        Figure("overcommit_written", count * OWN_MIB / limit_mib, "times"),
        Figure("overcommit_nominal", count * nominal / limit_mib, "times"),
        Figure("overcommit_killed", kills, "", 0),
        *waits,
    ]
