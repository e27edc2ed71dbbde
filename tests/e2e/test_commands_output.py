"""What the host keeps of a command, and who is sent which part of it."""

import http.client

import pytest

from envd import Command, Stream, attach, run, shell
from harness import wait_until

MiB = 1 << 20


def process_path(sandbox, pid):
    return f"/ramet/v1/sandboxes/{sandbox.sandbox_id}/processes/{pid}"


def status(server, sandbox, pid):
    return server.request("GET", process_path(sandbox, pid)).json()


def output(server, sandbox, pid, query=""):
    return server.request("GET", f"{process_path(sandbox, pid)}/output?{query}")


def await_end(server, sandbox, pid):
    wait_until(lambda: status(server, sandbox, pid)["state"] != "running", "the command's end")


def abandon(server, sandbox, script):
    """Runs a script to its end, after its client has gone."""
    with Command(server, sandbox, shell(f"read go; {script}", stdin=True)) as command:
        pass
    sandbox.commands.send_stdin(command.pid, "\n")
    await_end(server, sandbox, command.pid)
    return command.pid


def test_connect_goes_on_where_the_last_client_stopped(server, box):
    request = shell("echo seen; read go; echo unseen; exit 4", stdin=True, tag="job")
    with Command(server, box, request) as first:
        assert first.read(until=b"\n") == b"seen\n"
    box.commands.send_stdin(first.pid, "\n")
    await_end(server, box, first.pid)

    for expected in (b"unseen\n", b""):
        with attach(server, box, tag="job") as later:
            assert (later.pid, later.read(), later.end) == (first.pid, expected, {})
        words = "exit status 4"
        assert later.exit == {"exitCode": 4, "exited": True, "status": words, "error": words}


def test_every_reader_gets_everything(server, box):
    with (
        Command(server, box, shell("read go; seq 20000", stdin=True)) as first,
        attach(server, box, pid=first.pid) as second,
    ):
        box.commands.send_stdin(first.pid, "\n")
        expected = b"".join(b"%d\n" % n for n in range(1, 20001))
        assert first.read() == second.read() == expected


def test_a_slow_client_holds_up_its_own_command_and_loses_nothing(server, box):
    size = 24 * MiB
    with Command(server, box, shell(f"head -c {size} /dev/zero")) as slow:
        wait_until(lambda: status(server, box, slow.pid)["stdoutBytes"] > 7 * MiB, "a backlog")
        assert run(server, box, "echo free") == b"free\n"
        assert status(server, box, slow.pid)["state"] == "running"
        assert slow.read() == bytes(size)


def test_unread_output_is_capped_and_the_gap_is_shown(server, box):
    pid = abandon(server, box, f"head -c {9 * MiB} /dev/zero; echo last")
    response = output(server, box, pid)
    assert response.body.endswith(b"\0last\n")
    assert 7 * MiB < len(response.body) <= 8 * MiB
    assert int(response.headers["X-Offset"]) + len(response.body) == 9 * MiB + 5
    with attach(server, box, pid=pid) as late:
        assert late.read() == response.body


def test_state_and_output_by_api_key(server, box):
    pid = abandon(server, box, "printf 0123456789; printf err >&2; kill -TERM $$")
    described = status(server, box, pid)
    assert described.pop("startedAt") <= described.pop("endedAt")
    assert described == {
        **{"pid": pid, "tag": None, "pty": False, "state": "killed"},
        **{
            "exitCode": None,
            "signal": 15,
            "outOfMemory": False,
            "stdoutBytes": 10,
            "stderrBytes": 3,
        },
    }
    for query, body, next_offset in [
        ("stream=stdout&offset=7", b"789", "10"),
        ("stream=stderr", b"err", "3"),
        ("offset=10", b"", "10"),
    ]:
        response = output(server, box, pid, query)
        assert (response.body, response.headers["X-Next-Offset"]) == (body, next_offset)
        assert response.headers["X-Process-State"] == "killed"
    with attach(server, box, pid=pid) as late:
        assert (late.read(), late.exit["status"]) == (b"0123456789", "signal: terminated")

    for query in ("stream=both", "offset=-1", "follow=true"):
        assert output(server, box, pid, query).status == 400
    assert output(server, box, "abc").status == 400
    assert output(server, box, 999_999).status == 404
    assert server.request("GET", process_path(box, pid), key="e2b_00").status == 401


def test_a_repeated_idempotency_key_runs_nothing(server, box):
    request = shell("echo ran >> /tmp/once; cat /tmp/once")
    key = {"Idempotency-Key": "only-once"}
    with Command(server, box, request, key) as first, Command(server, box, request, key) as second:
        assert first.pid == second.pid
        assert first.read() == second.read() == b"ran\n"
    with Stream(server, box, "/process.Process/Start", shell("true"), key) as other:
        assert other.error()["code"] == "failed_precondition"
    assert box.files.read("/tmp/once") == "ran\n"


def test_a_stream_lives_through_a_pause_and_is_cut_by_a_kill(fresh_server):
    server = fresh_server(idle_store_after="0s")
    sandbox = server.create()
    finished = abandon(server, sandbox, "echo kept")
    request = shell("read line; echo $line; read never", stdin=True)
    with Command(server, sandbox, request, {"Keepalive-Ping-Interval": "1"}) as command:
        sandbox.pause()
        server.wait_for_residency(sandbox, "stored")
        assert next(command) == {"event": {"keepalive": {}}}
        assert output(server, sandbox, finished).body == b"kept\n"
        assert server.describe(sandbox)["residency"] == "stored"

        sandbox.connect(**server.sdk)
        sandbox.commands.send_stdin(command.pid, "again\n")
        assert command.read(until=b"\n") == b"again\n"
        sandbox.kill()
        with pytest.raises(http.client.IncompleteRead):
            command.read()


def test_a_stored_sandbox_shows_its_output_to_a_new_server(fresh_server):
    server = fresh_server()
    sandbox = server.create()
    pid = abandon(server, sandbox, "echo kept")
    sandbox.pause()
    server.down()
    server.start()
    assert output(server, sandbox, pid).body == b"kept\n"
    assert server.describe(sandbox)["residency"] == "stored"
