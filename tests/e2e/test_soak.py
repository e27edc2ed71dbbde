"""Random operations from several clients at once, each answer checked against a model.

Each client owns its sandboxes, so it knows their state exactly; snapshots are shared. A run is
ten rounds. After each the clients delete all that they have, and what the server then holds is
measured. The server is restarted only in the first four, since a restart would hide a leak.
"""

import os
import random
import secrets
import subprocess
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import pytest

import envd
import leaks
from harness import wait_until
from witness import IN_MEMORY, LONG, SEED, Witness, expect
from workloads import each, store_pid

SECONDS = float(os.environ.get("RAMET_SOAK_MINUTES") or 20) * 60
CLIENTS = max(4, min(os.cpu_count(), 16))
ROUNDS, BOUTS_IN_A_ROUND, ROUNDS_WITH_RESTARTS = 10, 3, 4
MOST_SANDBOXES, MOST_SNAPSHOTS = 4, 8
SETTINGS = {
    "idle.park_after": "200ms",
    "idle.store_after": "1s",
    "node.memory": f"{128 * CLIENTS}MiB",
    "pool.size": 1,
    "pool.spares": 2,
    "pool.shrink_after": "1s",
}
POOLED = SETTINGS["pool.size"] + SETTINGS["pool.spares"]
WEIGHTS = {
    "create": 3,
    "write": 8,
    "command": 2,
    "pause": 3,
    "resume": 6,
    "sleep": 1,
    "fork": 2,
    "snapshot": 2,
    "rollback": 2,
    "delete_snapshot": 1,
    "time_out": 1,
    "kill": 2,
    "list": 1,
    "race": 3,
}
# What each figure may gain over the second half: heaps and thread pools breathe.
SLACK = {
    "server MiB": 4,
    "store MiB": 8,
    "descriptors": 4,
    "threads": 8,
    "mounts": 0,
    "taps": 0,
    "disk MiB": 16,
}


@dataclass
class Snapshot:
    name: str
    pid: int
    words: tuple[str, ...]
    doomed: bool = False  # set before its deletion is asked for


