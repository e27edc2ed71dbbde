"""Clients that lack credentials, break limits, dawdle, or name what is not theirs to name.

Everything is sent to this suite's own servers, in its closed network namespace.
"""

import contextlib
import dataclasses
import http.client
import json
import re
import secrets
import select
import socket
import subprocess
import urllib.parse
from concurrent.futures import ThreadPoolExecutor

import pytest
from e2b import SandboxException

import envd
import oci
import overlaybd
from harness import API_KEY, PATIENCE, Server, free_port
from under_test import BINARY, CHECKOUT

ROUTES = json.loads(subprocess.check_output([BINARY, "routes"]))
MANUAL = (CHECKOUT / "docs/security.md").read_text()
OPEN = {
    (table, *route.split())
    for table, routes in re.findall(
        r"^\| (own|control|envd|interpreter) \| (.*?) \|", MANUAL, re.MULTILINE
    )
    for route in re.findall("`(.*?)`", routes)
}

CONNECTIONS, FAILURES = 150, 3
NAMED, ALLOWED, UNNAMED = "127.0.0.2", "127.0.0.3", "127.0.0.4"
PUBLIC, PRIVATE, NEIGHBOUR = "198.51.100.77", "10.77.0.1", "10.77.0.2"
GUEST_SECRET = "guest-" + secrets.token_hex(8)
GUEST_PORT = 8080
PORTS = {"ports": GUEST_PORT, "interpreter": 49999}

# Says what it was sent, and then sends a reply that nobody asked for.
ECHO = rf"""
import socket
listener = socket.create_server(("127.0.0.1", {GUEST_PORT}))
print("ready", flush=True)
while True:
    with listener.accept()[0] as peer:
        got = peer.recv(65536)
        head = b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n"
        peer.sendall(head % len(got) + got + head % 6 + b"forged")
"""


@pytest.fixture(scope="module")
def node(booted):
    settings = {
        "log.level": "debug",
        "pool.size": 0,
        "pool.spares": 0,
        "server.connections": CONNECTIONS,
        "server.failures_per_minute": FAILURES,
        "server.allow_private": f"{ALLOWED}/32",
        "image.insecure_registries": f"{NAMED}:*, {PUBLIC}:*, {PRIVATE}:*",
        "guest.env": f"FROM_OPERATOR={GUEST_SECRET}",
    }
    with contextlib.closing(Server(settings, copy_of=booted)) as started:
        started.environment["DOCKER_CONFIG"] = str(started.folder)
        started.start().request("GET", "/sandboxes")  # From here on this address is trusted.
        yield started


@pytest.fixture(scope="module")
def pair(node):
    """Two sandboxes with private ports."""
    private = {"network": {"allow_public_traffic": False}}
    with node.create(**private) as mine, node.create(**private) as other:
        yield mine, other


def logs_of(node):
    return node.log() + "".join(p.read_text(errors="replace") for p in node.data.glob("*.log"))


def connect(node, source):
    return socket.create_connection(("127.0.0.1", node.port), PATIENCE, (source, 0))


def reply_on(connection):
    reply = http.client.HTTPResponse(connection)
    reply.begin()
    return reply.status, reply.read().decode()


def ask(node, text, source="127.0.0.1"):
    with connect(node, source) as connection:
        connection.sendall(text.encode())
        return reply_on(connection)


def head(line, headers):
    fields = "".join(f"{name}: {value}\r\n" for name, value in ({"Host": "x"} | headers).items())
    return f"{line} HTTP/1.1\r\n{fields}\r\n"


# Credentials.


