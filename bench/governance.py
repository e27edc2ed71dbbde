"""What policy and the audit trail cost. The sides take turns, so each has its own server."""

import contextlib
import os
import random
import subprocess
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from ramet import Ramet
from scenarios import Rounds, Sample, Stage, get_set, keeper, milliseconds_since, time_each
from under_test import BINARY

MANY = int(os.environ.get("RAMET_BENCH_RECORDS", 1_000_000))
FEW = 1000
RECORDS_EACH = 50  # as in fill_audit.c, like the form of the ids
QUERIES = 100
SMALL_POOLS = {"pool.size": "1", "pool.spares": "0"}

# None matches, so a command is held against them all.
RULES = [
    {"action": "command", "match": f"*tool{number} *--force*", "effect": "deny"}
    for number in range(100)
]


@contextlib.contextmanager
def own_server(stage: Stage, settings: dict[str, str], records: int = 0) -> Iterator[Ramet]:
    with contextlib.closing(Ramet()) as ramet:
        if records:
            filler = BINARY.parent / "bench/fill_audit"
            subprocess.run([filler, ramet.folder, str(records)], check=True)
        ramet.configure(SMALL_POOLS | settings, stage.settle)
        yield ramet


def execute(governed: bool, stage: Stage) -> Rounds:
    """Each round has a new guest, as two guests may differ by more than is to be measured."""
    with own_server(stage, {"audit.enabled": str(governed)}) as ramet:
        if governed:
            ramet.call("PUT", "/ramet/v1/tenants/default/policy", {"rules": RULES})
        own = replace(stage, contender=ramet)
        while True:
            with keeper(own) as guest:
                run = partial(guest.ask_run, "true")
                time_each(own, guest, run, 3)
                sample = time_each(own, guest, run, 20)
            yield [sample]


def read_through(folder: Path) -> None:
    """A host may drop idle page cache, and then only the larger trail would be read from disk."""
    for path in folder.iterdir():
        with contextlib.suppress(FileNotFoundError):
            path.read_bytes()


def query(records: int, stage: Stage) -> Rounds:
    with own_server(stage, {}, records) as ramet:
        while True:
            read_through(Path(ramet.folder, "audit"))
            numbers = random.choices(range(records // RECORDS_EACH), k=QUERIES)
            start = get_set(replace(stage, contender=ramet), 0)
            for number in numbers:
                target = f"/ramet/v1/audit?sandboxID=s{number * 2654435761 % 2**32:019}"
                if len(ramet.call("GET", target)) != RECORDS_EACH:
                    raise RuntimeError(f"{target} lacks records")
            yield [Sample(milliseconds_since(start) / QUERIES)]
