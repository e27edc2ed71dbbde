"""What the cases about a cluster's sandboxes share."""

from e2b import Sandbox

from harness import AWAKE, PATIENCE, wait_until
from workloads import Counter, run


def create_on(node, through, **options):
    """A sandbox of one node, whose handle talks to another, or to the gateway."""
    body = {"templateID": "base", "timeout": 3600} | options
    made = through.request("POST", "/sandboxes", json=body, headers={"X-Ramet-Node": node.id})
    assert made.status == 201, made.body
    return attach(through, made.json()["sandboxID"])


def attach(through, sandbox_id):
    return Sandbox.connect(sandbox_id, timeout=3600, request_timeout=PATIENCE, **through.sdk)


def inspect(through, sandbox):
    """Empty while the cluster cannot say."""
    response = through.request("GET", f"/ramet/v1/sandboxes/{sandbox.sandbox_id}")
    assert response.status in (200, 503), response.body
    return response.json() if response.status == 200 else {}


def await_published(through, sandbox):
    wait_until(lambda: inspect(through, sandbox).get("durability") == "published", "publishing")


def await_end(through, sandbox):
    wait_until(lambda: inspect(through, sandbox).get("state") == "ended", "its end")
    return inspect(through, sandbox)


def own_sandboxes(node):
    """What a node itself has, whatever the cluster thinks of that."""
    response = node.request("GET", "/ramet/v1/sandboxes", headers={"X-Ramet-Node": node.id})
    assert response.status == 200, response.body
    return {row["sandboxID"]: row for row in response.json()}


def title(cluster, sandbox):
    return cluster.etcd.read("titles/").get(f"titles/{sandbox.sandbox_id}", {})


def counted(sandbox, count):
    """The pid of a counter that has reached `count` in the sandbox's memory."""
    counter = Counter(sandbox)
    counter.tell(count)
    counter.expect(1, count)
    counter.disconnect()
    return counter.pid


def count_on(sandbox, pid, number):
    """The counter's very next number is this one."""
    counter = Counter(sandbox, pid)
    counter.tell(1)
    counter.expect(number, number)
    counter.disconnect()


# With these a node has room for one guest that `fill` has made large, and for no other.
SMALL = {"node.memory": "128MiB", "node.queue_wait": "1s"}


def fill(node):
    hog = node.create_here(metadata=AWAKE)
    run(hog, "yes | head -c 56M >/dev/shm/own")
    body, here = {"templateID": "base", "timeout": 1}, {"X-Ramet-Node": node.id}
    wait_until(
        lambda: node.request("POST", "/sandboxes", json=body, headers=here).status == 429,
        "a full node",
    )
    return hog
