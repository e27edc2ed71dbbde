"""envd as plain HTTP: credentials, headers, malformed requests, and clients that vanish."""

import gzip
import json
import os
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from envd import AS_ROOT, STREAM_TYPE, Command, Stream, frame, routing, run, send_head, shell
from harness import wait_until

BYTES = {"Content-Type": "application/octet-stream"}
START = "/process.Process/Start"
STAT = "/filesystem.Filesystem/Stat"
WATCH = "/filesystem.Filesystem/WatchDir"


def fetch(server, url, method="GET", **options):
    """As a browser would: with no key, token or routing header."""
    parts = urlsplit(url)
    return server.request(method, f"{parts.path}?{parts.query}", key=None, **options)


def test_health_needs_no_token_and_tells_a_missing_sandbox(server, box):
    assert server.envd(box, "GET", "/health", headers={"X-Access-Token": None}).status == 204
    for method, path in [("GET", "/health"), ("GET", "/files"), ("POST", STAT), ("POST", START)]:
        response = server.envd(box, method, path, headers={"E2b-Sandbox-Id": "nosuchsandbox"})
        assert (response.status, response.json()) == (
            502,
            {"code": 502, "message": "The sandbox was not found", "sandboxId": "nosuchsandbox"},
        )


@pytest.mark.parametrize(
    ("path", "code"),
    [("/files?path=x", 401), (STAT, "unauthenticated"), (START, "unauthenticated")],
)
def test_the_token_is_checked_before_the_body_is_read(server, box, path, code):
    headers = {"X-Access-Token": "wrong", "Content-Length": "1000"}
    with send_head(server, box, path, headers) as connection:
        response = connection.getresponse()
        assert (response.status, json.load(response)["code"]) == (401, code)


def test_variables_and_metrics(server, box):
    assert server.envd(box, "GET", "/envs", headers={"X-Access-Token": None}).status == 401
    variables = server.envd(box, "GET", "/envs").json()
    assert (variables["FROM_SANDBOX"], variables["E2B_SANDBOX_ID"]) == ("outer", box.sandbox_id)
    metrics = server.envd(box, "GET", "/metrics").json()
    assert metrics["cpu_count"] == 1
    assert 0 <= metrics["cpu_used_pct"] <= 100
    assert 0 < metrics["mem_used"] < metrics["mem_total"] <= 512 << 20
    assert 0 < metrics["disk_used"] < metrics["disk_total"]


def test_routes_that_do_not_exist(server, box):
    assert server.envd(box, "POST", "/init", json={}).status == 404
    assert server.envd(box, "DELETE", "/files").status == 405


@pytest.mark.parametrize(
    ("path", "message", "text"),
    [
        (STAT, b"{", "malformed JSON"),
        (STAT, {"path": 1}, '"path" must be a string'),
        (STAT, {"path": "a\0b"}, "u0000"),
        (STAT, {"path": "x", "follow": True}, '"follow"'),
        ("/filesystem.Filesystem/ListDir", {"depth": -1}, '"depth"'),
        ("/filesystem.Filesystem/Move", {"source": "x"}, '"destination" is required'),
        ("/process.Process/CloseStdin", {}, '"process" is required'),
        ("/process.Process/SendSignal", {"process": {"pid": 1}, "signal": 19}, '"signal"'),
        ("/process.Process/SendInput", {"process": {"pid": 1}}, '"input"'),
        ("/process.Process/SendInput", {"process": {"pid": 1}, "input": {"pty": "?"}}, "base64"),
    ],
)
def test_a_bad_unary_call_names_its_fault(server, box, path, message, text):
    body = message if isinstance(message, bytes) else json.dumps(message)
    response = server.envd(
        box, "POST", path, body=body, headers={"Content-Type": "application/json"}
    )
    assert (response.status, response.json()["code"]) == (400, "invalid_argument")
    assert text in response.json()["message"]


