"""Metrics, logs, spans, the census and webhooks, as the programs that consume them see them."""

import base64
import contextlib
import hashlib
import json
import re
import secrets
import subprocess
from datetime import UTC, datetime
from types import SimpleNamespace
from urllib.parse import parse_qs, urlsplit

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span
from standardwebhooks import Webhook, WebhookVerificationError

from harness import API_KEY, AWAKE, PATIENCE, Server, wait_until
from receiver import HANG, Receiver
from under_test import CHECKOUT

PROMTOOL = CHECKOUT / "build/promtool"
WEBHOOKS = "/ramet/v1/webhooks"
RESIDENCIES = ("running", "parked", "stored")


@pytest.fixture(scope="module")
def receiver():
    with contextlib.closing(Receiver()) as started:
        yield started


@pytest.fixture(scope="module")
def module_node(booted, receiver):
    settings = {
        "log.format": "json",
        "log.level": "debug",
        "otlp.endpoint": receiver.url,
        "otlp.headers": "Authorization=Bearer%20collector-secret, x-team=a=b",
        "server.allow_private": receiver.address,
        "pool.size": 1,
        "pool.spares": 1,
        "idle.store_after": "1h",
    }
    with contextlib.closing(Server(settings, copy_of=booted)) as started:
        yield started.start()


@pytest.fixture
def node(module_node):
    yield module_node
    for webhook in ask(module_node, "GET", WEBHOOKS):
        ask(module_node, "DELETE", f"{WEBHOOKS}/{webhook['webhookID']}", 204)
    module_node.check_sanitizers()


def ask(node, method, path, status=200, **options):
    response = node.request(method, path, **options)
    assert response.status == status, response.body
    return response.json() if response.body else None


def new_tenant(node):
    name = "t" + secrets.token_hex(6)
    keys = {
        role: ask(node, "POST", "/ramet/v1/keys", 201, json={"tenant": name, "role": role})["key"]
        for role in ("admin", "viewer")
    }
    return SimpleNamespace(name=name, **keys)


# Metrics and the census


def scrape(node, key=API_KEY):
    response = node.request("GET", "/metrics", key=None, headers={"Authorization": f"Bearer {key}"})
    assert response.status == 200, response.body
    assert response.headers["Content-Type"].startswith("text/plain; version=0.0.4")
    return response.body.decode()


def figures(node, key=API_KEY):
    lines = [line.rsplit(" ", 1) for line in scrape(node, key).splitlines() if line[0] != "#"]
    values = {series: float(value) for series, value in lines}
    assert len(values) == len(lines), "a series is there twice"
    return values


def census(node, key=API_KEY, query=""):
    return ask(node, "GET", f"/ramet/v1/census{query}", key=key)


def test_figures_follow_a_tenants_sandbox_and_show_no_other(node):
    ours, theirs = new_tenant(node), new_tenant(node)

    def counts(key):
        now, values = census(node, key)[-1], figures(node, key)
        tenant = ours.name if key == ours.viewer else theirs.name
        for each in RESIDENCIES:
            series = f'ramet_tenant_sandboxes{{residency="{each}",tenant="{tenant}"}}'
            assert values[series] == now[each]["count"]
        return [now[each]["count"] for each in RESIDENCIES]

    def was_seen_running():
        return any(row["running"]["memory"] > 1 << 20 for row in census(node, ours.viewer)[:-1])

    sandbox = node.create(api_key=ours.admin, metadata=AWAKE)
    assert (counts(ours.viewer), counts(theirs.viewer)) == ([1, 0, 0], [0, 0, 0])
    assert "cpu_count" in node.envd(sandbox, "GET", "/metrics").json()
    wait_until(was_seen_running, "the census to have its memory")

    sandbox.pause()
    assert counts(ours.viewer) == [0, 1, 0]
    now = census(node, query=f"?tenant={ours.name}")[-1]
    assert now["running"]["memory"] == 0 < now["parked"]["memory"]
    sandbox.connect().pause(keep_memory=False)
    assert counts(ours.viewer) == [0, 0, 1]
    sandbox.kill()
    assert counts(ours.viewer) == [0, 0, 0]

    rows = census(node, ours.viewer)
    times = [row["time"] for row in rows]
    assert times == sorted(set(times)) and was_seen_running()
    assert all(rows[-1][each]["memory"] == 0 for each in RESIDENCIES)
    assert census(node, ours.viewer, f"?after={times[-2]}")[0]["time"] > times[-2]

    ended = f'ramet_tenant_sandboxes_ended_total{{reason="killed",tenant="{ours.name}"}}'
    assert figures(node, ours.viewer)[ended] == figures(node)[ended] == 1
    assert all(series.startswith("ramet_tenant_") for series in figures(node, theirs.admin))
    watcher = ask(node, "POST", "/ramet/v1/keys", 201, json={"role": "viewer"})["key"]
    assert figures(node, watcher)['ramet_sandboxes_ended_total{reason="killed"}'] >= 1
    assert ours.name not in scrape(node, theirs.admin) + scrape(node, watcher)
    for path in ("/metrics", "/ramet/v1/census"):
        ask(node, "GET", f"{path}?tenant={ours.name}", 404, key=theirs.admin)


