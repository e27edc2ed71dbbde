"""The first command in an image that an empty node has never seen, over a limited link."""

import contextlib
import os
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path

import oci
import s3
from harness import Server, wait_until
from report import Result
from scenarios import MIB, Row, Sample, milliseconds_since

ROWS = [Row("cold_image", goal=5), Row("cold_image_bytes", "MiB", goal=10)]
LINK_RATE = 100e6
FILE_SIZE = 8 * MIB
COMMAND = "python3 -c 'import json; print(json.dumps(6 * 7))'"
LEAN = {"pool.size": 0, "image.insecure_registries": "127.0.0.1:*"}


def make_image(size: int) -> oci.Image:
    """Debian with Python, under layers of files that compress to about half, as programs do."""
    tree = oci.debian().read()
    layers = [oci.layer(tree)]
    names = [f"opt/{number}" for number in range(max(size - len(tree), 0) // FILE_SIZE)]
    for start in range(0, len(names), 16):
        files = {name: os.urandom(FILE_SIZE // 2).hex() for name in names[start : start + 16]}
        layers.append(oci.layer(files))
    return oci.Image(layers)


def first_command(server: Server, reference: str) -> float:
    start = time.perf_counter()
    with server.create(reference, request_timeout=3600) as sandbox:
        assert sandbox.commands.run(COMMAND).stdout == "42\n"
        return milliseconds_since(start)


def download_and_unpack(image: oci.Image, registry: oci.Registry) -> list[Sample]:
    """Each layer is unpacked as it arrives. No guest is started, which flatters the baseline."""
    with (
        contextlib.closing(s3.Link(int(registry.address.split(":")[1]), LINK_RATE)) as link,
        tempfile.TemporaryDirectory(dir="/var/tmp") as tree,
    ):
        start = time.perf_counter()
        for layer in image.layers:
            url = f"http://127.0.0.1:{link.port}/v2/cold/blobs/{layer.digest}"
            with (
                urllib.request.urlopen(url) as blob,
                subprocess.Popen(["tar", "-xzC", tree], stdin=subprocess.PIPE) as tar,
            ):
                assert tar.stdin
                while data := blob.read(MIB):
                    tar.stdin.write(data)
            assert tar.returncode == 0
        return [Sample(milliseconds_since(start)), Sample(link.received / MIB)]


@contextlib.contextmanager
def node(port: int) -> Iterator[Server]:
    remote = {"store.remote": f"s3://{s3.BUCKET}", "store.s3_endpoint": f"http://127.0.0.1:{port}"}
    with contextlib.closing(Server(LEAN | remote)) as server:
        server.environment |= s3.CREDENTIALS
        yield server.start()


def publish(seaweed: s3.SeaweedFS, reference: str) -> None:
    with node(seaweed.port) as server:
        first_command(server, reference)
        wait_until(
            lambda: server.request("GET", "/ramet/v1/store").json()["remote"]["pending"] == 0,
            "the image to be published",
            timeout=3600,
        )
        time.sleep(3)  # the trace follows within a second or two


def start_cold(seaweed: s3.SeaweedFS, reference: str) -> list[Sample]:
    with contextlib.closing(s3.Link(seaweed.port, LINK_RATE)) as link, node(link.port) as server:
        os.sync()
        return [Sample(first_command(server, reference)), Sample(link.received / MIB)]


def measure(size: int, count: int) -> list[Result]:
    if not Path(s3.WEED).exists():
        print("SKIPPED cold_image: SeaweedFS is not installed; see scripts/seaweedfs")
        return []
    results = [Result(row) for row in ROWS]
    with (
        contextlib.closing(s3.SeaweedFS()) as seaweed,
        contextlib.closing(oci.Registry()) as registry,
    ):
        image = make_image(size)
        reference = registry.push(image, "cold:latest")
        publish(seaweed, reference)
        for _ in range(count):
            pairs = start_cold(seaweed, reference), download_and_unpack(image, registry)
            for result, ours, theirs in zip(results, *pairs, strict=True):
                result.ramet.append(ours)
                result.baseline.append(theirs)
    return results
