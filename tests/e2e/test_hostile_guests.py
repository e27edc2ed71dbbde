"""Guests that use up all they have, flood the host, or put a program in their agent's place."""

import re
import shlex
from pathlib import Path

import pytest
from e2b import CommandExitException, SandboxException

import envd
from harness import AWAKE, PATIENCE, wait_until
from outside import CDN, ECHO, Outside
from workloads import cgroup, diagnose, fork, proc, run

MIB = 1 << 20
USURPER = Path(__file__).with_name("usurper.py").read_text()
QUOTAS = "cpu.max", "cpu.cfs_quota_us"
heavy = pytest.mark.faults


def failure_of(server, sandbox, script):
    """The SDK's exception, and what Ramet's own route says of the process."""
    command = sandbox.commands.run(script, background=True, user="root", timeout=0)
    with pytest.raises(CommandExitException) as raised:
        command.wait()
    path = f"/ramet/v1/sandboxes/{sandbox.sandbox_id}/processes/{command.pid}"
    return raised.value.error, server.request("GET", path).json()["outOfMemory"]


def assert_at_work(*sandboxes):
    for sandbox in sandboxes:
        assert run(sandbox, "echo $(echo forked | cat)") == "forked\n"


def python(program, *arguments):
    return shlex.join(["python3", "-ISc", program, *map(str, arguments)])


def server_figure(server, name):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.search(rf"{name}:\s*(\d+)", status)[1])


def test_a_command_says_that_it_was_killed_for_memory(server, box, faults):
    victim = "echo 1000 >/proc/self/oom_score_adj; echo f >/proc/sysrq-trigger; exec sleep 9999"
    with faults.trying("the OOM killer takes a command, and a shell's child", 2):
        assert failure_of(server, box, victim) == ("signal: killed (out of memory)", True)
        assert failure_of(server, box, f"({victim}); exit") == (
            "exit status 137 (out of memory)",
            True,
        )
    done = server.run("exec", "--user", "root", "--no-stdin", box.sandbox_id, "sh", "-c", victim)
    assert (done.returncode, done.stderr) == (137, "ramet: signal: killed (out of memory)\n")
    assert failure_of(server, box, "kill -9 $$") == ("signal: killed", False)
    assert failure_of(server, box, "exit 137") == ("exit status 137", False)
    assert "Killed process" in diagnose(server, box)["console"]


@heavy
def test_a_guest_that_uses_up_its_memory_goes_on(server, awake, box):
    assert failure_of(server, awake, "tail /dev/zero") == ("signal: killed (out of memory)", True)
    assert "(tail)" in diagnose(server, awake)["console"]
    assert_at_work(awake, box)


# Takes every pid that it can, says so, and takes each one that comes free.
HOARDER = """
import os, select
os.closerange(2, 3)
for told in False, True:
    while True:
        try:
            os.posix_spawn("/dev/.ramet/bin/modprobe", ["sleep", "9999"], {})
        except BlockingIOError:
            if not told:
                break
            select.select([], [], [], 0.1)
    print("full", flush=True)
"""


@pytest.mark.parametrize(
    ("user", "limit"),
    [("user", 20), pytest.param("root", 20, marks=heavy), pytest.param("root", None, marks=heavy)],
)
def test_a_guest_that_uses_up_its_pids_still_runs_commands(awake, box, faults, user, limit):
    if limit:  # Reaching the real one takes many seconds of emulation.
        run(awake, f"echo {limit} >/sys/fs/cgroup/ramet.0/pids.max", user="root")
    with faults.trying(f"{user} takes every pid"):
        hoarder = awake.commands.run(python(HOARDER), background=True, user=user, timeout=0)
        assert next(iter(hoarder))[0].startswith("full")
        assert_at_work(awake, box)
        assert hoarder.kill()
        run(awake, "kill -9 -1", user=user)
        assert_at_work(awake)


@heavy
def test_a_fork_bomb_leaves_commands_and_kill_working(awake, box):
    run(awake, "echo 100 >/sys/fs/cgroup/ramet.0/pids.max", user="root")
    run(awake, "exec &>/dev/null; :(){ :|:& };:")
    events = "/sys/fs/cgroup/ramet.0/pids.events"
    wait_until(lambda: awake.files.read(events) != "max 0\n", "the bomb to reach its limit")
    assert_at_work(awake, box)
    assert awake.kill()


@heavy
def test_a_guest_that_spins_stays_within_its_cpus(server, awake, box):
    run(awake, "for i in {1..20}; do while :; do :; done &>/dev/null & done")
    (quota,) = filter(Path.exists, map(cgroup(server, awake, "cpu").joinpath, QUOTAS))
    assert quota.read_text().split()[0] == "200000"
    assert_at_work(awake, box)


@heavy
def test_a_guest_that_fills_its_disk_goes_on(awake, box):
    fill = "for size in 1G 64M 1M 4K; do while fallocate -l $size /$((++n)); do :; done; done"
    run(awake, f"{fill}; true", user="root")
    with pytest.raises(SandboxException, match="No space"):
        awake.files.write("more", bytes(20 * MIB))
    assert_at_work(awake, box)
    awake.files.remove("/1", user="root")
    run(awake, "sync")
    awake.files.write("more", bytes(MIB))


@heavy
def test_a_flood_of_output_that_nobody_reads_is_bounded(server, awake, box):
    flood = awake.commands.run("yes", background=True, timeout=0)
    flood.disconnect()
    path = f"/ramet/v1/sandboxes/{awake.sandbox_id}/processes/{flood.pid}"
    wait_until(lambda: server.request("GET", path).json()["stdoutBytes"] > 30 * MIB, "the flood")
    assert_at_work(awake, box)
    kept = (server.data / "sandboxes" / awake.sandbox_id).iterdir()
    assert sum(file.stat().st_blocks for file in kept) * 512 < 10 * MIB