def test_only_metrics_take_a_bearer(node):
    ask(node, "GET", "/metrics", 401, key=None)
    ask(node, "GET", "/metrics", 401, key=None, headers={"Authorization": "Bearer wrong"})
    ask(node, "GET", "/sandboxes", 401, key=None, headers={"Authorization": f"Bearer {API_KEY}"})
    assert node.request("GET", "/metrics").status == 200


def test_what_clients_make_up_adds_no_series(node):
    def make_up():
        word = secrets.token_hex(8)
        node.request("GET", f"/{word}")
        node.request("GET", f"/sandboxes/{word}")
        node.request("PURGE", f"/{word}")
        for port in ("49983", "8080"):
            node.request(
                "GET", f"/{word}", headers={"E2b-Sandbox-Id": word, "E2b-Sandbox-Port": port}
            )
        return word

    series = 'ramet_http_requests_total{plane="port",method="GET",route="/*",code="5xx"}'
    words = [make_up() for _ in range(3)]
    wait_until(lambda: figures(node).get(series) == 3, "the requests to be counted")
    assert not [word for word in words if word in scrape(node)]
    assert "PURGE" not in scrape(node)


# Logs


def log_lines(node, **wanted):
    lines = [json.loads(line) for line in node.log().rpartition("\n")[0].splitlines()]
    return [line for line in lines if wanted.items() <= line.items()]


def line_of(node, request_id):
    found = wait_until(lambda: log_lines(node, message="request", requestID=request_id), "its line")
    assert len(found) == 1
    return found[0]


def test_a_request_has_an_id_and_one_line(node):
    created = node.request(
        "POST", "/sandboxes", json={"templateID": "base"}, headers={"X-Request-Id": "mine/1"}
    )
    assert created.headers.get_all("X-Request-Id") == ["mine/1"]
    expected = {"level": "info", "method": "POST", "path": "/sandboxes", "status": 201}
    assert (expected | {"tenant": "default"}).items() <= line_of(node, "mine/1").items()

    sandbox_id = created.json()["sandboxID"]
    killed = node.request("DELETE", f"/sandboxes/{sandbox_id}").headers["X-Request-Id"]
    assert log_lines(node, requestID=killed, message=f"sandbox {sandbox_id} ended: killed")

    for odd in (None, "", "two words", 'quote"', "x" * 129):
        made = node.request("GET", "/health", headers={"X-Request-Id": odd}).headers["X-Request-Id"]
        assert re.fullmatch("[0-9a-f]{32}", made)
        assert line_of(node, made)["level"] == "debug"

    with node.connect() as connection:
        connection.sendall(b"not HTTP\r\n\r\n")
        refused = re.search(rb"X-Request-Id: (\w+)", connection.makefile("rb").read())
    assert line_of(node, refused[1].decode())["status"] == 400


