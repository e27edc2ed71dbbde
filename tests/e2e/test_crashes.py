"""Kills the server, the store or a VMM at every step of every operation.

An operation names its steps by patterns over the failure points in the binary. Each that matches
must be reached, and each point must match somewhere, so a new one cannot be left untried.
"""

import contextlib
import http.client
import os
import secrets
import select
import signal
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatch

import pytest

import failpoints
import leaks
import test_cluster_failures
from harness import PATIENCE, Server, wait_until
from witness import LONG, SEED, Witness, expect
from workloads import store_pid, vmms

QUIET = {
    "pool.size": 0,
    "pool.spares": 0,
    "pool.memory": 0,
    "idle.park_after": "1h",
    "idle.store_after": "1h",
}
VICTIMS = ("server", "store", "vmm")
CAPTURE = "capture.stopped capture.examined capture.written capture.sealed capture.committed"
START = "start.* guest.running"


class Rig:
    """A server with the snapshot SEED, and a paused sandbox that no fault is aimed at."""

    def __init__(self, booted, settings):
        self.closing = contextlib.ExitStack()
        self.booted, self.settings = booted, settings
        self.second = None

    def start(self):
        settings = QUIET | self.settings
        if "store.remote" in settings:
            folder = self.closing.enter_context(tempfile.TemporaryDirectory(dir="/var/tmp"))
            settings["store.remote"] = f"file://{folder}"
            self.second = self._server(settings).start()
        self.server = self._server(settings)
        failpoints.enable(self.server)
        self.seed = Witness.plant(self.server.start())
        self.bystander = self.create(SEED)
        self.bystander.add()
        expect(self.bystander.post("pause"), 204)
        self.server.down()
        self.charges = leaks.charges(self.server.start())

    def _server(self, settings):
        server = Server(settings, copy_of=self.booted)
        self.closing.callback(server.close)
        return server

    def ask_to_create(self, template):
        return self.server.request("POST", "/v2/sandboxes", json={"templateID": template} | LONG)

    def create(self, template):
        return self.seed.copy(expect(self.ask_to_create(template), 201).json())

    def snapshots(self):
        return {row["snapshotID"] for row in self.server.request("GET", "/snapshots").json()}

    def kill(self, victim):
        """The VMM is the newest, which is the operation's own once it has one."""
        server, pids = self.server, []
        if victim in ("store", "everything"):
            pids += [store_pid(server)]
        if victim in ("vmm", "everything"):
            ours = vmms(server)
            machines = sorted((p.started, p.pid) for p in server.processes() if p.pid in ours)
            pids += [pid for _, pid in machines[-1:]]
        if victim in ("server", "everything"):
            server.kill()
        for pid in pids:
            with contextlib.closing(os.fdopen(os.pidfd_open(pid))) as process:
                signal.pidfd_send_signal(process.fileno(), signal.SIGKILL)
                # One that waits for the thread that is held can end only once that goes on.
                select.select([process], [], [], 1)

    def clear(self):
        for sandbox_id in leaks.live_ids(self.server) - {self.bystander.sandbox_id}:
            expect(self.server.request("DELETE", f"/sandboxes/{sandbox_id}"), 204, 404)
        for name in self.snapshots() - {f"{SEED}:default"}:
            expect(self.server.request("DELETE", f"/templates/{name}"), 204)
        leaks.assert_none(self.server, pooled=self.server.settings["pool.size"])
        assert leaks.charges(self.server) == self.charges
        assert self.bystander.describe()["state"] == "paused"
        self.server.check_sanitizers()

    def close(self, in_order):
        with self.closing:
            if in_order:
                assert_whole(self.bystander)


def assert_whole(witness, *choices):
    """It has one of these states, goes on from there, and can be captured and restored."""
    expect(witness.post("connect", **LONG), 200, 201)
    assert witness.recall() in (choices or [witness.words])
    witness.words = witness.recall()
    witness.add()
    (child,) = expect(witness.post("fork", **LONG), 201).json()
    assert "sandbox" in child, child
    witness.copy(child["sandbox"]).add()


