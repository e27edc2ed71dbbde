"""An idle sandbox sleeps and wakes, and its clients cannot tell."""

import contextlib
import time

import pytest
from e2b import PtySize

from harness import AWAKE, PATIENCE, SLEEPY, Server, wait_until
from workloads import Counter, machine, run

ALWAYS = {"ramet.idle": "always"}

# Waits in each of the ways that it is told, until a signal ends that wait.
WAITER = """
import ctypes, os, select, signal, socket, struct, sys, threading, time
libc, DAY = ctypes.CDLL(None), 86400
SPEC = struct.pack("4l", 0, 0, DAY, 0)

class Released(Exception):
    pass

def release(*_):
    raise Released

def spin():
    while True:
        pass

def epoll():
    select.epoll().poll(DAY)

def futex():
    threading.Event().wait(DAY)

def alarm():
    signal.alarm(DAY)
    undo.append(lambda: signal.alarm(0))

def timerfd():
    fd = libc.timerfd_create(time.CLOCK_REALTIME, 0)
    assert libc.timerfd_settime(fd, 0, SPEC, None) == 0
    undo.append(lambda: os.close(fd))

def posix_timer():
    timer = ctypes.c_void_p()
    assert libc.timer_create(time.CLOCK_MONOTONIC, None, ctypes.byref(timer)) == 0
    assert libc.timer_settime(timer, 0, SPEC, None) == 0
    undo.append(lambda: libc.timer_delete(timer))

def socket_timeout():
    ours, theirs = socket.socketpair()
    ours.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("2l", DAY, 0))
    ours.recv(1)

def datagrams():
    open_to_all = socket.socket(type=socket.SOCK_DGRAM)
    open_to_all.bind(("", 0))
    undo.append(open_to_all.close)

def loopback():
    listener = socket.create_server(("", 0))
    ours = socket.create_connection(("127.0.0.1", listener.getsockname()[1]))
    ours.recv(1)

signal.signal(signal.SIGUSR1, release)
for line in sys.stdin:
    undo = []
    try:
        print("waiting", flush=True)
        eval(line)
        signal.pause()
    except Released:
        for each in undo:
            each()
"""

# Polls all the time, as dev servers do, and answers over whatever follows an upgrade.
DEV_SERVER = """
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path == "/slow":
            time.sleep(2)
            self.wfile.write(b"HTTP/1.0 200 OK\\r\\n\\r\\nlate")
            return
        self.send_response(101)
        self.send_header("Upgrade", "websocket")
        self.send_header("Connection", "Upgrade")
        self.end_headers()
        for line in self.rfile:
            self.wfile.write(line.upper())
        print("closed", flush=True)

server = ThreadingHTTPServer(("127.0.0.1", 8080), Handler)
print("ready", flush=True)
server.serve_forever(poll_interval=0.3)
"""


@pytest.fixture(scope="module")
def sleepy(booted):
    """Stores a sandbox as soon as it can."""
    settings = SLEEPY | {"pool.size": 0, "pool.spares": 1}
    with contextlib.closing(Server(settings, copy_of=booted)) as server:
        yield server.start()


@pytest.fixture(scope="module")
def drowsy(booted):
    """Parks a sandbox after a moment, and keeps it so."""
    settings = {"idle.park_after": "1s", "idle.store_after": "1h", "pool.size": 0, "pool.spares": 0}
    with contextlib.closing(Server(settings, copy_of=booted)) as server:
        yield server.start()


def wait_for_reason(server, sandbox, reason):
    def found():
        detail = server.describe(sandbox)
        return (detail["keptAwakeBy"] or {}).get("reason") == reason and detail["keptAwakeBy"]

    return wait_until(found, f"a {reason} to keep it awake")


def next_output(events, wanted):
    text = ""
    while wanted not in text:
        stdout, _, terminal = next(events)
        text += stdout or (terminal or b"").decode()


def test_streams_stay_open_through_sleep(sleepy):
    with sleepy.create() as sandbox:
        counter = Counter(sandbox)
        terminal = sandbox.pty.create(PtySize(rows=24, cols=80), timeout=0)
        typed = iter(terminal)
        watch = sandbox.files.watch_dir("/tmp")
        for step in (1, 2):
            sleepy.wait_for_residency(sandbox, "stored")
            detail = sleepy.describe(sandbox)
            assert (detail["state"], detail["keptAwakeBy"]) == ("running", None)
            assert sandbox.is_running()
            counter.tell(1)
            counter.expect(step, step)
            sleepy.wait_for_residency(sandbox, "stored")
            sandbox.pty.send_stdin(
                terminal.pid, f"mkdir /tmp/{step}; echo $((40+{step}))\n".encode()
            )
            next_output(typed, f"4{step}\r")
            assert str(step) in [event.name for event in watch.get_new_events()]


@pytest.fixture(scope="module")
def waiter(booted):
    settings = SLEEPY | {"idle.store_after": "1h", "pool.size": 0, "pool.spares": 0}
    with contextlib.closing(Server(settings, copy_of=booted)) as server:
        sandbox = server.start().create()
        sandbox.files.write("waiter.py", WAITER)
        handle = sandbox.commands.run("exec python3 waiter.py", True, stdin=True, timeout=0)
        yield server, sandbox, handle.pid, iter(handle)