def test_the_log_holds_no_secret(node):
    with node.create() as sandbox:
        url = urlsplit(sandbox.download_url("/etc/hostname"))
        fetched = node.request("GET", f"{url.path}?{url.query}", key=None)
        assert fetched.status == 200
        port = {"E2b-Sandbox-Id": sandbox.sandbox_id, "E2b-Sandbox-Port": "8080"}
        visited = node.request("GET", "/reset/hush-path?code=hush-query", headers=port)
        broken = node.request("POST", "/sandboxes", body='{"envVars": {"A": hush}}')
    assert line_of(node, fetched.headers["X-Request-Id"])["path"] == "/files"
    assert line_of(node, visited.headers["X-Request-Id"])["sandboxID"] == sandbox.sandbox_id
    assert line_of(node, broken.headers["X-Request-Id"])["status"] == 400
    signature = parse_qs(url.query)["signature"][0]
    for secret in (API_KEY, sandbox._envd_access_token, signature, "hush", "collector-secret"):
        assert secret not in node.log()


# Spans


def spans_of(receiver, trace_id):
    requests = [ExportTraceServiceRequest.FromString(p.body) for p in receiver.at("/v1/traces")]
    return [
        span
        for request in requests
        for span in request.resource_spans[0].scope_spans[0].spans
        if span.trace_id.hex() == trace_id
    ]


def attributes(holder):
    values = {pair.key: pair.value for pair in holder.attributes}
    return {key: getattr(value, value.WhichOneof("value")) for key, value in values.items()}


def whole_trace(receiver, trace_id):
    """A request's span is the last of its trace to end."""
    wait_until(
        lambda: Span.SPAN_KIND_SERVER in [s.kind for s in spans_of(receiver, trace_id)], "it"
    )
    return spans_of(receiver, trace_id)


def test_spans_continue_a_callers_trace(node, receiver):
    sampled, unsampled, parent = secrets.token_hex(16), secrets.token_hex(16), secrets.token_hex(8)
    with node.create(metadata=AWAKE) as sandbox:
        path = f"/sandboxes/{sandbox.sandbox_id}"
        ask(node, "GET", path, headers={"traceparent": f"00-{unsampled}-{parent}-00"})
        headers = {"traceparent": f"00-{sampled}-{parent}-01", "tracestate": "vendor=1"}
        forks = ask(node, "POST", f"{path}/fork", 201, json={"count": 2}, headers=headers)
        children = {fork["sandbox"]["sandboxID"] for fork in forks}
        for child in children:
            ask(node, "DELETE", f"/sandboxes/{child}", 204)

    *steps, root = whole_trace(receiver, sampled)
    assert (root.name, root.parent_span_id.hex()) == ("POST /sandboxes/{sandboxID}/fork", parent)
    assert root.trace_state == "vendor=1"
    assert attributes(root)["http.response.status_code"] == 201
    assert abs(root.start_time_unix_nano / 1e9 - datetime.now(UTC).timestamp()) < 3600
    by_id = {span.span_id: span for span in [root, *steps]}
    for step in steps:
        above = by_id[step.parent_span_id]
        assert above.start_time_unix_nano <= step.start_time_unix_nano
        assert step.start_time_unix_nano <= step.end_time_unix_nano <= above.end_time_unix_nano
    assert {"fork", "capture", "create", "queue", "restore", "greet"} <= {s.name for s in steps}
    assert {attributes(s)["ramet.sandbox.id"] for s in steps if s.name == "restore"} == children

    assert spans_of(receiver, unsampled) == []
    assert log_lines(node, traceID=unsampled, message="request")
    post = receiver.at("/v1/traces")[0]
    sent = {"authorization": "Bearer collector-secret", "x-team": "a=b"}
    assert (sent | {"content-type": "application/x-protobuf"}).items() <= post.headers.items()
    resource = ExportTraceServiceRequest.FromString(post.body).resource_spans[0].resource
    assert attributes(resource)["service.name"] == "ramet"


