"""Metrics, logs and the list of templates, which must wake nothing."""

import json
from datetime import UTC, datetime, timedelta

import pytest
from e2b import CommandExitException
from e2b.api.client.models import SandboxLogs, SandboxLogsV2Response, Template

from harness import wait_until


def log(server, sandbox, query=""):
    response = server.request("GET", f"/v2/sandboxes/{sandbox.sandbox_id}/logs?{query}")
    assert response.status == 200, response.body
    SandboxLogsV2Response.from_dict(response.json())
    return response.json()["logs"]


def events(entries):
    return [entry["fields"]["event"] for entry in entries]


def test_samples_gather_as_they_are_asked_for(sandbox):
    (first,) = sandbox.get_metrics()
    assert first.cpu_count == 1
    assert 0 <= first.cpu_used_pct <= 100
    assert 0 < first.mem_used < first.mem_total <= 512 << 20
    assert 0 < first.disk_used < first.disk_total <= 10 << 30

    sandbox.files.write("filler", b"x" * (4 << 20))
    wait_until(lambda: sandbox.get_metrics()[-1].disk_used >= first.disk_used + (4 << 20), "use")
    samples = sandbox.get_metrics()
    assert samples[0] == first
    seconds = [int(sample.timestamp.timestamp()) for sample in samples]
    assert seconds == sorted(set(seconds))

    assert sandbox.get_metrics(start=first.timestamp, end=first.timestamp) == [first]
    assert sandbox.get_metrics(start=samples[1].timestamp)[0] == samples[1]
    assert sandbox.get_metrics(end=datetime.now(UTC) - timedelta(hours=1)) == []


def test_reports_wake_no_sandbox(fresh_server):
    server = fresh_server(idle_store_after="0s", pool_size=0, pool_spares=0)
    sandbox = server.create(lifecycle={"on_timeout": "pause", "auto_resume": True})
    sandbox.commands.run("true")
    samples = sandbox.get_metrics()
    sandbox.pause()

    assert sandbox.get_metrics() == samples
    assert events(log(server, sandbox)) == ["create", "process_start", "process_end", "pause"]
    assert server.describe(sandbox)["residency"] == "stored"

    server.restart()
    assert sandbox.get_metrics() == []
    assert events(log(server, sandbox)) == ["create", "process_start", "process_end"]
    assert server.describe(sandbox)["residency"] == "stored"


def test_the_log_tells_a_life_and_no_secret(server):
    sandbox = server.create(envs={"TOKEN": "hunter2"})
    with pytest.raises(CommandExitException):
        sandbox.commands.run("echo hunter2; exit 3", envs={"OTHER": "hunter2"})
    sandbox.set_timeout(1234)
    sandbox.pause()
    sandbox.connect()

    entries = log(server, sandbox)
    pid = entries[1]["fields"]["pid"]
    assert [entry["message"] for entry in entries] == [
        "sandbox created from base",
        f"process {pid} started",
        f"process {pid} exited with status 3",
        "sandbox given a timeout of 1234 s",
        "sandbox paused",
        "sandbox resumed",
    ]
    assert "hunter2" not in json.dumps(entries)
    assert log(server, sandbox, "limit=2") == entries[:2]
    assert log(server, sandbox, "direction=backward&limit=2") == entries[:-3:-1]
    assert log(server, sandbox, "search=process") == entries[1:3]
    assert log(server, sandbox, "level=warn") == []
    since = entries[-1]["timestamp"]
    cursor = round(datetime.fromisoformat(since).timestamp() * 1000)
    later = [entry for entry in entries if entry["timestamp"] >= since]
    assert log(server, sandbox, f"cursor={cursor}") == later

    older = server.request("GET", f"/sandboxes/{sandbox.sandbox_id}/logs?start={cursor}").json()
    SandboxLogs.from_dict(older)
    assert older["logEntries"] == later
    line = json.loads(older["logs"][-1]["line"])
    assert (line["level"], line["logger"], line["event"]) == ("info", "sandbox", "resume")

    for _ in range(300):
        server.request("POST", f"/sandboxes/{sandbox.sandbox_id}/timeout", json={"timeout": 999})
    assert events(log(server, sandbox))[3:] == ["timeout"] * 256

    sandbox.kill()
    assert log(server, sandbox)[-1]["message"] == "sandbox ended: killed"


@pytest.mark.parametrize(
    ("path", "status", "cause"),
    [
        ("/sandboxes/nosuch/metrics", 404, "nosuch"),
        ("/sandboxes/nosuch/logs", 404, "nosuch"),
        ("/sandboxes/nosuch/metrics?start=soon", 400, '"start"'),
        ("/sandboxes/nosuch/metrics?start=2&end=1", 400, "later"),
        ("/sandboxes/nosuch/logs?limit=-1", 400, '"limit"'),
        ("/v2/sandboxes/nosuch/logs?level=loud", 400, '"level"'),
        ("/v2/sandboxes/nosuch/logs?direction=up", 400, '"direction"'),
    ],
)
def test_a_bad_request_names_its_cause(server, path, status, cause):
    response = server.request("GET", path)
    assert response.status == status
    assert cause in response.json()["message"]


def test_templates_are_base_and_the_named_snapshots(server, sandbox):
    for name in ("listed:one", "listed:two"):
        sandbox.create_snapshot(name=name)
    rows = [Template.from_dict(row) for row in server.request("GET", "/templates").json()]
    assert server.request("DELETE", "/templates/listed").status == 204

    by_name = {row.names[0]: row for row in rows}
    base, listed = by_name["base"], by_name["listed"]
    assert base.template_id == sandbox.get_info().template_id
    assert (base.cpu_count, base.memory_mb, base.disk_size_mb) == (1, 512, 10240)
    assert base.spawn_count >= 1
    assert base.last_spawned_at
    assert (listed.build_count, listed.spawn_count, listed.last_spawned_at) == (2, 0, None)
    assert listed.build_status == "ready"