class Operation:
    """Its subject has been paused and resumed, and has moved on since."""

    steps = ""
    settings = {}
    victims = VICTIMS
    in_background = False  # its steps come after `act` has returned

    def __init__(self, rig):
        self.rig, self.server = rig, rig.server
        self.subject = rig.create(SEED)
        self.subject.add()
        expect(self.subject.post("pause"), 204)
        self.captured = [self.subject.words]  # what a snapshot that it leaves may hold
        expect(self.subject.post("connect", **LONG), 201)
        self.subject.add()
        self.captured.append(self.subject.words)
        self.prepare()

    def prepare(self):
        pass

    def act(self):
        """Gives the server's response."""
        raise NotImplementedError

    def check(self, answer, victim):
        """`answer` is the response if it was a success, else None."""
        self.check_sandbox(self.subject, victim)

    def has_ended(self, witness, victim):
        """Waits until it either answers, or has ended for a reason that the fault explains."""
        if victim == "server":
            return False

        def outcome():
            # A capture needs both its VMM and its store.
            works = witness.post("connect", **LONG).status < 300
            works = works and witness.post("pause").status == 204
            return "whole" if works else witness.describe()["endReason"]

        found = wait_until(outcome, "the sandbox to work or to end")
        assert found in ("whole", "host_fault"), witness.describe()
        return found != "whole"

    def check_sandbox(self, witness, victim, *choices):
        if not self.has_ended(witness, victim):
            return assert_whole(witness, *choices)
        detail = witness.describe()["endDetail"]
        assert detail
        if witness is self.subject:
            assert "kept as snapshot" in detail
            assert_whole(self.rig.create(detail.split()[-1]), *self.captured, *choices)

    def check_newcomers(self, before, told, victim, words):
        """Those that nobody was told of must be whole too."""
        ids = leaks.live_ids(self.server) - before
        for sandbox_id in ids | {connection["sandboxID"] for connection in told}:
            found = self.server.request("GET", f"/sandboxes/{sandbox_id}")
            if found.status == 200:
                self.check_sandbox(self.subject.copy(found.json(), words), victim)
            else:
                ended = self.server.request("GET", f"/ramet/v1/sandboxes/{sandbox_id}").json()
                assert victim != "server" and ended["endReason"] == "host_fault", ended


class Create(Operation):
    steps = f"assign.* {START} create.*"

    def act(self):
        self.before = leaks.live_ids(self.server)
        return self.rig.ask_to_create(SEED)

    def check(self, answer, victim):
        told = [answer.json()] if answer else []
        self.check_newcomers(self.before, told, victim, self.rig.seed.words)
        super().check(answer, victim)


class CreateWarm(Operation):
    steps = "unpark.* guest.running create.*"
    settings = {"pool.size": 1}

    def __init__(self, rig):
        self.rig, self.server = rig, rig.server
        wait_until(lambda: leaks.gauge(self.server, "ramet_pool_ready"), "a warm guest")

    def act(self):
        return self.rig.ask_to_create("base")

    def check(self, answer, victim):
        if answer:
            created = Witness(self.server, answer.json())
            if not self.has_ended(created, victim):
                expect(created.post("connect", **LONG), 200, 201)
                expect(created.get("/files?path=/etc/passwd"), 200)
        expect(self.rig.create("base").get("/files?path=/etc/passwd"), 200)


class Pause(Operation):
    steps = f"{CAPTURE} manifest.written pause.*"
    victims = (*VICTIMS, "everything")

    def act(self):
        return self.subject.post("pause")

    def check(self, answer, victim):
        if not answer:
            return super().check(answer, victim)
        assert self.subject.describe()["state"] == "paused"
        assert_whole(self.subject)


class Flush(Pause):
    steps = "flush.*"
    settings = {"store.sync": True}
    victims = VICTIMS

    def check(self, answer, victim):
        wait_until(lambda: self.subject.describe()["durability"] == "flushed", "the flush")
        assert_whole(self.subject)


class Sleep(Operation):
    steps = "capture.committed sleep.*"
    settings = {"idle.park_after": "100ms"}
    in_background = True

    def prepare(self):
        self.server.wait_for_residency(self.subject, "parked")
        self.captured = [self.subject.words]

    def act(self):
        return self.subject.get("/files?path=/etc/passwd")


class ResumeParked(Operation):
    steps = "unpark.* guest.running"

    def prepare(self):
        expect(self.subject.post("pause"), 204)
        self.captured = [self.subject.words]

    def act(self):
        return self.subject.post("connect", **LONG)

    def check(self, answer, victim):
        if answer and victim == "server":
            assert self.subject.describe()["state"] == "running"
        super().check(answer, victim)