class Client:
    def __init__(self, server, seed, snapshots, number, dice):
        self.server, self.seed, self.snapshots, self.dice = server, seed, snapshots, dice
        self.label = {"client": str(number)}
        self.owned = []
        self.done = Counter()

    def work(self, deadline, failed):
        while time.monotonic() < deadline and not failed.is_set():
            (name,) = self.dice.choices(list(WEIGHTS), WEIGHTS.values())
            name = name if self.owned else "create"
            sandbox = self.dice.choice(self.owned) if self.owned else None
            try:
                getattr(self, name)(sandbox)
                while len(self.owned) > MOST_SANDBOXES:
                    self.kill(self.dice.choice(self.owned))
            except BaseException as error:
                failed.set()
                error.add_note(f"In {name}, of {sandbox and sandbox.sandbox_id}")
                raise
            self.done[name] += 1

    def clear(self):
        while self.owned:
            self.kill(self.owned[0])

    def adopt(self, connection, like, pauses_itself):
        sandbox = Witness(self.server, connection, like.pid, like.words)
        sandbox.paused, sandbox.pauses_itself = False, pauses_itself
        self.owned.append(sandbox)
        return sandbox

    def adopt_forks(self, parent, response):
        for fork in response.json():
            assert "sandbox" in fork, fork
            self.read(self.adopt(fork["sandbox"], parent, parent.pauses_itself))

    def keep_snapshot(self, sandbox, response):
        self.snapshots.append(Snapshot(response.json()["snapshotID"], sandbox.pid, sandbox.words))

    def any_snapshot(self):
        return self.dice.choice([self.seed, *self.snapshots])

    def bury(self, sandbox, reason):
        self.owned.remove(sandbox)
        assert sandbox.describe()["endReason"] == reason
        expect(sandbox.get(IN_MEMORY), 502)
        expect(sandbox.post("connect", **LONG), 404)

    def read(self, sandbox):
        assert sandbox.describe()["state"] == ("paused" if sandbox.paused else "running")
        if sandbox.paused:
            expect(sandbox.get(IN_MEMORY), 502)
        else:
            assert sandbox.recall() == sandbox.words

    # The operations.

    def create(self, _):
        origin = self.any_snapshot() if self.dice.random() < 0.8 else Snapshot("base", None, ())
        pauses_itself = self.dice.random() < 0.5
        body = {"templateID": origin.name, "metadata": self.label, "autoPause": pauses_itself}
        response = self.server.request("POST", "/v2/sandboxes", json=body | LONG)
        if response.status != 404 or not origin.doomed:
            sandbox = self.adopt(expect(response, 201).json(), origin, pauses_itself)
            self.read(sandbox) if origin.pid else sandbox.begin()

    def write(self, sandbox):
        self.read(sandbox) if sandbox.paused else sandbox.add()

    def command(self, sandbox):
        self.resume(sandbox)
        word = secrets.token_hex(4)
        said = envd.run(self.server, sandbox, f"read all </dev/shm/words; echo $all {word}")
        assert tuple(said.decode().split()) == (*sandbox.words, word)

    def pause(self, sandbox):
        expect(sandbox.post("pause"), 409 if sandbox.paused else 204)
        sandbox.paused = True

    def resume(self, sandbox):
        expect(sandbox.post("connect", **LONG), 201 if sandbox.paused else 200)
        sandbox.paused = False

    def sleep(self, sandbox):
        wait_until(lambda: sandbox.describe()["residency"] != "running", "it to sleep")
        self.write(sandbox)

    def fork(self, sandbox):
        count = self.dice.randint(1, 3)
        response = expect(sandbox.post("fork", count=count, **LONG), 201)
        assert len(response.json()) == count
        self.adopt_forks(sandbox, response)

    def snapshot(self, sandbox):
        self.keep_snapshot(sandbox, expect(sandbox.post("snapshots"), 201))
        if len(self.snapshots) > MOST_SNAPSHOTS:
            self.delete_snapshot(None)

    def rollback(self, sandbox):
        target = self.any_snapshot()
        response = sandbox.post("rollback", snapshotID=target.name)
        if response.status != 404 or not target.doomed:
            expect(response, 204)
            sandbox.pid, sandbox.words = target.pid, target.words
        self.read(sandbox)

    def delete_snapshot(self, _):
        try:
            snapshot = self.snapshots.pop(0)
        except IndexError:
            return
        snapshot.doomed = True
        expect(self.server.request("DELETE", f"/templates/{snapshot.name}"), 204)

    def time_out(self, sandbox):
        response = sandbox.post("timeout", timeout=self.dice.randint(0, 1))
        if expect(response, 409 if sandbox.paused else 204).status == 409:
            return
        wait_until(lambda: sandbox.describe()["state"] != "running", "its deadline")
        if sandbox.pauses_itself:
            sandbox.paused = True
            self.read(sandbox)
        else:
            self.bury(sandbox, "timeout")

    def kill(self, sandbox):
        expect(sandbox.kill(), 204)
        self.bury(sandbox, "killed")

    def list(self, _):
        path = f"/v2/sandboxes?metadata=client%3D{self.label['client']}"
        rows = expect(self.server.request("GET", path), 200).json()
        wanted = {s.sandbox_id: "paused" if s.paused else "running" for s in self.owned}
        assert {row["sandboxID"]: row["state"] for row in rows} == wanted

    def race(self, sandbox):
        """Several calls at once. Their answers must fit some order of them."""
        calls = {
            "pause": lambda: sandbox.post("pause"),
            "resume": lambda: sandbox.post("connect", **LONG),
            "fork": lambda: sandbox.post("fork", **LONG),
            "snapshot": lambda: sandbox.post("snapshots"),
            "kill": sandbox.kill,
        }
        names = self.dice.sample(list(calls), 3)
        answers = dict(zip(names, each(lambda name: calls[name](), names), strict=True))
        killed = "kill" in answers and expect(answers.pop("kill"), 204)
        answers = {k: v for k, v in answers.items() if not (killed and v.status == 404)}

        if "fork" in answers:
            self.adopt_forks(sandbox, expect(answers["fork"], 201))
        if "snapshot" in answers:
            self.keep_snapshot(sandbox, expect(answers["snapshot"], 201))
        statuses = {name: answers[name].status for name in ("pause", "resume") if name in answers}
        endings = {outcome(sandbox.paused, order, statuses) for order in (1, -1)} - {None}
        assert endings, (sandbox.paused, answers)
        if killed:
            return self.bury(sandbox, "killed")
        sandbox.paused = sandbox.describe()["state"] == "paused"
        assert sandbox.paused in endings, answers
        self.read(sandbox)


