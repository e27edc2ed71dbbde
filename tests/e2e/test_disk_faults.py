"""Power loss, a full disk, failing writes and damaged files lose only what the manual says."""

import contextlib
import re
import subprocess

import pytest
from e2b import CommandExitException, SandboxException

from disks import Disk, failing, flip
from harness import AWAKE, wait_until
from test_storage import LONE, manifest_of
from workloads import Counter, refusal, run, store_pid


@pytest.fixture(scope="module")
def disk(booted):
    with contextlib.closing(Disk()) as made:
        subprocess.run(["cp", "--archive", booted.data, made.root / "data"], check=True)
        subprocess.run(["sync", "--file-system", made.root], check=True)
        yield made


@pytest.fixture
def node(disk, fresh_server):
    """A server on that disk. Each case leaves it with no sandbox."""
    server = fresh_server(empty=True, start=False, store_min_free=0, **LONE)
    server.data = disk.root / "data"
    return server.start()


def check(server, status=0):
    result = server.run("check", "--data", server.data)
    assert result.returncode == status, result.stdout + result.stderr
    return result.stdout


def await_flush(server, sandbox):
    wait_until(lambda: server.describe(sandbox)["durability"] == "flushed", "the flush")


def note_in(server, snapshot_id):
    with server.create(snapshot_id) as sandbox:
        return sandbox.files.read("note")


def count_on(counter, number):
    counter.tell(1)
    counter.expect(number, number)


@pytest.mark.parametrize("tear", [None, pytest.param(1, marks=pytest.mark.faults)])
def test_power_loss_keeps_what_was_flushed_and_serves_nothing_torn(node, disk, faults, tear):
    kept, late = node.create(), node.create(metadata=AWAKE)
    late.files.write("note", "first")
    snapshot = late.create_snapshot()
    await_flush(node, late)
    late.files.write("note", "second")
    counter = Counter(kept)
    counter.disconnect()
    counter.tell(3)
    kept.pause()
    await_flush(node, kept)
    running = node.create(metadata=AWAKE)
    hasty = late.create_snapshot()
    late.pause()

    with faults.trying("power loss"):
        disk.lose_power(node, tear)
        assert kept.sandbox_id not in node.run("check", "--data", node.data).stdout
        node.start()
        kept.connect(timeout=3600)
        counter.expect(1, 3)
        count_on(counter, 4)
        assert note_in(node, snapshot.snapshot_id) == "first"
        assert running.sandbox_id.encode() not in node.request("GET", "/v2/sandboxes").body

        # Their flush may have come just in time. If not, nothing pretends that it did.
        state = node.describe(late)
        if state["state"] == "paused":
            assert late.connect().files.read("note") == "second"
        else:
            assert state["endReason"] == "host_fault"
            (heir,) = re.findall(r"kept as snapshot (\w+)", state["endDetail"])
            assert note_in(node, heir) in ("first", "second")
        try:
            assert note_in(node, hasty.snapshot_id) == "second"
        except SandboxException as error:
            assert re.search("torn by a power loss|not found", str(error))
    late.kill()
    kept.kill()
    late.delete_snapshot(hasty.snapshot_id)
    check(node)


def test_a_full_disk_refuses_a_pause_and_allows_every_deletion(node, disk, faults):
    busy, paused = node.create(metadata=AWAKE), node.create()
    counter = Counter(busy)
    snapshot = paused.create_snapshot()
    paused.pause()
    await_flush(node, paused)

    with disk.full() as fill:
        with faults.trying("a pause, a snapshot and a fork on a full disk", 3):
            for action in ("pause", "snapshots", "fork"):
                fill()
                reply = node.request("POST", f"/sandboxes/{busy.sandbox_id}/{action}", json={})
                assert reply.status == 507, reply.body
                assert node.describe(busy)["residency"] == "running"
        with faults.trying("a server that starts on a full disk"):
            node.stop()
            fill()
            node.start()
            counter = Counter(busy, counter.pid)
        with faults.trying("deletions on a full disk", 2):
            fill()
            assert paused.delete_snapshot(snapshot.snapshot_id)
            fill()
            assert paused.kill()

    node.kill()
    node.start()
    assert node.describe(paused)["endReason"] == "killed"
    count_on(counter, 1)
    busy.pause()
    busy.connect(timeout=3600)
    count_on(counter, 2)
    busy.kill()
    check(node)


@pytest.mark.faults
def test_a_guest_hears_of_a_full_disk_and_keeps_what_it_wrote_before(node, disk, faults):
    write = "dd if=/dev/urandom of={} bs=1M count=8 oflag=direct"
    with node.create(metadata=AWAKE) as sandbox:
        digest = run(sandbox, write.format("early") + " && sync && md5sum early")
        waiter = sandbox.commands.run(f"read; {write.format('late')}", background=True, stdin=True)
        with faults.trying("a guest's write to a full disk"):
            with disk.full():
                sandbox.commands.send_stdin(waiter.pid, "\n")
                wait_until(lambda: not sandbox.commands.list(), "the write to fail")
            with pytest.raises(CommandExitException, match="Input/output|No space"):
                waiter.wait()
            assert run(sandbox, "dd if=early bs=1M iflag=direct | md5sum")[:32] == digest[:32]