def wrong_credentials(table, path, mine, other):
    """All that a route must not accept, with the headers that lead there, and its refusal."""
    token, traffic = mine._envd_access_token, mine.traffic_access_token
    others = [other._envd_access_token, other.traffic_access_token]
    place = {"E2b-Sandbox-Id": mine.sandbox_id}
    header, right, wrong = "X-API-Key", API_KEY, [token, traffic]
    if table in PORTS:
        place["E2b-Sandbox-Port"] = PORTS[table]
    if table == "envd" or (table, path) == ("interpreter", "/execute"):
        header, right, wrong = "X-Access-Token", token, [*others, traffic, API_KEY]
    elif table in PORTS:
        header, right, wrong = "E2b-Traffic-Access-Token", traffic, [*others, token, API_KEY]
    else:
        place = {}
    elsewhere = {"X-API-Key": API_KEY, "X-Access-Token": token, "E2b-Traffic-Access-Token": traffic}
    del elsewhere[header]
    if table == "interpreter":  # all of it takes this one
        elsewhere.pop("X-Access-Token", None)
    guesses = [{header: each} for each in ["", right[:-1], right + "0", *wrong]]
    bearers = [{"Authorization": f"Bearer {each}"} for each in ("guess", wrong[0])]
    status = 403 if "Traffic" in header else 401
    return [place | each for each in [{}, elsewhere, *guesses, *bearers]], status


def test_every_route_but_the_listed_ones_refuses_all_but_its_own_credential(node, pair, faults):
    assert {route["table"] for route in ROUTES} == {
        "own",
        "control",
        "envd",
        "interpreter",
        "ports",
    }
    for route in ROUTES:
        table, method = route["table"], route["method"].replace("*", "GET")
        path = re.sub(r"\{\w+\}", pair[0].sandbox_id, route["path"]).replace("*", "0" * 64)
        cases, refusal = wrong_credentials(table, path, *pair)
        if (table, method, route["path"]) in OPEN:
            assert node.request(method, path, headers=cases[0], key=None).status not in (401, 403)
            continue
        with faults.trying(f"{method} {route['path']} of {table}", len(cases)):
            for headers in cases:
                # The body never comes, so it cannot have been waited for.
                status, _ = ask(node, head(f"{method} {path}", headers | {"Content-Length": 9}))
                assert status == refusal, headers
    assert all(sandbox.is_running() for sandbox in pair)


def test_a_signature_opens_only_what_was_signed(node, pair):
    mine, other = pair
    theirs = urllib.parse.urlsplit(other.upload_url("/tmp/signed"))
    target = f"{theirs.path}?{theirs.query}"
    place = {"E2b-Sandbox-Id": mine.sandbox_id}
    assert node.request("POST", target, headers=place, key=None).status == 401
    assert node.request("GET", target, key=None).status == 401

    template = node.request("POST", "/v3/templates", json={"name": "signed"}).json()["templateID"]
    url = node.request("GET", f"/templates/{template}/files/{'a' * 64}").json()["url"]
    target = url.removeprefix(node.url)
    for forged in (
        target.replace("a" * 64, "b" * 64),
        target.replace("expires=", "expires=1"),
        target[:-1],
        target + "0",
    ):
        assert node.request("PUT", forged, body=b"x", key=None).status in (401, 403), forged


def test_an_address_that_guesses_is_barred_and_no_other_is(node):
    def status(key, source):
        return ask(node, head("GET /sandboxes", {"X-API-Key": key}), source)[0]

    guesser, trainer = "127.0.1.1", "127.0.1.2"
    assert [status("guess", guesser) for _ in range(FAILURES)] == [401] * FAILURES
    assert any(status("guess", guesser) == 429 for _ in range(3))
    assert ask(node, head("GET /health", {}), guesser)[0] == 200
    assert status(API_KEY, trainer) == 200
    assert {status("stale", trainer) for _ in range(5 * FAILURES)} == {401}
    assert status(API_KEY, trainer) == 200


# Limits.


def create_with(**fields):
    return json.dumps({"templateID": "base"} | fields)


def start_with(**fields):
    return envd.frame(envd.shell("true") | fields).decode("latin-1")