def test_a_request_with_no_usable_parent_begins_a_trace(node, receiver):
    with node.connect() as connection:
        connection.sendall(
            b"GET /caf\xe9 HTTP/1.1\r\nHost: h\r\nX-Request-Id: latin\r\n"
            b"traceparent: 00-zz-zz-01\r\nConnection: close\r\n\r\n"
        )
        made = re.search(rb"X-Request-Id: (\w+)", connection.makefile("rb").read())[1].decode()
    listed = node.request("GET", "/sandboxes", headers={"traceparent": "00-zz-zz-01"})
    [span] = whole_trace(receiver, line_of(node, listed.headers["X-Request-Id"])["traceID"])
    assert (span.name, span.parent_span_id) == ("GET /sandboxes", b"")
    assert line_of(node, made)["status"] in (400, 401)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"otlp_endpoint": "collector:4318"}, "otlp.endpoint: it must begin with http"),
        ({"otlp_endpoint": "http://127.0.0.1:1", "otlp_headers": "hush"}, "otlp.headers: entry 1"),
    ],
)
def test_a_bad_collector_stops_the_start(fresh_server, settings, cause):
    server = fresh_server(empty=True, start=False, log_format="json", **settings)
    result = server.run(*server.serve_arguments())
    assert result.returncode == 1
    assert cause in json.loads(result.stderr.splitlines()[-1])["message"]
    assert "hush" not in result.stderr


# Webhooks


def subscribe(node, receiver, key=API_KEY, answer=None, **settings):
    path = "/" + secrets.token_hex(8)
    if answer:
        receiver.answers[path] = answer
    webhook = ask(
        node, "POST", WEBHOOKS, 201, key=key, json={"url": receiver.url + path} | settings
    )
    return SimpleNamespace(path=path, route=f"{WEBHOOKS}/{webhook['webhookID']}", **webhook)


def test_a_sandboxs_life_is_told_signed_and_in_order(node, receiver):
    ours, theirs = new_tenant(node), new_tenant(node)
    dead = subscribe(node, receiver, ours.admin, answer=lambda _: HANG)
    everything = subscribe(node, receiver, ours.admin)
    ends = subscribe(node, receiver, ours.admin, events=["sandbox.lifecycle.killed"])
    foreign = subscribe(node, receiver, theirs.admin)

    sandbox = node.create(api_key=ours.admin, metadata={"job": 'é"\n'}, envs={"A": "hush"})
    sandbox.pause()
    sandbox.connect()
    snapshot = sandbox.create_snapshot().snapshot_id
    rollback = f"/ramet/v1/sandboxes/{sandbox.sandbox_id}/rollback"
    assert (
        node.request("POST", rollback, key=ours.admin, json={"snapshotID": snapshot}).status < 300
    )
    sandbox.set_timeout(0)

    posts = receiver.wait_for(everything.path, 7)
    events = [Webhook(everything.signatureSecret).verify(p.body, p.headers) for p in posts]
    expected = ["created", "paused", "resumed", "checkpointed", "rolled_back", "updated", "killed"]
    assert [event["type"] for event in events] == [f"sandbox.lifecycle.{e}" for e in expected]
    for event, post in zip(events, posts, strict=True):
        assert (event["sandbox_id"], event["sandbox_team_id"]) == (sandbox.sandbox_id, ours.name)
        assert event["event_data"]["sandbox_metadata"] == {"job": 'é"\n'}
        assert event["id"] == post.headers["webhook-id"] and b"hush" not in post.body
    with pytest.raises(WebhookVerificationError):
        Webhook(ends.signatureSecret).verify(posts[0].body, posts[0].headers)

    [end] = receiver.wait_for(ends.path, 1)
    assert end.json() == events[-1] and end.json()["event_data"]["kill_reason"] == "timeout"
    assert ask(node, "GET", dead.route, key=ours.admin)["pending"] == 7
    assert ask(node, "GET", foreign.route)["pending"] == 0 and receiver.at(foreign.path) == []
    assert len(ask(node, "GET", WEBHOOKS, key=theirs.admin)) == 1
    for method, suffix in [("GET", ""), ("PATCH", ""), ("DELETE", ""), ("POST", "/test")]:
        ask(node, method, everything.route + suffix, 404, key=theirs.admin)
        ask(node, method, everything.route + suffix, 403, key=ours.viewer)


