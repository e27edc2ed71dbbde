"""What a guest no longer needs goes back to the host: its memory, its cache and its disk blocks."""

import re
import subprocess

import pytest

from harness import AWAKE, PATIENCE, wait_until
from test_capture import assert_ram_equals_layers, captured_mib, layers
from workloads import fork, proc, run

MIB = 1 << 20


def private_mib(server, sandbox):
    status = (proc(server, sandbox) / "status").read_text()
    return int(re.search(r"RssAnon:\s*(\d+)", status)[1]) >> 10


def stored_mib(server):
    return sum(layers(server, lambda status: status.st_blocks).values()) >> 11


def fill(sandbox, path, mib):
    run(sandbox, f"yes | head -c 1M >/tmp/seed && cat {'/tmp/seed ' * mib}>{path}")


def free_and_wait(server, sandbox, path, mib):
    full = private_mib(server, sandbox)
    sandbox.files.remove(path)
    wait_until(lambda: private_mib(server, sandbox) < full - 0.9 * mib, "the memory to come back")


@pytest.fixture
def lone(fresh_server, runtime):
    """A server on which nothing but the test's own sandboxes makes layers."""
    if runtime != "qemu":
        pytest.skip("only QEMU leaves freed pages out of a capture, and discards blocks")
    return fresh_server(pool_size=0, pool_spares=0, idle_store_after="1h")


def test_what_a_guest_frees_comes_back_and_is_not_captured(lone):
    sandbox = lone.create(metadata=AWAKE)
    fill(sandbox, "/dev/shm/passing", 150)
    fill(sandbox, "/dev/shm/kept", 2)
    free_and_wait(lone, sandbox, "/dev/shm/passing", 150)
    assert captured_mib(lone, sandbox) < 30

    # Pages that a layer already has become zeros over it, although nobody wrote them.
    fill(sandbox, "/dev/shm/passing", 100)
    assert captured_mib(lone, sandbox) >= 100
    free_and_wait(lone, sandbox, "/dev/shm/passing", 100)
    assert captured_mib(lone, sandbox) < 10
    sandbox.pause()
    child = assert_ram_equals_layers(lone, sandbox)
    with (proc(lone, child) / "root/vm/ram").open("rb") as ram:
        filled = sum(page == b"y\n" * 2048 for page in iter(lambda: ram.read(4096), b""))
    assert filled * 4096 < 20 * MIB
    assert child.files.read("/dev/shm/kept") == "y\n" * MIB

    # What the guest deletes from its disk takes no space either.
    before = stored_mib(lone)
    run(child, "dd if=/dev/zero of=large bs=1M count=40 oflag=direct")
    assert stored_mib(lone) >= before + 39
    run(child, "rm large && sync")
    wait_until(lambda: stored_mib(lone) < before + 10, "the blocks to be discarded")


def cached_mib(path):
    return int(subprocess.check_output(["fincore", "-bno", "RES", path], timeout=PATIENCE)) >> 20


def test_the_store_does_not_cache_a_layer_beside_the_ram_that_it_served(fresh_server):
    server = fresh_server(pool_size=0, pool_spares=0, idle_store_after="0s", store_sync=True)
    sandbox = server.create(metadata=AWAKE)
    fill(sandbox, "/dev/shm/data", 60)
    before = layers(server)
    sandbox.pause()
    own = max(layers(server).keys() - before, key=layers(server).get)
    sandbox.connect(timeout=3600)
    run(sandbox, "cat /dev/shm/data >/dev/null")
    assert cached_mib(own) < (own.stat().st_size >> 20) - 40


@pytest.mark.slow
def test_a_quiet_guest_drops_its_own_cache_and_keeps_what_it_shares(lone):
    def in_guests_cache(path):
        return int(run(child, f"fincore -bno RES {path}")) >> 20

    parent = lone.create(metadata=AWAKE)
    fill(parent, "shared", 40)
    run(parent, "sync")
    (child,) = fork(parent)
    fill(child, "own", 150)
    run(child, "sync")
    full = private_mib(lone, child)
    wait_until(lambda: private_mib(lone, child) < full - 100, "the cache to come back")
    assert in_guests_cache("own") < 50
    assert in_guests_cache("shared") == 40
    assert run(child, "tail -c 1M own | cmp - /tmp/seed") == ""