CREATE, BUILD, START = "/v2/sandboxes", "/v2/templates/a/builds/b", "/process.Process/Start"
STAT, UPLOAD = "/filesystem.Filesystem/Stat", "/files?path=/tmp/limited"
PAST_LIMITS = {
    "headers are longer than 64 KiB": (431, CREATE, {"A": "a" * (64 << 10)}, ""),
    "more than 256 headers": (431, CREATE, {f"A{n}": "" for n in range(256)}, ""),
    "longer than 1048576 bytes": (413, CREATE, {"Content-Length": (1 << 20) + 1}, ""),
    "deeper than 64 levels": (400, CREATE, {}, '{"a":' * 65),
    "more than 65536 bytes": (400, CREATE, {}, create_with(metadata={"a": "a" * (64 << 10)})),
    "more than 524288 bytes": (400, CREATE, {}, create_with(envVars={"a": "a" * (512 << 10)})),
    "128 KiB": (400, CREATE, {}, create_with(envVars={"a": "a" * (128 << 10)})),
    "1024": (400, CREATE, {}, create_with(network={"denyOut": ["192.0.2.1"] * 1025})),
    "255": (400, CREATE, {"Idempotency-Key": "k" * 256}, create_with()),
    "at most 1000": (400, BUILD, {}, json.dumps({"steps": [{"type": "RUN"}] * 1001})),
    "longer than 16777216 bytes": (400, STAT, {"Content-Length": (16 << 20) + 1}, ""),
    "more than 524288 values": (400, STAT, {}, '{"a":[' + "0," * (512 << 10)),
    "longer than 16 MiB": (200, START, {}, "\0\1\0\0\1"),
    "tag is longer than 255 bytes": (200, START, {}, start_with(tag="t" * 256)),
    "4 MiB": (200, START, {}, start_with(process={"cmd": "a", "args": ["a" * 99_999] * 43})),
    "4096": (400, UPLOAD, {"X-Metadata-A": "a" * 4097}, "a"),
    "246": (400, UPLOAD, {"X-Metadata-" + "a" * 247: "a"}, "a"),
}


def test_what_is_past_a_limit_is_refused_with_that_limit(node, pair, faults):
    types = {START: envd.STREAM_TYPE, UPLOAD: "application/octet-stream"}
    for words, (status, path, headers, body) in PAST_LIMITS.items():
        known = {"X-API-Key": API_KEY} if path in (CREATE, BUILD) else envd.routing(pair[0])
        known["Content-Type"] = types.get(path, "application/json")
        with faults.trying(words):
            reply = node.request("POST", path, headers=known | headers, body=body or None)
            assert (reply.status, words.encode() in reply.body) == (status, True), reply.body


def test_slow_strangers_keep_nobody_out(node, pair, faults):
    beginnings = ["", "GET / HTTP/1.1\r\nA: ", head("GET /health", {"Content-Length": 9})]
    with (
        faults.trying("slow clients", 2 * CONNECTIONS),
        envd.Command(node, pair[0], envd.shell("read line; echo $line", stdin=True)) as command,
        contextlib.ExitStack() as strangers,
    ):
        for number in range(2 * CONNECTIONS):
            stranger = strangers.enter_context(connect(node, f"127.0.2.{number % 200 + 1}"))
            stranger.sendall(beginnings[number % len(beginnings)].encode())
        assert ask(node, head("GET /sandboxes", {"X-API-Key": API_KEY}), "127.0.3.1")[0] == 200
        pair[0].commands.send_stdin(command.pid, "unharmed\n")
        assert command.read() == b"unharmed\n"


@pytest.mark.faults
def test_a_request_that_dawdles_is_ended(node, pair, faults):
    def dawdle(beginning, drop):
        with node.connect() as connection:
            connection.sendall(beginning.encode())
            for _ in range(PATIENCE):
                if select.select([connection], [], [], 1)[0]:
                    return reply_on(connection)[0]
                connection.sendall(drop)

    sized = {"Content-Length": 9999, "X-API-Key": API_KEY}
    upload = envd.routing(pair[0]) | sized | {"Content-Type": "application/octet-stream"}
    beginnings = ["GET / HTTP/1.1\r\nA: ", head(f"POST {CREATE}", sized)]
    beginnings.append(head(f"POST {UPLOAD}", upload))
    with faults.trying("a slow head, body and upload", 3), ThreadPoolExecutor(3) as threads:
        assert list(threads.map(dawdle, beginnings, [b"a", b" ", b""])) == [408, 400, 504]