def test_approvals_are_told_and_counted(node, receiver):
    tenant = new_tenant(node)
    webhook = subscribe(node, receiver, tenant.admin)
    rules = [{"action": "create", "match": "*", "effect": "ask"}]
    policy = f"/ramet/v1/tenants/{tenant.name}/policy"
    assert node.request("PUT", policy, json={"rules": rules}).status == 200

    with node.connect() as waiting:
        body = '{"templateID": "base"}'
        head = f"Host: h\r\nX-API-Key: {tenant.admin}\r\nContent-Length: {len(body)}"
        waiting.sendall(f"POST /sandboxes HTTP/1.1\r\n{head}\r\n\r\n{body}".encode())
        asked = receiver.wait_for(webhook.path, 2)[1].json()
        assert figures(node)["ramet_approvals_pending"] == 1
        route = f"/ramet/v1/approvals/{asked['event_data']['approvalID']}"
        assert node.request("POST", route, json={"approve": False}).status < 300
        assert b" 403 " in waiting.recv(1000)
    events = [post.json() for post in receiver.wait_for(webhook.path, 3)]
    expected = ["policy.updated", "approval.requested", "approval.decided"]
    assert [event["type"] for event in events] == expected
    assert events[2]["event_data"]["state"] == "denied"
    values = figures(node)
    assert values['ramet_approvals_total{outcome="denied"}'] == 1
    assert values["ramet_approvals_pending"] == 0


def test_e2bs_routes_and_signature_work_too(node, receiver):
    secret = "a secret of the client's own"
    settings = {"name": "n", "url": f"{receiver.url}/e2b", "signatureSecret": secret}
    webhook = ask(node, "POST", "/events/webhooks", 201, json=settings)
    assert secret not in json.dumps([webhook, ask(node, "GET", "/events/webhooks")])
    ask(node, "POST", f"{WEBHOOKS}/{webhook['id']}/test", 202)

    [post] = receiver.wait_for("/e2b", 1)
    digest = base64.b64encode(hashlib.sha256(secret.encode() + post.body).digest())
    assert post.headers["e2b-signature"] == digest.decode().rstrip("=")
    assert post.headers["e2b-webhook-id"] == webhook["id"]
    assert Webhook(secret.encode()).verify(post.body, post.headers)["type"] == "webhook.test"

    route = f"/events/webhooks/{webhook['id']}"
    changed = ask(node, "PATCH", route, json={"enabled": False})
    assert (changed["enabled"], changed["name"], changed["teamId"]) == (False, "n", "default")
    ask(node, "POST", f"{WEBHOOKS}/{webhook['id']}/test", 409)
    ask(node, "DELETE", route)
    ask(node, "GET", route, 404)


def test_bad_webhooks_name_their_cause(node, receiver):
    for settings, cause in [
        ({"url": None}, '"url"'),
        ({"url": receiver.address}, "must begin with http"),
        ({"url": f"{receiver.url}/a b\r\nX: y"}, '"url"'),
        ({"url": f"{receiver.url}/{'a' * 2048}"}, "at most 2048"),
        ({"events": ["sandbox.lifecycle"]}, "there are sandbox.lifecycle.created"),
        ({"signatureSecret": "short"}, "at least 16 bytes"),
        ({"signatureSecret": "whsec_" + "!" * 40}, "base64"),
        ({"tenant": "No Name"}, "not a tenant's name"),
    ]:
        refusal = ask(node, "POST", WEBHOOKS, 400, json={"url": receiver.url} | settings)
        assert cause in refusal["message"]
    assert ask(node, "GET", WEBHOOKS) == []
    for _ in range(16):
        subscribe(node, receiver)
    assert "16" in ask(node, "POST", WEBHOOKS, 409, json={"url": receiver.url})["message"]


def test_a_private_address_needs_the_operators_leave(node, receiver):
    with contextlib.closing(Receiver()) as unlisted:
        refusal = ask(node, "POST", WEBHOOKS, 400, json={"url": unlisted.url})
        assert "server.allow_private" in refusal["message"]
        added = node.run("webhook", "add", f"http://localhost:{unlisted.port}/")
        tested = node.run("webhook", "test", added.stdout.split()[0])
        assert tested.returncode == 1 and "server.allow_private" in tested.stderr
        assert unlisted.posts == []

    moved = subscribe(node, receiver, answer=lambda _: 307)
    assert "answered 307" in node.run("webhook", "test", moved.webhookID).stderr
    assert receiver.at("/elsewhere") == []


