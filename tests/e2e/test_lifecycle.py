"""Pausing, resuming, deadlines, and the ways in which a sandbox ends."""

import contextlib
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from e2b import SandboxException

from harness import AWAKE, wait_until
from workloads import Counter, machine, proc, run, vmms


def cpu_ticks(folder):
    fields = (folder / "stat").read_text().rpartition(")")[2].split()
    return int(fields[11]) + int(fields[12])


def end_of(server, sandbox):
    wait_until(lambda: server.describe(sandbox)["endReason"], "its end")
    assert not sandbox.is_running()
    assert server.request("GET", f"/sandboxes/{sandbox.sandbox_id}").status == 404
    return server.describe(sandbox)["endReason"]


def test_fifty_cycles_through_stored_lose_nothing(fresh_server):
    server = fresh_server(idle_store_after="0s", pool_size=0, pool_spares=2)
    sandbox = server.create(metadata=AWAKE)
    counter = Counter(sandbox)
    names = set()
    for cycle in range(1, 51):
        sandbox.files.write(f"cycles/{cycle}", f"written in cycle {cycle}")
        counter.tell(1)  # its answer is somewhere on the way when the guest stops
        names.add(machine(server, sandbox)["name"])
        assert sandbox.pause()
        assert server.describe(sandbox)["residency"] == "stored"
        sandbox.connect(timeout=3600)
        counter.expect(cycle, cycle)

    assert len(names) == 50
    for cycle in range(1, 51):
        assert sandbox.files.read(f"cycles/{cycle}") == f"written in cycle {cycle}"


def test_a_paused_sandbox_is_parked_then_stored_and_flushed(fresh_server):
    server = fresh_server(idle_store_after="1h", pool_size=1, pool_spares=0)
    sandbox = server.create(metadata=AWAKE)
    assert server.describe(sandbox)["durability"] is None
    sandbox.commands.run("while :; do :; done", background=True, timeout=0)
    vmm = proc(server, sandbox)

    assert sandbox.pause()
    assert not sandbox.pause()
    assert not sandbox.is_running()
    assert server.describe(sandbox)["residency"] == "parked"
    ticks = cpu_ticks(vmm)
    wait_until(lambda: server.describe(sandbox)["durability"] == "flushed", "the flush")
    assert cpu_ticks(vmm) <= ticks + 1
    with pytest.raises(SandboxException):
        sandbox.files.read("/etc/hostname")

    sandbox.connect(timeout=3600)
    assert proc(server, sandbox) == vmm
    sandbox.pause()
    server.settings["idle.store_after"] = "1s"
    server.restart()
    server.wait_for_residency(sandbox, "stored")
    wait_until(lambda: not vmm.exists(), "the VMM to be gone")
    assert len(sandbox.connect().commands.list()) == 1


def test_with_store_sync_a_pause_is_flushed_when_it_returns(fresh_server):
    server = fresh_server(store_sync=True, pool_size=0, pool_spares=0)
    sandbox = server.create()
    sandbox.pause()
    assert server.describe(sandbox)["durability"] == "flushed"


def test_a_parked_sandbox_whose_vmm_dies_resumes_from_its_capture(fresh_server):
    server = fresh_server(idle_store_after="1h", pool_size=0, pool_spares=0)
    sandbox = server.create()
    counter = Counter(sandbox)
    counter.tell(3)
    counter.expect(1, 3)
    sandbox.pause()
    os.kill(machine(server, sandbox)["pid"], signal.SIGKILL)
    sandbox.connect(timeout=3600)
    counter.tell(1)
    counter.expect(4, 4)


def test_create_does_without_a_pool_whose_vmms_have_died(fresh_server):
    server = fresh_server(pool_size=1, pool_spares=2)
    wait_until(lambda: len(vmms(server)) == 3, "the pool to fill")
    for pid in vmms(server):
        os.kill(pid, signal.SIGKILL)
    assert run(server.create(), "echo fine") == "fine\n"