@pytest.mark.faults
def test_an_upload_holds_only_so_many_files(node, pair):
    part = b'--b\r\nContent-Disposition: form-data; name="file"; filename="/tmp/many"\r\n\r\n\r\n'
    headers = {"Content-Type": "multipart/form-data; boundary=b"}
    reply = node.envd(pair[0], "POST", "/files", headers=headers, body=part * 10_001 + b"--b--\r\n")
    assert (reply.status, "10000" in reply.json()["message"]) == (400, True), reply.body


# Smuggling, and names.


def test_nothing_is_smuggled_to_a_guest_or_from_it(node, pair, faults):
    mine = pair[0]
    mine.files.write("echo.py", ECHO)
    assert "ready" in next(iter(mine.commands.run("python3 echo.py", background=True)))[0]
    way = {"Host": mine.get_host(GUEST_PORT), "E2b-Traffic-Access-Token": mine.traffic_access_token}
    hidden = head("GET /hidden", {})

    with faults.trying("a second reply from the guest"), node.connect() as connection:
        credentials = {"X-API-Key": API_KEY, "X-Access-Token": mine._envd_access_token}
        connection.sendall(head("GET /", way | credentials).encode())
        seen = reply_on(connection)[1]
        assert seen.startswith("GET / HTTP/1.1")
        for secret in *credentials.values(), mine.traffic_access_token:
            assert secret not in seen
        connection.sendall(head("GET /health", {}).encode())
        assert reply_on(connection) == (200, '{"status":"ok"}')
    assert "X-API-Key: its own" in ask(node, head("GET /", way | {"X-API-Key": "its own"}))[1]

    for trick in {"Connection": "Content-Length"}, {"Connection": "Upgrade", "Upgrade": "h2c"}:
        with faults.trying(f"a body that is a request, with {trick}"):
            length = {"Content-Length": len(hidden)}
            seen = ask(node, head("POST /", way | trick | length) + hidden)[1]
            assert f"Content-Length: {len(hidden)}\r\n\r\n" in seen and "h2c" not in seen
    chunked = {"Transfer-Encoding": "chunked"}
    for framing in chunked | {"Content-Length": 5}, {"Transfer-Encoding": "chunked, identity"}:
        with faults.trying(f"the framing {framing}"), node.connect() as connection:
            connection.sendall((head("POST /", way | framing) + "0\r\n\r\n" + hidden).encode())
            assert reply_on(connection)[0] == 400
            assert connection.recv(1) == b""


NAMES = ["../../../planted", "..", "a\nFORGED line", "a\r\nX-Forged: 1", "'\"; --", "%s%n\x1b[2J"]


def test_names_stay_text(node, pair, faults):
    mine = pair[0]
    for name in NAMES:
        escaped = urllib.parse.quote(name, safe="")
        replies = [
            node.request(route["method"], re.sub(r"\{\w+\}", escaped, route["path"]))
            for route in ROUTES
            if "{" in route["path"] and "tenant" not in route["path"]
        ]
        replies += [
            node.request("PUT", f"/ramet/v1/build-files/{escaped}?expires=1", body=b"x"),
            node.request("POST", CREATE, json={"templateID": name}),
            node.request("POST", "/ramet/v1/images", json={"image": name}),
            node.request("POST", "/v3/templates", json={"name": name}),
            node.request("POST", f"/sandboxes/{mine.sandbox_id}/snapshots", json={"name": name}),
            node.envd(mine, "GET", f"/files?path=/tmp/{escaped}x&username={escaped}"),
        ]
        with faults.trying(f"the name {name!r}", len(replies)):
            for reply in replies:
                assert 400 <= reply.status < 500, reply.body
                assert "X-Forged" not in reply.headers and reply.json()["message"]

    awkward = {name: name for name in NAMES}
    with node.create(metadata=awkward) as labelled:
        assert labelled.get_info().metadata == awkward
    assert not re.search(r"^FORGED|[\r\x1b]", logs_of(node), re.MULTILINE)
    assert not list(node.folder.rglob("planted*")) + list(node.folder.parent.glob("planted*"))


# Addresses that a client supplies.