class ResumeStored(ResumeParked):
    steps = START
    settings = {"idle.store_after": "0s"}


class Fork(Operation):
    steps = f"capture.* {START} create.* manifest.*"

    def act(self):
        self.before = leaks.live_ids(self.server)
        return self.subject.post("fork", **LONG)

    def check(self, answer, victim):
        told = [fork["sandbox"] for fork in answer.json() if "sandbox" in fork] if answer else []
        self.check_newcomers(self.before, told, victim, self.subject.words)
        super().check(answer, victim)


class Snapshot(Operation):
    steps = "capture.* manifest.written template.recorded"

    def act(self):
        return self.subject.post("snapshots", name="taken")

    def check(self, answer, victim):
        if answer or "taken:default" in self.rig.snapshots():
            assert_whole(self.rig.create("taken"), self.subject.words)
        super().check(answer, victim)


class Rollback(Operation):
    steps = f"assign.* stop.* rollback.* {START}"

    def act(self):
        return self.subject.post("rollback", snapshotID=SEED)

    def check(self, answer, victim):
        unchanged = [] if answer else [self.subject.words]
        self.check_sandbox(self.subject, victim, self.rig.seed.words, *unchanged)


class Merge(Operation):
    steps = "merge.*"
    in_background = True

    def prepare(self):
        self.captured = [self.subject.words]
        self.take_turns(8)

    def take_turns(self, count):
        """Each capture adds a layer, and 16 are merged. The fault may come at any of them."""
        for _ in range(count):
            self.subject.post("pause")
            self.subject.post("connect", **LONG)

    def act(self):
        self.take_turns(12)


class Delete(Operation):
    steps = "end.* stop.* manifest.removed"

    def act(self):
        return self.subject.kill()

    def check(self, answer, victim):
        assert self.subject.describe()["endReason"] == "killed"


class DeleteSnapshot(Operation):
    steps = "template.deleted manifest.removed"

    def prepare(self):
        expect(self.subject.post("snapshots", name="taken"), 201)
        words = self.subject.words
        expect(self.subject.kill(), 204)
        self.subject = self.rig.create("taken")
        self.subject.words = words
        expect(self.subject.post("pause"), 204)

    def act(self):
        return self.server.request("DELETE", "/templates/taken")

    def check(self, answer, victim):
        assert "taken:default" not in self.rig.snapshots()
        assert_whole(self.subject)


class Build(Operation):
    """A boot is slow, so most of these builds find their template in the cache."""

    steps = "build.* template.recorded"
    plan = {}

    def prepare(self):
        self.name = f"built-{secrets.token_hex(4)}"

    def act(self):
        size = {"cpuCount": 1, "memoryMB": 128}
        ids = self.server.request("POST", "/v3/templates", json={"name": self.name} | size).json()
        self.path = f"/templates/{ids['templateID']}/builds/{ids['buildID']}"
        plan = {"fromTemplate": "base", "steps": []} | self.plan
        started = expect(self.server.request("POST", f"/v2{self.path}", json=plan), 202)
        self.outcome()
        return started

    def outcome(self):
        def ended():
            status = self.server.request("GET", f"{self.path}/status").json()
            return status["status"] != "building" and status

        return wait_until(ended, "the build")

    def check(self, answer, victim):
        outcome = self.outcome()
        assert outcome["status"] == "ready" or outcome["reason"]["message"], outcome
        created = self.rig.ask_to_create(self.name)
        if outcome["status"] == "ready" or created.status != 404:
            built = Witness(self.server, expect(created, 201).json())
            expect(built.get("/files?path=/etc/passwd"), 200)
            expect(self.server.request("DELETE", f"/templates/{self.name}"), 204)
        super().check(answer, victim)


class BuildAfresh(Build):
    steps = "guest.running capture.committed product.*"
    plan = {"force": True}


class Publish(Operation):
    steps = "publish.begun publish.*sent"
    settings = {"store.remote": "a new folder"}
    in_background = True

    def prepare(self):
        self.settle()

    def settle(self):
        def pending():
            return self.server.request("GET", "/ramet/v1/store").json()["remote"]["pending"]

        wait_until(lambda: pending() == 0, "publishing to end")

    def act(self):
        return self.subject.post("pause")

    def check(self, answer, victim):
        wait_until(lambda: self.subject.describe()["durability"] == "published", "publishing")
        connection = self.server.request("GET", f"/sandboxes/{self.subject.sandbox_id}").json()
        abroad = Witness(self.rig.second, connection, self.subject.pid, self.subject.words)
        expect(abroad.post("recover"), 204)
        expect(abroad.post("connect", **LONG), 201)
        abroad.add()
        expect(abroad.kill(), 204)
        assert_whole(self.subject)


