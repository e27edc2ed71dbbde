"""Images whose layers are overlaybd start from their registry, with no conversion."""

import contextlib
import dataclasses
import io
import json
import os
import subprocess
import tarfile
from pathlib import Path

import pytest

import oci
import overlaybd
from harness import PATIENCE, Server

DISK_SIZE = 64 << 20
BALLAST = os.urandom(24 << 20)
MARK = "containerd.io/snapshot/overlaybd/blob-digest"


def blob_of(content):
    """As overlaybd's own tools push one: an ordinary tar's media type, and an annotation."""
    blob = oci.layer(content, None)
    return dataclasses.replace(blob, annotations={MARK: blob.digest})


def changes(before, after):
    """Single sectors, so that one of our blocks is put together from several layers."""
    sectors = (slice(at, at + 512) for at in range(0, len(after), 512))
    return {s.start: after[s] if any(after[s]) else 512 for s in sectors if before[s] != after[s]}


@pytest.fixture(scope="module")
def layers(tmp_path_factory):
    """A file system, and two edits of it, in every wrapping that a layer can have."""
    folder = tmp_path_factory.mktemp("overlaybd")
    tree, disk = folder / "tree", folder / "disk"
    with tarfile.open(fileobj=io.BytesIO(oci.busybox().read())) as archive:
        archive.extractall(tree)
    (tree / "ballast").write_bytes(BALLAST)
    (tree / "letters").write_bytes(b"a" * 4096)
    subprocess.run(["/sbin/mkfs.ext4", "-q", "-b", "4096", "-d", tree, disk, "64M"], check=True)

    first = disk.read_bytes()
    at = first.index(b"a" * 4096)
    (folder / "note").write_text("from the second layer")
    edit = ["/sbin/debugfs", "-w", "-R", "write note note", disk]
    subprocess.run(edit, cwd=folder, check=True, capture_output=True)
    second = changes(first, disk.read_bytes()) | {at + 512: b"b" * 1536}
    third = {at + 1024: 512, at + 3584: b"c" * 512}
    return [
        blob_of(
            oci.tar({"overlaybd.commit": overlaybd.zfile(overlaybd.lsmt({0: first}, DISK_SIZE))})
        ),
        blob_of(overlaybd.zfile(overlaybd.lsmt(second, DISK_SIZE), overlaybd.ZSTD, 32768)),
        blob_of(overlaybd.lsmt(third, 0)),
    ]


@pytest.fixture(scope="module")
def private():
    with contextlib.closing(oci.Registry("token")) as registry:
        yield registry


@pytest.fixture(scope="module")
def node(booted):
    settings = {
        "pool.size": 0,
        "pool.spares": 0,
        "image.insecure_registries": "127.0.0.1:*",
        "image.cpus": 1,
        "image.memory": "256MiB",
        "image.disk": "1GiB",
    }
    with contextlib.closing(Server(settings, copy_of=booted)) as server:
        server.environment["DOCKER_CONFIG"] = str(server.folder)
        yield server.start()


def test_it_starts_from_ranges_of_a_private_registry(node, private, layers):
    sent = []

    def relay(request):
        status, headers, body = private.relay(request)
        sent.append(len(body))
        return status, headers, body

    trace = blob_of(oci.tar({"trace": "reads"}))
    trace.annotations[MARK.replace("blob-digest", "acceleration-layer")] = "yes"
    image = oci.Image([*layers, trace], Env=["KIND=lazy"], WorkingDir="/not/in/it")
    private.push(image, "team/lazy:1")
    with contextlib.closing(oci.Web(relay)) as front:
        login = {"auths": {front.address: {"auth": oci.basic()}}}
        (node.folder / "config.json").write_text(json.dumps(login))
        sandbox = node.create(f"{front.address}/team/lazy:1", request_timeout=PATIENCE)
        assert (
            sandbox.commands.run("echo $KIND $PWD $(cat /note)").stdout
            == "lazy /not/in/it from the second layer\n"
        )
        letters = b"".join(bytes([letter]) * 512 for letter in b"ab\0baaac")
        assert sandbox.files.read("/letters", format="bytes") == letters
        assert sum(sent) < len(BALLAST) / 2
        assert "converting" not in node.log()

        sandbox.files.write("/letters", "its own")
        child = sandbox.fork()[0]
        assert child.files.read("/letters") == "its own"
        digest = child.commands.run("sha256sum /ballast", timeout=PATIENCE).stdout.split()[0]
        assert f"sha256:{digest}" == oci.digest_of(BALLAST)
    stored = b"".join(path.read_bytes() for path in node.data.glob("store/layers/*.foreign"))
    assert b"team/lazy" in stored
    assert oci.PASSWORD.encode() not in stored


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


EMPTY = overlaybd.lsmt({0: b"x" * 4096}, DISK_SIZE)
PACKED = overlaybd.zfile(EMPTY)
FAULTS = {
    "not ext4": [blob_of(PACKED)],
    "not an overlaybd layer": [blob_of(oci.tar({"file": "x" * 9000}))],
    "never sealed": [blob_of(EMPTY[:-100])],
    "ZFile is cut short": [blob_of(PACKED[:-1])],
    "fails its checksum": [blob_of(flipped(PACKED, 520))],
    "table is damaged": [blob_of(flipped(PACKED, len(PACKED) - 516))],
    "entry 0 of its index": [blob_of(flipped(EMPTY, 8192 + 12))],
    "layer 2: it is not overlaybd": [blob_of(EMPTY), oci.layer({"a": "b"})],
    "indexes take over": [blob_of(flipped(EMPTY, len(EMPTY) - 4096 + 43))],
    "in another blob": [dataclasses.replace(blob_of(EMPTY), annotations={MARK: "sha256:0"})],
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_bad_layer_is_refused_with_the_cause(node, registry, cause):
    reference = registry.push(
        oci.Image(FAULTS[cause]), f"bad/overlaybd:{list(FAULTS).index(cause)}"
    )
    reply = node.request("POST", "/v2/sandboxes", json={"templateID": reference})
    assert (reply.status, cause in reply.json()["message"]) == (400, True), reply.body


@pytest.mark.parametrize(("at", "cause"), [(520, "fails its checksum"), (-516, "table is damaged")])
def test_a_range_that_arrived_damaged_is_fetched_again(node, registry, at, cause):
    content = overlaybd.zfile(overlaybd.lsmt({0: cause.encode().ljust(4096)}, DISK_SIZE))
    blob = blob_of(content)
    reference = registry.push(oci.Image([blob]), f"healing/overlaybd:{abs(at)}")
    for served, expected in ((flipped(content, at), cause), (content, "not ext4")):
        registry.stored(blob).write_bytes(served)
        reply = node.request("POST", "/v2/sandboxes", json={"templateID": reference})
        assert expected in reply.json()["message"]


@pytest.mark.slow
def test_the_base_layer_of_overlaybd_itself_boots(node, registry):
    path = os.environ.get("RAMET_TEST_OVERLAYBD_LAYER")
    if not path:
        pytest.skip("RAMET_TEST_OVERLAYBD_LAYER must name overlaybd's unpacked baselayers/ext4_64")
    reference = registry.push(oci.Image([blob_of(Path(path).read_bytes())]), "real/base:1")
    sandbox = node.create(reference, request_timeout=PATIENCE)
    assert "lost+found" in [entry.name for entry in sandbox.files.list("/")]
    sandbox.files.write("/note", "kept")
    assert sandbox.files.read("/note") == "kept"