@pytest.fixture
def bystander():
    """The address of a service of the host's, to which nothing may connect."""
    with socket.create_server((UNNAMED, 0)) as listener:
        yield f"{UNNAMED}:{listener.getsockname()[1]}"
        assert not select.select([listener], [], [], 0)[0], "the server connected to it"


def refusal(node, image):
    reply = node.request("POST", CREATE, json={"templateID": image})
    return reply.status, reply.json()["message"]


def assert_barred(node, image, status=403):
    found, message = refusal(node, image)
    assert (found, "server.allow_private" in message) == (status, True), message


def serving(image, blobs):
    """A registry of one image, which answers for its layers as it is told."""

    def answer(request):
        if "/manifests/" in request.path:
            return 200, {}, image.manifest.content
        return (200, {}, image.config.content) if image.config.hex in request.path else blobs

    return answer


def test_a_registry_cannot_be_or_lead_to_a_service_of_the_host(node, web, bystander, faults):
    port = bystander.partition(":")[2]
    for host in UNNAMED, "2130706436", "0x7f.4", "[::ffff:7f00:4]", "localhost", "a.localhost":
        with faults.trying(f"a registry at {host}"):
            assert_barred(node, f"{host}:{port}/app")

    url = f"http://{bystander}/"
    redirect = 307, {"Location": url}, b""
    for reply in redirect, (401, {"WWW-Authenticate": f'Bearer realm="{url}"'}, b""):
        with faults.trying(f"a registry that answers {reply}"):
            assert_barred(node, f"{web(lambda _, reply=reply: reply, NAMED).address}/app")

    layer = oci.layer({"a": "b"})
    with faults.trying("a layer that is redirected"):
        assert_barred(node, f"{web(serving(oci.Image([layer]), redirect), NAMED).address}/app")

    lazy = oci.layer(overlaybd.lsmt({0: b"x" * 4096}, 1 << 20), None)
    lazy = dataclasses.replace(lazy, media_type="application/vnd.overlaybd.layer")
    with faults.trying("a range that the store is redirected for"):
        front = web(serving(oci.Image([lazy]), redirect), NAMED)
        assert_barred(node, f"{front.address}/app", 502)
        assert front.requests[-1].headers["Range"]

    foreign = oci.Image([layer])
    manifest = json.loads(foreign.manifest.content)
    manifest["layers"][0] |= {"urls": [url], "mediaType": oci.OCI + "layer.nondistributable.v1.tar"}
    foreign.manifest = oci.document(manifest, foreign.manifest.media_type)
    with faults.trying("a foreign layer"):
        front = web(serving(foreign, (404, {}, b"")), NAMED)
        assert refusal(node, f"{front.address}/app")[0] == 404


def test_an_image_past_a_limit_is_refused_before_its_layers(node, web, faults):
    layer = oci.layer({"a": "b"})
    for words, status, image in [
        ("1 to 256", 400, oci.Image([layer] * 257)),
        ("4 MiB", 413, oci.Image([layer], Labels={"a": "a" * (4 << 20)})),
        ("120 KiB", 413, oci.Image([layer], Env=["A=" + "a" * (120 << 10)])),
    ]:
        with faults.trying(words):
            front = web(serving(image, (404, {}, b"")), NAMED)
            found, message = refusal(node, f"{front.address}/app")
            assert (found, words in message) == (status, True), message


@pytest.fixture
def networks():
    """Makes this namespace answer for an address of the internet, and two of a company."""

    def change(verb):
        for address in PUBLIC, PRIVATE, NEIGHBOUR:
            subprocess.run(["ip", "route", verb, "local", address, "dev", "lo"], check=True)

    change("add")
    yield
    change("delete")


def test_what_the_operator_names_is_within_reach(node, networks, web):
    def leading(start, end):
        storage = web(lambda _: (404, {}, b""), end)
        front = web(lambda _: (307, {"Location": f"http://{storage.address}/"}, b""), start)
        return refusal(node, f"{front.address}/app")[0], len(storage.requests)

    assert leading(PUBLIC, ALLOWED) == (404, 1)
    assert leading(PRIVATE, NEIGHBOUR) == (404, 1)
    assert leading(PUBLIC, NEIGHBOUR) == (403, 0)
    assert leading(PRIVATE, UNNAMED) == (403, 0)