def test_the_deadline_kills_unless_it_is_moved_or_paused(server):
    with server.create(timeout=3600) as paused, server.create(timeout=3600) as extended:
        for spared in (paused, extended):
            spared.set_timeout(5)
        paused.pause()
        extended.set_timeout(3600)
        doomed = server.create(timeout=6)
        assert end_of(server, doomed) == "timeout"
        assert extended.is_running()
        assert paused.connect(timeout=3600).is_running()


def test_the_deadline_can_pause_and_traffic_can_resume(server):
    with server.create(lifecycle={"on_timeout": "pause", "auto_resume": True}) as sandbox:
        sandbox.files.write("/dev/shm/note", "in memory")
        sandbox.set_timeout(1)
        wait_until(lambda: sandbox.get_info().state == "paused", "the pause")
        assert sandbox.files.read("/dev/shm/note") == "in memory"
        assert sandbox.get_info().state == "running"


def test_a_pause_of_the_disk_alone_resumes_by_booting(server, sandbox):
    boot_id = "/proc/sys/kernel/random/boot_id"
    before = sandbox.files.read(boot_id)
    sandbox.files.write("note", "just written")
    path = f"/sandboxes/{sandbox.sandbox_id}/pause"
    assert server.request("POST", path, json={"memory": False}).status == 204
    assert server.describe(sandbox)["residency"] == "stored"
    sandbox.connect(timeout=3600)
    assert sandbox.files.read("note") == "just written"
    assert sandbox.files.read(boot_id) != before

    sandbox.files.write("/dev/shm/note", "after the boot")
    (child,) = sandbox.fork()
    with child:
        assert child.files.read("/dev/shm/note") == "after the boot"


def test_the_end_says_whose_fault_it_was(server):
    killed, rebooted, crashed = (server.create(metadata=AWAKE) for _ in range(3))
    assert killed.kill()
    assert not killed.kill()
    with contextlib.suppress(SandboxException):
        run(rebooted, "echo b >/proc/sysrq-trigger", user="root")
    os.kill(machine(server, crashed)["pid"], signal.SIGKILL)
    reasons = [end_of(server, sandbox) for sandbox in (killed, rebooted, crashed)]
    assert reasons == ["killed", "guest_exit", "host_fault"]
    assert server.describe(crashed)["endDetail"].startswith("its VMM died of signal 9")


def test_kill_cuts_short_a_pause_that_is_stuck(server, awake):
    sandbox = awake
    vmm = proc(server, sandbox)
    os.kill(int(vmm.name), signal.SIGSTOP)
    path = f"/sandboxes/{sandbox.sandbox_id}"
    with ThreadPoolExecutor(1) as pool:
        pause = pool.submit(server.request, "POST", f"{path}/pause", json={})
        with pytest.raises(TimeoutError):
            pause.result(timeout=1)
        assert sandbox.kill()
        assert pause.result().status >= 400
    assert end_of(server, sandbox) == "killed"
    wait_until(lambda: not vmm.exists(), "the VMM to be gone")


def test_racing_requests_take_turns(server, sandbox):
    counter = Counter(sandbox)
    path = f"/sandboxes/{sandbox.sandbox_id}"

    def act(verb):
        response = server.request(
            "POST", f"{path}/{verb}", json={"timeout": 600} if verb != "pause" else {}
        )
        if verb == "fork":
            child = response.json()[0]["sandbox"]["sandboxID"]
            assert server.request("DELETE", f"/sandboxes/{child}").status == 204
        return verb, response.status

    with ThreadPoolExecutor(6) as pool:
        answers = set(pool.map(act, ["pause", "connect", "fork", "pause", "connect"] * 5))
    allowed = {("pause", 204), ("pause", 409), ("connect", 200), ("connect", 201), ("fork", 201)}
    assert answers <= allowed
    sandbox.connect(timeout=3600)
    counter.tell(1)
    counter.expect(1, 1)