def test_the_command_manages_webhooks(node, receiver):
    url = f"{receiver.url}/hush-cli"
    webhook_id, secret = node.run("webhook", "add", url, "approval.decided").stdout.split()
    assert node.run("webhook", "test", webhook_id).returncode == 0
    [post] = receiver.at("/hush-cli")
    Webhook(secret).verify(post.body, post.headers)
    assert node.run("webhook", "disable", webhook_id).returncode == 0
    assert node.run("webhook", "ls").stdout.split()[::2] == [webhook_id, "disabled", url]
    [listed] = json.loads(node.run("webhook", "ls", "--json").stdout)
    assert listed["events"] == ["approval.decided"] and "signatureSecret" not in listed
    assert node.run("webhook", "rm", webhook_id).returncode == 0
    assert "was not found" in node.run("webhook", "rm", webhook_id).stderr

    trail = ask(node, "GET", "/ramet/v1/audit?order=desc&limit=3")
    assert [r["action"] for r in trail] == ["webhook.delete", "webhook.change", "webhook.create"]
    assert "hush" not in json.dumps(trail) + node.log() and secret not in json.dumps(trail)


def test_events_outlive_the_server_and_are_given_up_in_the_end(node, receiver):
    down = subscribe(node, receiver, answer=lambda _: 503)
    picky = subscribe(node, receiver, answer=lambda body: 500 if b".created" in body else 200)
    kept, lost = node.create(metadata=AWAKE), node.create(metadata=AWAKE)
    kept.pause()
    assert receiver.wait_for(picky.path, 1)[0].json()["type"] == "sandbox.lifecycle.paused"
    refused = receiver.wait_for(picky.path, 3, status=500)
    assert len({post.headers["webhook-id"] for post in refused}) == 2
    assert len({post.body for post in refused}) == 2
    assert ask(node, "GET", down.route)["lastError"] == "the receiver answered 503"

    # The store takes the running sandbox with it, and only the next server can tell of that.
    [store] = [p for p in node.processes() if p.arguments[1:2] == ("store",)]
    node.kill()
    subprocess.run(["kill", "-KILL", str(store.pid)], check=True)
    del receiver.answers[down.path]
    node.start()
    events = [post.json() for post in receiver.wait_for(down.path, 4)]
    ends = [event for event in events if event["type"] == "sandbox.lifecycle.killed"]
    assert len({event["id"] for event in events}) == 4
    assert [(end["sandbox_id"], end["event_data"]["kill_reason"]) for end in ends] == [
        (lost.sandbox_id, "host_fault")
    ]
    assert sum(census(node)[-1][each]["count"] for each in RESIDENCIES) == 1
    assert figures(node)['ramet_sandboxes_ended_total{reason="host_fault"}'] == 1

    node.settings["webhook.retry_for"] = "0s"
    node.restart()
    wait_until(lambda: ask(node, "GET", picky.route)["dropped"] == 2, "the two to be given up")
    assert ask(node, "GET", picky.route)["pending"] == 0
    kept.kill()
    for line in (node.data / "store.log").read_text().splitlines()[-1:]:
        assert "message" in json.loads(line)


def test_promtool_accepts_the_metrics(node):
    if not PROMTOOL.exists():
        pytest.skip("promtool is not installed; `make promtool` fetches it")
    node.create().kill()
    values = figures(node)
    for series in [
        'ramet_operation_duration_seconds_count{operation="create",origin="request"}',
        'ramet_tenant_sandboxes_created_total{tenant="default"}',
        "ramet_audit_records_total",
        "ramet_cache_limit_bytes",
        "ramet_host_memory_bytes",
        "ramet_store_up",
    ]:
        assert values[series] > 0
    checked = subprocess.run(
        [PROMTOOL, "check", "metrics"],
        input=scrape(node),
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert (checked.returncode, checked.stdout + checked.stderr) == (0, "")