@pytest.mark.parametrize(
    ("request_", "text"),
    [
        (b"", "no message"),
        (frame(shell("true"))[:-1], "middle of a frame"),
        (frame(shell("true")) * 2, "only one message"),
        (frame(shell("true"), flags=1), "flags"),
        (b"\0\xff\xff\xff\xff", "longer than 16 MiB"),
        ({"process": {"cmd": "true", "args": [1]}}, '"process.args"'),
        ({"process": {"cmd": "true", "nice": 5}}, '"process.nice"'),
        ({"process": {"cmd": "/no/such/program"}}, "/no/such/program"),
        (shell("true", tag="x" * 256), "tag"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_stream_names_its_fault(server, box, request_, text):
    with Stream(server, box, START, request_) as stream:
        assert list(stream) == []
    assert stream.end["error"]["code"] == "invalid_argument"
    assert text in stream.end["error"]["message"]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Content-Type": "application/connect+proto"}, 501),
        ({"Connect-Content-Encoding": "gzip"}, 501),
        ({"Connect-Timeout-Ms": "soon"}, 400),
        ({"Authorization": "Basic !"}, 401),
    ],
)
def test_bad_headers_on_a_stream(server, box, headers, status):
    sent = {"Content-Type": STREAM_TYPE} | headers
    response = server.envd(box, "POST", START, body=frame(shell("true")), headers=sent)
    assert response.status == status
    assert next(iter(headers)) in response.json()["message"]


def test_streamed_input_is_applied_as_it_arrives(server, box):
    headers = {"Content-Type": STREAM_TYPE, "Transfer-Encoding": "chunked"}
    with (
        Command(server, box, shell("head -n 1", stdin=True)) as command,
        send_head(server, box, "/process.Process/StreamInput", headers) as connection,
    ):
        frames = (
            frame({"start": {"process": {"pid": command.pid}}})
            + frame({"keepalive": {}})
            + frame({"data": {"input": {"stdin": "aGkK"}}})
        )
        for byte in frames:
            connection.send(b"1\r\n%c\r\n" % byte)
        assert command.read() == b"hi\n"
        connection.send(b"0\r\n\r\n")
        assert connection.getresponse().read() == frame({}) + frame({}, flags=2)


def test_a_watch_is_kept_alive_until_its_deadline(server, box):
    box.files.make_dir("quiet")
    with Stream(server, box, WATCH, {"path": "quiet"}, {"Keepalive-Ping-Interval": "1"}) as watch:
        assert [next(watch), next(watch)] == [{"start": {}}, {"keepalive": {}}]
    with Stream(server, box, WATCH, {"path": "quiet"}, {"Connect-Timeout-Ms": "200"}) as watch:
        assert watch.error()["code"] == "deadline_exceeded"


def test_a_download_cannot_run_in_a_browser(server, box):
    box.files.write('a"\r\n.html', "<script></script>")
    headers = server.envd(box, "GET", "/files?path=a%22%0D%0A.html").headers
    assert headers["Content-Disposition"] == "attachment; filename*=UTF-8''a%22%0D%0A.html"
    assert headers["Content-Type"] == "application/octet-stream"
    assert headers["X-Content-Type-Options"] == "nosniff"
    assert headers["Content-Security-Policy"].startswith("sandbox;")


def test_ranges(server, box):
    box.files.write("digits", "0123456789")
    for wanted, status, content_range, body in [
        ("bytes=2-4", 206, "bytes 2-4/10", b"234"),
        ("bytes=-2", 206, "bytes 8-9/10", b"89"),
        ("bytes=0-1,4-5", 200, None, b"0123456789"),
        ("bytes=10-", 416, "bytes */10", None),
    ]:
        response = server.envd(box, "GET", "/files?path=digits", headers={"Range": wanted})
        assert (response.status, response.headers["Content-Range"]) == (status, content_range)
        assert body in (response.body, None)


@pytest.mark.parametrize(
    ("query", "headers", "body", "text"),
    [
        ("", BYTES, b"x", "needs a path"),
        ("path=precious&mode=600", BYTES, b"x", '"mode"'),
        ("path=precious", {"Content-Type": "text/plain"}, b"x", "Content-Type"),
        ("path=precious", {"Content-Type": "multipart/form-data"}, b"x", "boundary"),
        ("path=precious", BYTES | {"Content-Encoding": "br"}, b"x", '"br"'),
        ("path=precious", BYTES | {"Content-Encoding": "gzip"}, gzip.compress(b"x")[:-1], "short"),
        ("path=precious", BYTES | {"X-Metadata-k": "é"}, b"x", "printable"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_upload_leaves_the_file_alone(server, box, query, headers, body, text):
    box.files.write("precious", "kept")
    response = server.envd(box, "POST", f"/files?{query}", body=body, headers=headers)
    assert (response.status, response.json()["code"]) == (400, 400)
    assert text in response.json()["message"]
    assert box.files.read("precious") == "kept"


def test_a_signed_url_needs_no_header_and_allows_one_thing(server, box, sandbox):
    upload = box.upload_url("signed file", use_signature_expiration=3600)
    assert fetch(server, upload, "POST", body=b"text", headers=BYTES).status == 200
    download = box.download_url("signed file")
    assert fetch(server, download).body == b"text"
    assert fetch(server, sandbox.download_url("signed file")).status == 404
    by_host = {"Host": f"49983-{box.sandbox_id}.example.test"}
    assert fetch(server, download, headers=by_host).body == b"text"

    other_host = {"Host": f"49983-{sandbox.sandbox_id}.example.test"}
    for refused in (
        fetch(server, upload),
        fetch(server, download, "POST", body=b"", headers=BYTES),
        fetch(server, download.replace("signed", "other")),
        fetch(server, download + "&username=root"),
        fetch(server, download, headers=AS_ROOT),
        fetch(server, download, headers=other_host),
        fetch(server, "/files?path=signed+file"),
    ):
        assert refused.status == 401
    expired = fetch(server, box.download_url("signed file", use_signature_expiration=-10))
    assert expired.json() == {"code": 401, "message": "signature is already expired"}


def test_any_origin_may_call_envd_but_not_the_control_plane(server, box):
    origin = {"Origin": "https://app.example.test"}
    asked = origin | {"Access-Control-Request-Headers": "x-access-token"}
    preflight = server.request("OPTIONS", STAT, headers=asked, key=None)
    assert preflight.status == 204
    assert preflight.headers["Access-Control-Allow-Headers"] == "x-access-token"
    for response in (preflight, server.envd(box, "GET", "/files?path=missing", headers=origin)):
        assert response.headers["Access-Control-Allow-Origin"] == "*"
    control = server.request("OPTIONS", "/sandboxes", headers=asked, key=None)
    assert "Access-Control-Allow-Origin" not in control.headers


def client_ports(server):
    """Those of the connections for which the server has a descriptor."""
    held = set()
    for descriptor in Path(f"/proc/{server.process.pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            held.add(os.readlink(descriptor))
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
    return {int(row[2].split(":")[1], 16) for row in rows if f"socket:[{row[9]}]" in held}


def test_stalled_clients_block_nobody_and_vanished_ones_leave_nothing(server, box):
    def open_in_guest():
        """The files and watches that the agent holds for clients."""
        script = "ls -l /proc/1/fd | grep -c -e /tmp/stalled -e inotify; true"
        return int(run(server, box, script, AS_ROOT))

    run(server, box, "truncate -s 1G /tmp/stalled")
    held_before = open_in_guest()
    upload_headers = BYTES | {"Content-Length": "10000000"}
    with (
        server.connect() as download,
        send_head(server, box, "/files?path=/tmp/stalled-too", upload_headers) as upload,
        Stream(server, box, WATCH, {"path": "/usr"}) as watch,
        Command(server, box, shell("read never", stdin=True)) as command,
    ):
        clients = [download, upload.sock, watch.connection.sock, command.connection.sock]
        ports = {client.getsockname()[1] for client in clients}
        head = "".join(f"{name}: {value}\r\n" for name, value in routing(box).items())
        download.sendall(f"GET /files?path=/tmp/stalled HTTP/1.1\r\nHost: x\r\n{head}\r\n".encode())
        upload.send(bytes(500_000))
        wait_until(lambda: open_in_guest() >= held_before + 2, "both transfers to begin")
        assert box.files.read("/etc/passwd").startswith("root:")
        assert ports <= client_ports(server)
    wait_until(lambda: open_in_guest() == held_before, "the guest to let go")
    wait_until(lambda: not ports & client_ports(server), "the server to let go")
    assert box.commands.kill(command.pid)
