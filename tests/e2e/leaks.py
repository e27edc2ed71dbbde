"""What a server holds on the host, and whether all of it has an owner."""

import json
import os
import subprocess
import time

from harness import PATIENCE
from workloads import catalog, vmms

OWNERS = """
    SELECT snapshot FROM templates UNION SELECT snapshot FROM products
    UNION SELECT snapshot FROM sandboxes UNION SELECT flushed FROM sandboxes
"""


def live_ids(server):
    return {row["sandboxID"] for row in server.request("GET", "/v2/sandboxes").json()}


def links(server):
    """The guests' links, each ending in a tap: all in the hub but loopback and the uplink."""
    command = ["nsenter", f"--net={server.data}/run/net", "ip", "-json", "link"]
    return len(json.loads(subprocess.check_output(command, timeout=PATIENCE))) - 2


def cgroups(server):
    return {group.name for group in server.data.glob("run/cgroup.*/*") if group.is_dir()}


def slots(server):
    return os.listdir(server.data / "run/store/slots")


def gauge(server, prefix):
    """The sum of the metrics that begin so."""
    lines = server.request("GET", "/metrics").body.decode().splitlines()
    values = [float(line.split()[-1]) for line in lines if line.startswith(prefix)]
    assert values, prefix
    return sum(values)


def charges(server):
    """What counts against the tenant's quotas."""
    return server.request("GET", "/ramet/v1/tenants/default/usage").json()["held"]


def zombies(server):
    command = ["ps", "--no-headers", "-o", "state,pid", "--ppid", str(server.process.pid)]
    lines = subprocess.run(command, capture_output=True, text=True).stdout.splitlines()
    return [line for line in lines if line.startswith("Z")]


def find(server, pooled=0):
    """Says what is left over, on a server with no sandbox awake or parked and that many pooled."""
    counts = {
        "VMMs": len(vmms(server)),
        "cgroups": len(cgroups(server)),
        "slots": len(slots(server)),
        "links": links(server),
        "in the pools": gauge(server, "ramet_pool_ready"),
    }
    found = {what: count for what, count in counts.items() if count != pooled}

    with catalog(server) as db:
        owned = {name for (name,) in db.execute(OWNERS)}
    manifests = {path: path.read_bytes() for path in (server.data / "store/snapshots").iterdir()}
    named = b"".join(manifests.values())
    layers = [] if pooled else (server.data / "store/layers").iterdir()
    folders = set(os.listdir(server.data / "sandboxes")) - live_ids(server)
    rest = {
        "manifests": [path.name for path in manifests if path.stem not in owned],
        "layers": [path.name for path in layers if path.stem.encode() not in named],
        "folders": folders if len(folders) > pooled else [],
        "sessions": {p.name.split(".")[0] for p in server.data.glob("sessions/*")}
        - live_ids(server),
        "mounts": server.mounts()[2:],  # the store's, and the hub's namespace
        "zombies": zombies(server),
        "admitted": gauge(server, ("ramet_admission_starting", "ramet_admission_waiting")),
    }
    return found | {what: names for what, names in rest.items() if names}


def assert_none(server, pooled=0):
    """Some things are removed in the background, and a look may catch the store between two."""
    deadline = time.monotonic() + PATIENCE
    while True:
        try:
            found = find(server, pooled)
        except OSError as error:
            found = error
        if not found:
            return
        assert time.monotonic() < deadline, f"left over: {found}"
        time.sleep(0.1)