@pytest.mark.parametrize(
    ("wait", "reason", "named"),
    [
        ("spin()", "process", True),
        ("time.sleep(DAY)", "timer", True),
        ("select.select([], [], [], DAY)", "timer", True),
        ("select.poll().poll(DAY * 1000)", "timer", True),
        ("epoll()", "timer", True),
        ("futex()", "timer", True),
        ("socket_timeout()", "timer", True),
        ("alarm()", "timer", False),
        ("timerfd()", "timer", False),
        ("posix_timer()", "timer", False),
        ("datagrams()", "connection", False),
        ("loopback()", None, False),
        ("time.sleep(DAY * 9999)", None, False),
    ],
)
def test_auto_stays_awake_for_what_would_go_on_by_itself(waiter, wait, reason, named):
    server, sandbox, pid, output = waiter
    sandbox.commands.send_stdin(pid, wait + "\n")
    next_output(output, "waiting")
    if reason:
        cause = wait_for_reason(server, sandbox, reason)
        assert not named or (cause["pid"], cause["command"]) == (pid, "python3")
    else:
        server.wait_for_residency(sandbox, "parked")
    run(sandbox, f"kill -USR1 {pid}")
    server.wait_for_residency(sandbox, "parked")


def test_a_commands_lifetime_ends_it_with_no_client(sleepy):
    with sleepy.create() as sandbox:
        sandbox.commands.run("read", background=True, stdin=True, timeout=2).disconnect()
        sleepy.wait_for_residency(sandbox, "stored")
        assert sandbox.commands.list() == []


def detached_sleep_is_late_by(server, seconds):
    with server.create() as sandbox:
        job = f"date +%s >begun; sleep {seconds}; date +%s >f"
        run(sandbox, f"setsid sh -c '{job}' >/dev/null 2>&1 &")
        server.wait_for_residency(sandbox, "stored")
        stored_at = time.time()
        begun, written = (int(sandbox.files.read(name)) for name in ("begun", "f"))
        assert written <= stored_at
        return written - begun - seconds


def test_a_detached_sleep_ends_before_its_sandbox_is_stored(sleepy):
    assert detached_sleep_is_late_by(sleepy, 2) >= 0


@pytest.mark.slow
def test_a_long_detached_sleep_ends_on_time(fresh_server):
    server = fresh_server(idle_store_after="1s", pool_size=0, pool_spares=0)
    assert 0 <= detached_sleep_is_late_by(server, 20) <= 2


def test_a_dev_server_with_an_open_websocket_sleeps_under_always(sleepy):
    with sleepy.create(metadata=ALWAYS) as sandbox:
        sandbox.files.write("server.py", DEV_SERVER)
        output = iter(sandbox.commands.run("python3 server.py", background=True, timeout=0))
        next_output(output, "ready")
        host = sandbox.get_host(8080)
        sleepy.wait_for_residency(sandbox, "stored")
        assert sleepy.request("GET", "/slow", headers={"Host": host}, key=None).body == b"late"

        with sleepy.connect() as connection, connection.makefile("rwb", buffering=0) as stream:
            upgrade = "Connection: Upgrade\r\nUpgrade: websocket"
            stream.write(f"GET / HTTP/1.1\r\nHost: {host}\r\n{upgrade}\r\n\r\n".encode())
            assert b" 101 " in stream.readline()
            while stream.readline().strip():
                pass
            for word in (b"one\n", b"two\n"):
                stream.write(word)
                assert stream.readline() == word.upper()
                sleepy.wait_for_residency(sandbox, "stored")
        next_output(output, "closed")


def test_reports_keep_no_sandbox_awake(drowsy):
    with drowsy.create() as sandbox, drowsy.create(metadata=AWAKE) as never:

        def read_reports():
            assert sandbox.get_metrics()[-1].mem_used > 0
            assert drowsy.envd(sandbox, "GET", "/metrics").json()["mem_used"] > 0
            assert len(drowsy.request("GET", "/v2/sandboxes").json()) == 2
            return drowsy.describe(sandbox)["residency"]

        wait_until(lambda: read_reports() == "parked", "it to sleep")
        seen = len(sandbox.get_metrics())
        wait_until(lambda: len(sandbox.get_metrics()) > seen + 1, "samples of a sleeper")
        assert read_reports() == "parked"
        assert sandbox.get_metrics()[-1].cpu_used_pct == 0

        detail = drowsy.describe(never)
        assert (detail["residency"], detail["idle"]) == ("running", "never")
        assert detail["keptAwakeBy"] == {"reason": "rule", "pid": None, "command": None}


def test_a_sleeper_can_be_forked_paused_and_outlives_the_server(drowsy):
    with drowsy.create() as sandbox:
        sandbox.files.write("/dev/shm/note", "kept")
        drowsy.wait_for_residency(sandbox, "parked")
        vmm = machine(drowsy, sandbox)["pid"]
        (child,) = sandbox.fork(request_timeout=PATIENCE)
        with child:
            assert child.files.read("/dev/shm/note") == "kept"
        drowsy.kill()
        drowsy.start()
        assert drowsy.describe(sandbox)["residency"] == "parked"
        assert sandbox.pause()
        assert not sandbox.is_running()
        assert sandbox.connect(timeout=3600).files.read("/dev/shm/note") == "kept"
        assert machine(drowsy, sandbox)["pid"] == vmm


def test_an_unknown_rule_is_refused(sleepy):
    body = {"templateID": "base", "metadata": {"ramet.idle": "Sometimes"}}
    response = sleepy.request("POST", "/v2/sandboxes", json=body)
    assert response.status == 400
    assert '"ramet.idle" must be auto, always or never' in response.json()["message"]