@pytest.mark.faults
def test_a_pause_that_cannot_be_written_leaves_the_sandbox_running(node, faults):
    sandbox = node.create(metadata=AWAKE)
    counter = Counter(sandbox)
    server, store = node.process.pid, store_pid(node)
    places = [
        ("the layer of memory", server, "pwrite64", None),
        ("the catalog", server, "pwrite64", node.data / "catalog.db-wal"),
        ("the disk's index", store, "pwrite64", None),
        ("the manifest", store, "renameat,renameat2", None),
    ]
    number = 0
    for error in ("EIO", "ENOSPC"):
        for what, pid, calls, path in places:
            run(sandbox, "date >changed && sync")
            with faults.trying(f"{error} in writing {what}"):
                with failing(pid, calls, error, path):
                    reply = node.request("POST", f"/sandboxes/{sandbox.sandbox_id}/pause")
                assert reply.status == {"EIO": 500, "ENOSPC": 507}[error], reply.body
                assert node.describe(sandbox)["state"] == "running"
                count_on(counter, number := number + 1)
    sandbox.pause()
    node.down()
    node.start()
    count_on(Counter(sandbox.connect(), counter.pid), number + 1)
    sandbox.kill()
    check(node)


@pytest.mark.faults
def test_a_sync_that_fails_is_never_taken_for_a_flush(node, disk, faults):
    with node.create(metadata=AWAKE) as sandbox, faults.trying("EIO in syncing a layer"):
        with failing(store_pid(node), "fdatasync", "EIO") as failures:
            sandbox.pause()
            wait_until(failures, "the flush to fail")
        wait_until(lambda: node.log().count("Input/output error") >= 2, "a second try")
        assert node.describe(sandbox)["durability"] == "captured"
        assert run(sandbox.connect(), "echo whole") == "whole\n"

    with node.create(metadata=AWAKE) as sandbox, faults.trying("EIO in syncing the catalog"):
        sandbox.files.write("note", "kept")
        with failing(node.process.pid, "fdatasync", "EIO") as failures:
            sandbox.pause()
            wait_until(failures, "the flush to fail")
            assert node.describe(sandbox)["durability"] == "captured"
        await_flush(node, sandbox)
        disk.lose_power(node)
        node.start()
        assert sandbox.connect().files.read("note") == "kept"


@pytest.mark.faults
def test_damage_is_named_harms_nothing_else_and_can_be_deleted(node, faults):
    def files():
        return {path for path in node.data.glob("store/*/*") if path.is_file()}

    before = files()
    first, second, whole = (node.create(metadata=AWAKE) for _ in range(3))
    snapshots = []
    for sandbox in (first, second, whole):
        sandbox.files.write("note", "kept")
        earlier = files()
        sandbox.pause()
        snapshots.append(sandbox.create_snapshot().snapshot_id)
        if sandbox is second:
            layer = max(files() - earlier, key=lambda path: path.stat().st_size)
    assert check(node).startswith("0 damaged")
    node.down()
    manifest = manifest_of(node, first)
    flip(manifest, 100)
    flip(layer, 20)

    with faults.trying("a damaged manifest, and a damaged layer", 2):
        report = check(node, 1)
        for path, cause, sandbox, snapshot in [
            (manifest, "its manifest is damaged", first, snapshots[0]),
            (layer, "its header is damaged", second, snapshots[1]),
        ]:
            assert (
                f"{path.relative_to(node.data)}: {cause}\n"
                f"  affects sandbox {sandbox.sandbox_id}\n  affects snapshot {snapshot}\n"
            ) in report
        assert "2 damaged" in report and whole.sandbox_id not in report

        node.start().down()
        node.start()
        for sandbox, snapshot in zip((first, second), snapshots, strict=False):
            with pytest.raises(SandboxException, match="damaged"):
                sandbox.connect()
            with pytest.raises(SandboxException, match="damaged"):
                node.create(snapshot)
        assert whole.connect().files.read("note") == "kept"
        for sandbox, snapshot in zip((first, second, whole), snapshots, strict=True):
            assert sandbox.delete_snapshot(snapshot) and sandbox.kill()
        wait_until(lambda: files() <= before, "their files to go")
        check(node)


def test_a_lost_catalog_costs_no_snapshot(node, faults):
    node.down()
    catalog = node.data / "catalog.db"
    backup = catalog.rename(node.data / "backup")
    with faults.trying("a missing catalog"):
        try:
            assert "catalog.db is missing or empty" in refusal(node)
            assert "catalog.db: it is missing" in check(node, 1)
        finally:
            backup.rename(catalog)
        check(node)
