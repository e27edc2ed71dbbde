"""Forks and snapshots carry on from their source's exact state, and then share nothing."""

import contextlib
import time

import pytest
from e2b import Sandbox

from harness import wait_until
from workloads import Counter, each, fork, run

# Already running at the fork, so that what it prints is each sandbox's first getrandom().
RANDOM = "python3 -uc 'import os; print(); input(); print(os.getrandom(16).hex())'"


@pytest.fixture
def forked():
    """Forks a sandbox, and kills the forks after the test."""
    with contextlib.ExitStack() as stack:
        yield lambda source, count=1: [stack.enter_context(f) for f in fork(source, count)]


def wait_for_output(server, sandbox, counter, size):
    path = f"/ramet/v1/sandboxes/{sandbox.sandbox_id}/processes/{counter.pid}/output"
    wait_until(lambda: len(server.request("GET", path).body) >= size, "the host to have it")


def test_sixteen_forks_and_a_fork_of_a_fork_carry_on(server, sandbox, forked):
    counter = Counter(sandbox)
    counter.tell(5)
    counter.expect(1, 5)
    counter.disconnect()
    counter.tell(4)
    wait_for_output(server, sandbox, counter, len("1\n") * 9)
    sandbox.files.write("unsynced", "before the fork")
    random = sandbox.commands.run(RANDOM, background=True, stdin=True, timeout=0)
    next(iter(random))
    random.disconnect()

    forks = forked(sandbox, 16)
    assert len({child.sandbox_id for child in forks} | {sandbox.sandbox_id}) == 17

    def diverge(numbered):
        steps, child = numbered
        assert child.files.read("unsynced") == "before the fork"
        child.files.write("unsynced", child.sandbox_id)
        child.files.write(f"only-{steps}", "")
        own = Counter(child, counter.pid)
        own.tell(steps)
        own.expect(6, 9 + steps)
        child.commands.send_stdin(random.pid, "\n")
        return child.commands.connect(random.pid, timeout=0).wait().stdout

    family = list(enumerate([*forks, sandbox], start=1))
    drawn = each(diverge, family)
    assert {len(text) for text in drawn} == {33}
    assert len(set(drawn)) == 17
    for steps, child in family:
        assert child.files.read("unsynced") == child.sandbox_id
        names = {entry.name for entry in child.files.list(".") if entry.name.startswith("only-")}
        assert names == {f"only-{steps}"}

    (grandchild,) = forked(forks[2])
    assert server.describe(grandchild)["parentID"] == forks[2].sandbox_id
    forks[2].kill()
    assert grandchild.files.read("unsynced") == forks[2].sandbox_id
    descendant = Counter(grandchild, counter.pid)
    descendant.tell(2)
    descendant.expect(13, 14)


def test_siblings_disks_diverge_below_the_page_cache(sandbox, forked):
    write = "yes {} | dd of=/blocks bs=64k count=16 iflag=fullblock oflag=direct conv=notrunc"
    read = "dd if=/blocks iflag=direct bs=64k | uniq"
    run(sandbox, write.format("old"), user="root")
    untouched, first, second = forked(sandbox, 3)
    run(first, write.format("one"), user="root")
    run(second, write.format("two"), user="root")
    run(sandbox, write.format("new"), user="root")
    seen = each(lambda s: run(s, read), [untouched, first, second, sandbox])
    assert seen == ["old\n", "one\n", "two\n", "new\n"]


def test_every_new_sandbox_has_its_own_identity_and_the_present_time(server, sandbox, forked):
    sandbox.pause()
    time.sleep(3)  # a guest's clock stands still meanwhile
    with server.create() as other:
        family = [*forked(sandbox, 2), other]
        facts = "hostname; echo $E2B_SANDBOX_ID; cat /etc/hostname /etc/machine-id; date +%s.%N"
        machine_ids = set()
        for member in family:
            before = time.time()
            *names, machine_id, now = run(member, facts).split()
            assert names == [member.sandbox_id] * 3
            assert before - 1 <= float(now) <= time.time() + 1
            machine_ids.add(int(machine_id, 16))
        assert len(machine_ids) == 3
        assert len({member._envd_access_token for member in [*family, sandbox]}) == 4
    assert sandbox.get_info().state == "paused"


def test_a_stored_sandbox_forks_without_waking(fresh_server):
    server = fresh_server(idle_store_after="0s", pool_size=0, pool_spares=0)
    source = server.create(envs={"COLOUR": "green"}, metadata={"task": "7"})
    counter = Counter(source)
    counter.tell(2)
    counter.expect(1, 2)
    source.pause()

    (child,) = fork(source)
    assert server.describe(source)["residency"] == "stored"
    source.kill()
    own = Counter(child, counter.pid)
    own.tell(1)
    own.expect(3, 3)
    assert run(child, "echo $COLOUR") == "green\n"
    assert child.get_info().metadata == {"task": "7"}


def test_a_snapshot_outlives_its_source_and_its_children_outlive_it(server, sandbox):
    counter = Counter(sandbox)
    counter.tell(1)
    counter.expect(1, 1)
    snapshot = sandbox.create_snapshot().snapshot_id
    counter.tell(5)
    counter.expect(2, 6)
    sandbox.kill()

    with server.create(snapshot) as child:
        assert Sandbox.delete_snapshot(snapshot)
        child.pause()
        child.connect()
        own = Counter(child, counter.pid)
        own.tell(1)
        own.expect(2, 2)


def test_rollback_puts_memory_and_disk_back_under_the_same_id(server, sandbox):
    counter = Counter(sandbox)
    counter.tell(1)
    counter.expect(1, 1)
    sandbox.files.write("note", "kept")
    snapshot = sandbox.create_snapshot().snapshot_id
    counter.tell(5)
    counter.expect(2, 6)
    run(sandbox, "rm note; sync")

    path = f"/ramet/v1/sandboxes/{sandbox.sandbox_id}/rollback"
    assert server.request("POST", path, json={"snapshotID": snapshot}).status in (200, 204)
    assert sandbox.files.read("note") == "kept"
    again = Counter(sandbox, counter.pid)
    again.tell(1)
    again.expect(2, 2)
    assert Sandbox.delete_snapshot(snapshot)