class Withdraw(Publish):
    steps = "publish.withdrawn"

    def prepare(self):
        expect(self.subject.post("pause"), 204)
        self.settle()

    def act(self):
        return self.subject.kill()

    def check(self, answer, victim):
        self.settle()
        path = f"/ramet/v1/sandboxes/{self.subject.sandbox_id}/recover"
        expect(self.rig.second.request("POST", path, json={}), 404)


# Those with the same settings follow one another, and share a server.
OPERATIONS = [
    *(Create, Pause, ResumeParked, Fork, Snapshot, Rollback, Merge, Delete, DeleteSnapshot),
    *(Build, BuildAfresh, CreateWarm, Flush, Sleep, ResumeStored, Publish, Withdraw),
]
SAMPLE = {
    (Pause, "manifest.written", "store"),
    (Pause, "pause.captured", "everything"),
    (Fork, "start.spawned", "vmm"),
}


def points_of(operation):
    patterns = operation.steps.split()
    return [point for point in failpoints.POINTS if any(fnmatch(point, p) for p in patterns)]


CASES = [
    pytest.param(
        *(case := (operation, point, victim)),
        id=f"{operation.__name__}-{point}-{victim}",
        marks=() if case in SAMPLE else pytest.mark.faults,
    )
    for operation in OPERATIONS
    for point in points_of(operation)
    for victim in operation.victims
]

pytestmark = pytest.mark.skipif(not failpoints.POINTS, reason="this build has no failure points")


@pytest.fixture(scope="module")
def rigs(runtime):
    """Holds the one rig that is up."""
    held = []
    yield held
    if held:
        held.pop().close(in_order=True)


@pytest.fixture
def rig(rigs, booted, operation):
    """The last case's, unless that had other settings or has failed."""
    if rigs and rigs[0].settings != operation.settings:
        rigs.pop().close(in_order=True)
    is_new = not rigs
    taken = Rig(booted, operation.settings) if is_new else rigs.pop()
    try:
        if is_new:
            taken.start()
        yield taken
    finally:
        if taken not in rigs:
            taken.close(in_order=False)


def interrupt(rig, operation, point, victim):
    """Gives the response, or None if the server has not lived to send one."""
    with ThreadPoolExecutor(1) as client, failpoints.Trap(rig.server) as trap:
        request = client.submit(operation.act)
        deadline = time.monotonic() + PATIENCE
        while not trap.catch(point, timeout=0.1):
            under_way = operation.in_background or not request.done()
            assert under_way and time.monotonic() < deadline, (trap.passed, request.result())
        rig.kill(victim)
        trap.close()
        if rig.server.process:
            return request.result()
        with contextlib.suppress(OSError, http.client.HTTPException):
            return request.result()


@pytest.mark.parametrize(("operation", "point", "victim"), CASES)
def test_a_kill_loses_nothing_and_leaks_nothing(rig, rigs, faults, operation, point, victim):
    offset = rig.server.log_path.stat().st_size
    try:
        begun = operation(rig)
        with faults.trying(f"kill {victim} at {point}"):
            response = interrupt(rig, begun, point, victim)
            if not rig.server.process:
                rig.server.start()
            # A fault of ours is never the client's, nor a sandbox that is unknown.
            assert not response or response.status // 100 in (2, 5), response
            begun.check(response if response and response.status < 300 else None, victim)
            rig.clear()
    except BaseException as error:
        error.add_note(rig.server.log_tails(offset))
        raise
    rigs.append(rig)


def test_every_failure_point_is_tried():
    tried = {point for operation in OPERATIONS for point in points_of(operation)}
    tried |= {point for point, _ in test_cluster_failures.STEPS}
    tried.add("lambda.ran")  # in test_lambda.py
    assert set(failpoints.POINTS) - tried == set()
    patterns = {pattern for operation in OPERATIONS for pattern in operation.steps.split()}
    assert [p for p in patterns if not any(fnmatch(point, p) for point in tried)] == []