def outcome(paused, order, statuses):
    """Whether it is paused after these calls in this order, or None if they cannot have had it."""
    for name, status in list(statuses.items())[::order]:
        if status != {"pause": (204, 409), "resume": (200, 201)}[name][paused]:
            return None
        paused = name == "pause"
    return paused


def status_figure(pid, label):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{label}:"))


def disk_used(*paths):
    listing = subprocess.run(["du", "-sxm", "--total", *paths], capture_output=True, text=True)
    return int(listing.stdout.splitlines()[-1].split()[0])


def measure(server):
    pids = server.process.pid, store_pid(server)
    held = disk_used(server.data / "store", server.data / "sandboxes")
    return {
        "server MiB": status_figure(pids[0], "RssAnon") // 1024,
        "store MiB": status_figure(pids[1], "RssAnon") // 1024,
        "descriptors": sum(len(os.listdir(f"/proc/{pid}/fd")) for pid in pids),
        "threads": sum(status_figure(pid, "Threads") for pid in pids),
        "mounts": len(server.mounts()),
        "taps": leaks.links(server),
        "disk MiB": held,
        # The catalog keeps each ended sandbox for a day, and the logs keep everything.
        "records MiB": disk_used(server.data) - held,
    }


def measure_at_rest(server):
    """A pool may yet make a guest that was wanted a moment ago."""
    while True:
        leaks.assert_none(server, pooled=POOLED)
        figures = measure(server)
        if figures["taps"] == POOLED:
            return figures


def report(*cells):
    print("".join(f"{cell:>13}" for cell in cells), flush=True)


def bout(clients, deadline):
    failed = threading.Event()
    with ThreadPoolExecutor(len(clients)) as pool:
        for job in [pool.submit(client.work, deadline, failed) for client in clients]:
            job.result()


@pytest.mark.soak
def test_soak(fresh_server):
    number = int(os.environ.get("RAMET_SOAK_SEED") or secrets.randbelow(10**6))
    print(f"\n{CLIENTS} clients for {SECONDS / 60:g} minutes, with SEED={number}")
    dice = random.Random(number)
    server = fresh_server(**SETTINGS)
    first, snapshots = Witness.plant(server), []
    seed = Snapshot(SEED, first.pid, first.words)
    clients = [
        Client(server, seed, snapshots, n, random.Random(dice.random())) for n in range(CLIENTS)
    ]

    samples, restarts, charges = [], 0, leaks.charges(server)
    for index in range(ROUNDS):
        for step in range(BOUTS_IN_A_ROUND):
            if step > 0 and index < ROUNDS_WITH_RESTARTS:
                dice.choice([server.stop, server.kill])()
                server.start()
                restarts += 1
            bout(clients, time.monotonic() + SECONDS / ROUNDS / BOUTS_IN_A_ROUND)
        each(Client.clear, clients)
        while snapshots:
            clients[0].delete_snapshot(None)
        samples.append(measure_at_rest(server))
        assert leaks.charges(server) == charges
        if index == 0:
            report("round", "operations", *samples[0])
        done = sum((client.done for client in clients), Counter())
        report(index + 1, done.total(), *samples[-1].values())
    print(", ".join(f"{count} {name}" for name, count in done.items()), f"and {restarts} restarts")

    # A leak shows in both of the last two, and a passing peak does not.
    middle = samples[ROUNDS // 2 - 1 : ROUNDS // 2 + 1]
    growth = {k: min(s[k] for s in samples[-2:]) - max(s[k] for s in middle) for k in SLACK}
    print("Growth over the second half:", ", ".join(f"{v:+} {k}" for k, v in growth.items()))
    assert {name: gained for name, gained in growth.items() if gained > SLACK[name]} == {}