@heavy
def test_a_flood_of_the_console_leaves_its_end(server, awake, box):
    log = proc(server, awake) / "fdinfo/1"
    run(awake, "seq 50000 >/dev/console", user="root")
    wait_until(lambda: diagnose(server, awake)["console"].endswith("\n50000\n"), "its last line")
    wait_until(lambda: int(log.read_text().split()[1]) < 256 << 10, "the log to be trimmed")
    assert_at_work(awake, box)
    awake.kill()
    lines = diagnose(server, awake)["console"].splitlines()[1:]
    assert 9000 < len(lines) < 11_000
    assert lines == [str(n) for n in range(50001 - len(lines), 50001)]


# Prints how many of so many datagrams, each from a new port, get their echo.
FLOWS = """
import select, socket, sys
count, host, port = sys.argv[1:]
flows = [socket.socket(type=socket.SOCK_DGRAM) for _ in range(int(count))]
for flow in flows:
    flow.connect((host, int(port)))
    flow.send(b"ping")
answered = []
while ready := select.select([f for f in flows if f not in answered], [], [], 5)[0]:
    answered += ready
print(len(answered))
"""

# Prints the seconds, by the guest's clock, that so many bytes take to go up, and to come down.
TRANSFER = """
import socket, sys, time
upload = b"POST / HTTP/1.0\\r\\nContent-Length: 3000000\\r\\n\\r\\n" + bytes(3000000)
for request in upload, b"GET /bulk HTTP/1.0\\r\\n\\r\\n":
    start, sock = time.monotonic(), socket.create_connection((sys.argv[1], 80))
    sock.sendall(request)
    assert sock.makefile("rb").read().startswith(b"HTTP/1.1 200")
    print(time.monotonic() - start)
"""


@heavy
def test_rates_and_flows_are_limited(fresh_server, tmp_path, faults):
    """A limit sets the least time that work can take, which no load on the host can shorten."""
    limits = {
        "net_rate": "1MiB",
        "net_flows": 20,
        "guest_disk_rate": "2MiB",
        "guest_disk_iops": 200,
    }
    with Outside(tmp_path):
        server = fresh_server(pool_size=0, pool_spares=0, **limits)
        sandbox = server.create(metadata=AWAKE)
        (neighbour,) = fork(sandbox)
        with faults.trying("a flood of bytes, each way", 2):
            assert min(map(float, run(sandbox, python(TRANSFER, CDN)).split())) > 2
        with faults.trying("a flood of flows"):
            assert 15 <= int(run(sandbox, python(FLOWS, 60, CDN, ECHO))) <= 20
            assert run(neighbour, python(FLOWS, 10, CDN, ECHO)) == "10\n"
        for what, shape in ("bytes", "bs=1M count=10"), ("requests", "bs=4k count=800"):
            with faults.trying(f"a flood of {what} to the disk"):
                said = run(neighbour, f"dd if=/dev/zero of=file oflag=direct {shape} 2>&1")
                assert float(re.search(r"copied, (\S+) s", said)[1]) > 2


def usurp(server, sandbox, how):
    command = python(USURPER, how)
    sandbox.commands.run(command, background=True, user="root", timeout=0).disconnect()
    wait_until(lambda: "usurped" in diagnose(server, sandbox)["console"], "root to take over")


def test_root_that_garbles_the_channel_ends_its_own_sandbox(server, awake, box, faults):
    with faults.trying("root garbles the channel"):
        command = python(USURPER, "garble")
        awake.commands.run(command, background=True, user="root", timeout=0).disconnect()
        wait_until(lambda: server.describe(awake)["endReason"], "its end")
        assert server.describe(awake)["endReason"] == "guest_exit"
        assert "protocol" in server.describe(awake)["endDetail"]
        assert_at_work(box)


@heavy
def test_root_that_lies_costs_a_bounded_answer(server, awake, box):
    usurp(server, awake, "lie")
    with pytest.raises(SandboxException, match="the list takes more than"):
        awake.files.list("/", request_timeout=PATIENCE)
    assert server_figure(server, "VmHWM") < 600 << 10  # with the sanitizer's quarantine
    assert_at_work(box)
    assert awake.kill()


@heavy
def test_root_that_stalls_holds_no_thread_once_its_client_has_gone(server, awake, box):
    usurp(server, awake, "stall")
    body = envd.frame(envd.shell("#" * (MIB // 2)))
    headers = {"Content-Type": envd.STREAM_TYPE, "Content-Length": len(body)}
    with envd.send_head(server, awake, "/process.Process/Start", headers) as connection:
        connection.send(body)
        wait_until(lambda: diagnose(server, awake)["calls"] == 1, "the call to begin")
    wait_until(lambda: diagnose(server, awake)["calls"] == 0, "the call to end", timeout=60)
    assert_at_work(box)
    awake.set_timeout(1)
    wait_until(lambda: server.describe(awake)["endReason"], "its deadline")
    assert server.describe(awake)["endReason"] == "timeout"


@heavy
def test_root_that_floods_the_channel_harms_only_itself(server, awake, box):
    usurp(server, awake, "flood")
    assert_at_work(box)
    path = f"/sandboxes/{awake.sandbox_id}"
    assert server.request("POST", f"{path}/pause", json={}).status == 204
    assert awake.kill()