def test_a_bad_list_of_private_hosts_stops_the_server(unstarted):
    result = unstarted.run(*unstarted.serve_arguments(), "--set", "server.allow_private=http://a")
    assert result.returncode == 1 and "server.allow_private: expected" in result.stderr


# Secrets.


def test_no_secret_reaches_a_log(node, pair, web):
    mine = pair[0]
    secret = "hush" + secrets.token_hex(6)
    signed = mine.download_url("/no/such/file", use_signature_expiration=60)
    signature = urllib.parse.parse_qs(urllib.parse.urlsplit(signed).query)["signature"][0]
    node.request("GET", signed[signed.index("/files") :], key=None)
    node.request("GET", f"/sandboxes?key={secret}", key=secret)
    node.request("GET", f"/{secret}", headers={"Host": mine.get_host(1)})
    node.envd(mine, "GET", "/envs", headers={"X-Access-Token": secret})

    with node.create(envs={"GIVEN": secret}) as sandbox:
        assert envd.run(node, sandbox, "echo $GIVEN $FROM_OPERATOR").split() == [
            secret.encode(),
            GUEST_SECRET.encode(),
        ]
        with pytest.raises(SandboxException):
            sandbox.commands.run(f"echo {secret}", envs={"A": secret}, cwd="/no/such/folder")
    for body in f'{{"envVars": {{"A": {secret}}}}}', create_with(envVars={f"A={secret}": secret}):
        assert node.request("POST", CREATE, body=body).status == 400

    def quoting(request):
        """Fails with the words of a careless server, on the second time round."""
        given = request.headers["Authorization"]
        if request.path.startswith("/token"):
            return 200, {}, json.dumps({"token": secret}).encode()
        if not given:
            return 401, {"WWW-Authenticate": f'Bearer realm="http://{front.address}/token"'}, b""
        words = json.dumps({"errors": [{"message": f"bad {given}"}]}).encode()
        return 500, {"Retry-After": "9999"}, words

    front = web(quoting, NAMED)
    nowhere = f"http://{NAMED}:{free_port()}/?signature={secret}"
    broken = web(lambda _: (307, {"Location": nowhere}, b""), NAMED)
    (node.folder / "config.json").write_text(
        json.dumps({"auths": {front.address: {"auth": oci.basic("operator", secret)}}})
    )
    assert refusal(node, f"{front.address}/app")[0] == 502
    assert refusal(node, f"{broken.address}/app")[0] == 502
    assert refusal(node, f"user:{secret}@{front.address}/app")[0] == 400
    login = {"image": f"{front.address}/app", "username": "client", "password": secret}
    assert b"HTTP 500" in node.request("POST", "/ramet/v1/images", json=login).body

    logs = logs_of(node)
    assert " debug " in logs and "the registry failed" in logs
    tokens = [mine._envd_access_token, mine.traffic_access_token, signature[3:23]]
    logins = [oci.basic(name, secret) for name in ("operator", "client")]
    for each in [API_KEY, secret, GUEST_SECRET, *tokens, *logins]:
        assert each not in logs, [line for line in logs.splitlines() if each in line]


def test_a_bucket_that_refuses_gets_no_credential_logged(fresh_server, web):
    def refuse(request):
        quoted = f"{request.headers['Authorization']} {request.headers['X-Amz-Security-Token']}"
        return 403, {}, f"<Code>InvalidToken</Code><Message>{quoted}</Message>".encode()

    bucket = web(refuse)
    names = "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"
    credentials = {name: secrets.token_hex(8) for name in names}
    settings = {"store.remote": "s3://bucket", "store.s3_endpoint": f"http://{bucket.address}"}
    server = fresh_server(start=False, log_level="debug", **settings)
    server.environment |= credentials
    result = server.run(*server.serve_arguments())
    logs = result.stderr + logs_of(server)
    assert "InvalidToken" in logs
    assert not [each for each in [*credentials.values(), "Signature="] if each in logs]
