"""Images: from registries and files, as templates, and what is refused.

A boot is the slow part, so most cases of fetching use `PROBE`, an image that fails at its very end.
"""

import contextlib
import dataclasses
import gzip
import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from e2b import Sandbox, SandboxException

import oci
from harness import API_KEY, PATIENCE, Server, wait_until
from workloads import catalog

SETTINGS = {"Env": ["PATH=/opt/bin:/bin", "KEPT=a=b c", "OUTDONE=image"], "WorkingDir": "/opt"}
SMALL = {"image.cpus": 1, "image.memory": "256MiB", "image.disk": "1GiB"}

FILLER = oci.layer({"filler": os.urandom(600_000)}, "zstd")
MARK = "../arrived"
PROBE = oci.Image([FILLER, oci.layer({"a": "b"}, None), FILLER, oci.layer({MARK: ""})])


def app(version="one", **options):
    files = {"opt/version": version, "opt/bin/hello": oci.entry("#!/bin/sh\necho hi", mode=0o755)}
    return oci.Image([oci.busybox(), oci.layer(files, "zstd")], **SETTINGS | options)


@pytest.fixture(scope="module")
def hub(registry):
    """Stands before the registry as Docker Hub's mirror, and counts requests."""
    with contextlib.closing(oci.Web(registry.relay)) as web:
        yield web


@pytest.fixture(scope="module")
def trusted(tmp_path_factory):
    return oci.make_certificate(tmp_path_factory.mktemp("trusted"))


@pytest.fixture(scope="module")
def node(booted, hub, trusted):
    settings = SMALL | {
        "pool.size": 0,
        "pool.spares": 0,
        "image.mirror": f"http://{hub.address}",
        "image.insecure_registries": "127.0.0.1:*",
        "image.allow": "127.0.0.1:*, 127.0.0.2:*, docker.io/library",
        "image.metadata_key": "task.image",
        "image.max_layer_size": "32MiB",
    }
    with contextlib.closing(Server(settings, copy_of=booted)) as started:
        started.environment["DOCKER_CONFIG"] = str(started.folder)
        started.environment["SSL_CERT_FILE"] = str(trusted[0])
        yield started.start()


@pytest.fixture
def log_in(node):
    """Writes the server's config.json."""
    path = node.folder / "config.json"
    yield lambda host, **entry: path.write_text(json.dumps({"auths": {host: entry}}))
    path.unlink(missing_ok=True)


def pull(node, image, **fields):
    """The last line of the reply, or the body of a refusal as such a line."""
    reply = node.request("POST", "/ramet/v1/images", json={"image": image} | fields)
    return (
        json.loads(reply.body.splitlines()[-1]) if reply.status == 200 else {"error": reply.json()}
    )


def failure(node, image, **fields):
    return pull(node, image, **fields)["error"]["message"]


def assert_arrives(node, image, **fields):
    """Only a layer that was fetched, verified and read, as were all below it, can give this."""
    assert MARK in failure(node, image, **fields)


def refusal(node, template, **metadata):
    body = {"templateID": template, "metadata": metadata}
    reply = node.request("POST", "/v2/sandboxes", json=body)
    return reply.status, reply.json()["message"]


def work_done(node):
    return node.log().count("converting the layer"), node.log().count("booting the image")


def holdings(node):
    """The store's files and slots, and the nameless files that the server has open."""
    spooled = []
    for entry in os.scandir(f"/proc/{node.process.pid}/fd"):
        with contextlib.suppress(FileNotFoundError):
            spooled += [entry.name] * os.readlink(entry).startswith(f"{node.data}/#")
    stored = {path.name.partition(".")[0] for path in node.data.glob("store/*/*")}
    return stored | set(spooled) | {path.name for path in node.data.glob("run/*/slots/*")}


@pytest.fixture(scope="module")
def first(node, registry, hub):
    """Sandboxes of `app:1` that were asked for at once, after one client asked and left."""
    registry.push(oci.Index([app(architecture="arm64"), app()]), "library/app:1")
    conversions, boots = work_done(node)
    body = json.dumps({"templateID": "app:1", "timeout": 1})
    with node.connect() as impatient:
        head = f"POST /v2/sandboxes HTTP/1.1\r\nHost: x\r\nX-API-Key: {API_KEY}\r\n"
        impatient.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
        wait_until(lambda: work_done(node)[0] > conversions, "the first conversion")

    def create(_):
        return node.create("app:1", envs={"OUTDONE": "sandbox"}, request_timeout=PATIENCE)

    with ThreadPoolExecutor() as threads:
        sandboxes = list(threads.map(create, range(3)))
    assert work_done(node) == (conversions + 2, boots + 1)
    for spare in sandboxes[1:]:
        spare.kill()
    return sandboxes[0]


# As a template.


def test_a_sandbox_has_the_images_files_and_settings(first):
    script = 'id -un; pwd; cat version; echo " $KEPT $OUTDONE"; hello; nproc; df -k / | tail -1'
    *lines, disk = first.commands.run(script).stdout.splitlines()
    assert lines == ["root", "/opt", "one a=b c sandbox", "hi", "1"]
    assert 1024 <= int(disk.split()[3]) / 1024 < 1280
    info = first.get_info()
    assert (info.name, info.cpu_count, info.memory_mb) == ("app:1", 1, 256)


def test_an_image_that_is_here_costs_no_request_even_after_a_restart(node, hub, first):
    node.restart()
    before = work_done(node), len(hub.requests)
    for name in "app:1", "docker.io/library/app:1":
        with node.create(name) as sandbox:
            assert sandbox.files.read("/opt/version") == "one"
    with node.create(metadata={"task.image": "app:1"}) as sandbox:
        assert sandbox.files.read("/opt/version") == "one"
    assert (work_done(node), len(hub.requests)) == before


def test_metadata_resizes_an_image_with_no_conversion(node, first):
    conversions, boots = work_done(node)
    wish = {"ramet.cpu": "2", "ramet.memory": "384MiB", "ramet.disk": "3GiB"}
    with node.create("app:1", metadata=wish, request_timeout=PATIENCE) as sandbox:
        cpus, disk = sandbox.commands.run("nproc; df -k / | tail -1").stdout.splitlines()
        assert (cpus, sandbox.get_info().memory_mb) == ("2", 384)
        assert 3072 <= int(disk.split()[3]) / 1024 < 3400
    assert work_done(node) == (conversions, boots + 1)


@pytest.mark.parametrize(
    ("template", "metadata", "status", "cause"),
    [
        ("app", {}, 404, "template 'app' not found"),
        ("base", {"task.image": "app"}, 404, "template 'app' not found"),
        ("gone:default", {}, 404, "template 'gone:default' not found"),
        ("base:1", {}, 404, "write docker.io/base:1"),
        ("App:1", {}, 400, "lower-case"),
        ("team/app:1", {}, 403, "image.allow does not allow docker.io/team/app"),
        ("oci:/var/tmp", {}, 400, "only `ramet pull`"),
        ("base", {"task.image": "docker-archive:/var/tmp/a.tar"}, 400, "only `ramet pull`"),
        ("app:1", {"ramet.cpu": "0"}, 400, "ramet.cpu"),
        ("app:1", {"ramet.memory": "2048"}, 400, "ramet.memory"),
        ("app:1", {"ramet.disk": "2TiB"}, 400, "ramet.disk"),
        ("base", {"ramet.memory": "4GiB"}, 400, "fixed, at 1 vCPU, 512MiB"),
    ],
)
def test_what_create_refuses_without_asking_a_registry(
    node, hub, template, metadata, status, cause
):
    asked = len(hub.requests)
    answer = refusal(node, template, **metadata)
    assert answer[0] == status and cause in answer[1], answer
    assert len(hub.requests) == asked


def test_an_image_that_the_registry_lacks_is_not_found(node):
    with pytest.raises(SandboxException, match="404.*the registry does not have it"):
        node.create("absent:1")


def test_a_template_wins_over_an_image(node, registry, first):
    registry.push(PROBE, "library/shadow:1")
    source = {"ramet.cpu": "1", "ramet.memory": "256MiB"}
    first.create_snapshot("shadow:1")
    with node.create("shadow:1", metadata=source) as sandbox:
        assert sandbox.files.read("/opt/version") == "one"


def test_pull_makes_a_template_from_a_relative_path(node, tmp_path, first):
    oci.write_layout({"v1": app(), "v2": PROBE}, tmp_path / "a:layout")
    before = work_done(node)
    result = node.run("pull", "oci:a:layout:v1", "--name", "pulled:v1", cwd=tmp_path)
    assert (result.returncode, result.stdout) == (0, app().manifest.digest + "\n"), result.stderr
    assert "2 of its 2 layers are here already" in result.stderr
    with node.create("pulled:v1") as sandbox:
        assert sandbox.commands.run("echo $PWD $KEPT").stdout == "/opt a=b c\n"
    assert work_done(node) == before

    result = node.run("pull", "-q", "oci:a:layout", "--name", "other", cwd=tmp_path)
    assert result.returncode == 1 and result.stderr.endswith("one of v1, v2\n")
    assert refusal(node, "other")[0] == 404
    assert node.run("pull", "app:1", "--name", "base").returncode == 2


@pytest.mark.faults
def test_an_image_that_does_not_boot_gets_no_tag(node, registry, first):
    files = {"proc": "a file, on which the guest cannot mount anything"}
    broken = oci.Image([oci.busybox(), oci.layer(files)], **SETTINGS)
    name = registry.push(broken, "fickle:1")
    assert "boot the image" in refusal(node, name)[1]
    registry.push(app(), "fickle:1")
    node.create(name).kill()

    registry.push(broken, "fickle:1")
    assert "boot the image" in failure(node, name)
    with node.create(name) as sandbox:
        assert sandbox.files.read("/opt/version") == "one"


def test_a_clients_login_opens_nothing_for_others_and_pull_moves_a_tag(
    node, registry, basic_registry, tmp_path, first
):
    moving = registry.push(app(), "moving:1")
    node.create(moving).kill()
    second = app("two")
    private = basic_registry.push(second, "private:1")
    login = {"auths": {basic_registry.address: {"auth": oci.basic()}}}
    (tmp_path / "config.json").write_text(json.dumps(login))
    conversions = work_done(node)[0]
    result = node.run("pull", private, env=node.environment | {"DOCKER_CONFIG": str(tmp_path)})
    assert result.returncode == 0, result.stderr
    assert work_done(node)[0] == conversions + 1
    assert oci.PASSWORD not in node.log() + result.stderr

    for name in private, f"{private}@{second.manifest.digest}":
        assert refusal(node, name)[0] == 404
    assert "denies" in failure(node, private, username=oci.USERNAME, password="wrong")
    claim = dataclasses.replace(oci.layer({"other": ""}), diff_id=second.layers[1].diff_id)
    assert (
        refusal(node, registry.push(oci.Image([oci.busybox(), claim], **SETTINGS), "claim"))[0]
        == 400
    )

    registry.push(second, "moving:1")
    with node.create(moving) as sandbox:
        assert sandbox.files.read("/opt/version") == "one"
    assert pull(node, moving)["result"]["digest"] == second.manifest.digest
    with node.create(moving) as sandbox:
        assert sandbox.files.read("/opt/version") == "two"


# Fetching.


@pytest.mark.parametrize("form", ["layout", "oci", "oci.gz", "docker", "legacy", "legacy.gz"])
def test_files_as_a_source(node, tmp_path, form):
    path = tmp_path / "image"
    if form == "layout":
        source = oci.write_layout(oci.Index([oci.Image([FILLER], "s390x"), PROBE]), path)
    elif form.startswith("oci"):
        source = oci.write_oci_archive({"a": app(), "b": PROBE}, path) + ":b"
    else:
        source = oci.write_docker_archive(PROBE, path, "legacy" in form) + ":docker.io/library/app"
    if form.endswith(".gz"):
        path.write_bytes(gzip.compress(path.read_bytes(), 1))
    assert_arrives(node, source)


def test_dockers_own_media_types_and_a_digest(node, registry):
    index = oci.Index([oci.Image(PROBE.layers, docker=True)], docker=True)
    assert_arrives(node, f"{registry.push(index, 'probe:docker')}@{index.manifest.digest}")


def test_basic_authentication(node, basic_registry, log_in):
    name = basic_registry.push(PROBE, "probe")
    assert "wants credentials" in failure(node, name)
    log_in(f"https://{basic_registry.address}/v1/", auth=oci.basic(password="wrong"))
    assert "denies access" in failure(node, name)
    log_in(basic_registry.address, auth=oci.basic())
    assert_arrives(node, name)


def test_token_authentication(node, token_registry, log_in):
    asked = len(token_registry.tokens.requests)
    assert_arrives(node, token_registry.push(PROBE, "public/probe"))
    assert len(token_registry.tokens.requests) == asked + 1
    name = token_registry.push(PROBE, "team/probe")
    assert "wants credentials" in failure(node, name)
    assert "incorrect username" in failure(node, name, username=oci.USERNAME, password="wrong")
    assert_arrives(node, name, username=oci.USERNAME, password=oci.PASSWORD)
    log_in(token_registry.address, identitytoken=oci.PASSWORD)
    assert_arrives(node, name)


def test_a_token_that_expires_is_renewed(node, token_registry, web):
    token_registry.push(PROBE, "public/probe")
    expired = set()

    def answer(request):
        if "/blobs/" in request.path and not expired:
            expired.add(request.headers["Authorization"])
        if request.headers["Authorization"] in expired:
            del request.headers["Authorization"]
        return token_registry.relay(request)

    assert_arrives(node, f"{web(answer).address}/public/probe")
    assert len(expired) == 1


def test_credentials_do_not_follow_a_redirect_to_another_host(node, registry, basic_registry, web):
    registry.push(PROBE, "probe")
    basic_registry.push(PROBE, "probe")
    storage = web(registry.relay)

    def answer(request):
        if "/blobs/" not in request.path:
            return basic_registry.relay(request)
        if not request.path.endswith("?moved"):
            return 302, {"Location": "?moved"}, b""
        assert request.headers["Authorization"] == f"Basic {oci.basic()}"
        return 307, {"Location": f"http://{storage.address}{request.path}"}, b""

    name = f"{web(answer).address}/probe"
    assert_arrives(node, name, username=oci.USERNAME, password=oci.PASSWORD)
    assert {request.headers["Authorization"] for request in storage.requests} == {None}


@pytest.mark.parametrize("ranges", [True, False])
def test_faults_that_pass_are_outlasted_and_a_download_resumes(node, registry, web, ranges):
    registry.push(oci.Image([FILLER, PROBE.layers[-1]]), "probe:short")
    faults = [(503, {}, b""), (429, {"Retry-After": "1"}, b"")]
    asked = []

    def answer(request):
        if faults:
            return faults.pop()
        if FILLER.digest not in request.path:
            return registry.relay(request)
        asked.append(request.headers["Range"])
        if not ranges:
            del request.headers["Range"]
        status, headers, body = registry.relay(request)
        return status, headers, body[: 250_000 * (1 if ranges else len(asked))]

    assert_arrives(node, f"{web(answer).address}/probe:short")
    assert asked == [None, *(f"bytes={start}-{FILLER.size - 1}" for start in (250_000, 500_000))]


def test_later_layers_are_fetched_without_waiting_for_earlier_ones(node, registry, web):
    registry.push(PROBE, "probe")
    last_asked = threading.Event()

    def answer(request):
        if PROBE.layers[-1].digest in request.path:
            last_asked.set()
        if FILLER.digest in request.path and not last_asked.wait(20):
            return 404, {}, b""
        return registry.relay(request)

    assert_arrives(node, f"{web(answer).address}/probe")


def test_tls_is_verified_and_never_left(node, registry, web, trusted, tmp_path):
    registry.push(PROBE, "probe")
    assert_arrives(node, f"{web(registry.relay, '127.0.0.2', trusted).address}/probe")
    stranger = web(registry.relay, "127.0.0.2", oci.make_certificate(tmp_path))
    assert "certificate" in failure(node, f"{stranger.address}/probe")

    plain = web(registry.relay)
    url = f"http://{plain.address}/"
    for reply in (307, {"Location": url}), (401, {"WWW-Authenticate": f'Bearer realm="{url}"'}):
        front = web(lambda request, reply=reply: (*reply, b""), "127.0.0.2", trusted)
        assert "without TLS" in failure(node, f"{front.address}/probe")
    assert plain.requests == []


def test_registries_that_cannot_be_used(node, web):
    limited = web(lambda request: (429, {"Retry-After": "21600"}, b""))
    assert refusal(node, f"{limited.address}/a")[0] == 429
    assert len(limited.requests) == 1
    circle = web(lambda request: (302, {"Location": request.path}, b""))
    assert "redirects more than" in failure(node, f"{circle.address}/a")
    unlisted = web(lambda request: (200, {}, b""), "127.0.0.2")
    assert "image.insecure_registries" in failure(node, f"{unlisted.address}/a")
    page = web(lambda request: (200, {}, b"<html>"))
    assert "its manifest" in failure(node, f"{page.address}/a")
    assert "wrong digest" in failure(node, f"{page.address}/a@{FILLER.digest}")


def test_creates_that_wait_together_fail_together(node, web):
    let_go = threading.Event()
    slow = web(lambda request: (let_go.wait(PATIENCE), (404, {}, b""))[1])
    body = json.dumps({"templateID": f"{slow.address}/a"})
    head = f"POST /v2/sandboxes HTTP/1.1\r\nHost: x\r\nX-API-Key: {API_KEY}\r\n"
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(node.connect()) for _ in range(20)]
        for client in clients:
            client.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
        wait_until(lambda: slow.requests, "the first request")
        assert node.request("GET", "/health").status == 200
        let_go.set()
        assert [client.recv(12) for client in clients] == [b"HTTP/1.1 404"] * len(clients)
    # A thread that was slow to start may have missed the first failure.
    assert len(slow.requests) < len(clients)


def test_a_server_stops_while_a_registry_keeps_it_waiting(node, web):
    busy = web(lambda request: (429, {"Retry-After": "250"}, b""))
    with ThreadPoolExecutor() as threads:
        threads.submit(node.run, "pull", f"{busy.address}/a")
        wait_until(lambda: busy.requests, "the request")
        node.restart()


# Bad input.


def noise(**changes):
    return dataclasses.replace(oci.layer({"file": os.urandom(50_000)}), **changes)


def cut_short():
    whole = noise()
    return oci.Blob(whole.content[:20_000], whole.media_type, diff_id=whole.diff_id)


BAD_LAYERS = {
    "flipped": (noise, lambda data: data[:-1] + b"!", "wrong digest"),
    "cut in storage": (noise, lambda data: data[:20_000], "truncated"),
    "cut before pushing": (cut_short, bytes, "truncated"),
    "wrong diff id": (lambda: noise(diff_id=FILLER.diff_id), bytes, FILLER.diff_id),
    "no tar": (lambda: noise(media_type="text/plain"), bytes, 'unknown media type "text/plain"'),
    "climbing": (lambda: oci.layer({"a/../../up": ""}), bytes, "a/../../up"),
    "bomb": (lambda: oci.layer({"zeros": bytes(33 << 20)}, "zstd"), bytes, "inflates"),
}


@pytest.mark.parametrize("case", BAD_LAYERS)
@pytest.mark.parametrize("source", ["registry", "layout"])
def test_a_bad_layer_fails_with_its_cause_and_leaves_nothing(
    node, registry, tmp_path, source, case
):
    make, spoil, cause = BAD_LAYERS[case]
    image = oci.Image([noise(), bad := make()])
    if source == "layout":
        name, stored = oci.write_layout(image, tmp_path), tmp_path / "blobs/sha256" / bad.hex
    else:
        name, stored = registry.push(image, "bad"), registry.stored(bad)
    stored.write_bytes(spoil(bad.content))
    before = holdings(node)
    result = node.run("pull", "-q", name, "--name", "bad")
    assert result.returncode == 1
    assert "layer 2" in result.stderr and cause in result.stderr, result.stderr
    assert refusal(node, "bad")[0] == 404
    wait_until(lambda: holdings(node) <= before, "the store to be as it was", timeout=30)


def test_another_architecture(node, registry):
    alone = oci.Image([FILLER], "arm64")
    assert "it is linux/arm64" in failure(node, registry.push(alone, "foreign"))
    index = oci.Index([alone, oci.Image([FILLER], os="windows")])
    status, message = refusal(node, registry.push(index, "foreign"))
    assert status == 400 and "it has linux/arm64, windows/amd64" in message


def test_files_that_are_no_image(node, tmp_path):
    oci.write_docker_archive(PROBE, tmp_path / "whole", legacy=True)
    (tmp_path / "half").write_bytes((tmp_path / "whole").read_bytes()[:300_000])
    os.mkfifo(tmp_path / "fifo")
    for source, cause in {
        "oci:{}": "not an OCI layout",
        "oci:{}/absent": "No such file",
        "oci:{}/whole": "not a folder",
        "oci-archive:{}/whole": "no file index.json",
        "oci-archive:{}/fifo": "not a file",
        "docker-archive:{}/half": "truncated",
        "docker-archive:{}/whole:other": "its tags are: app:latest",
        "oci:relative": "must be absolute",
    }.items():
        assert cause in failure(node, source.format(tmp_path))


@pytest.mark.slow
def test_python_from_the_mirror_at_the_usual_size(fresh_server, registry):
    registry.push(
        oci.Image([oci.debian()], Env=["PATH=/opt/x:/usr/bin:/bin"]), "library/python:3.12"
    )
    fresh_server(image_mirror=f"http://{registry.address}")
    with Sandbox.create("python:3.12", request_timeout=PATIENCE) as sandbox:
        code = "import os, shutil; print(os.cpu_count(), shutil.disk_usage('/').free >> 30)"
        assert sandbox.commands.run(f'python3 -c "{code}"').stdout == "2 20\n"
        assert sandbox.commands.run("echo $PATH").stdout == "/opt/x:/usr/bin:/bin\n"
        assert sandbox.commands.run("whoami", user="user").stdout == "user\n"
        assert sandbox.get_info().memory_mb == 2048


@pytest.mark.slow
def test_an_image_is_forgotten_only_once_nothing_is_built_on_it(fresh_server, registry):
    server = fresh_server(image_mirror=f"http://{registry.address}", **SMALL)
    registry.push(app(), "library/app:kept")
    before = holdings(server)
    assert "result" in pull(server, "app:kept", name="kept")
    sandbox = server.create("kept")
    assert server.request("DELETE", "/templates/kept").status == 204

    def products(condition):
        with catalog(server) as db:
            return db.execute(f"SELECT key FROM products WHERE {condition}").fetchall()

    disks = products("snapshot != ''")
    server.settings["image.keep_for"] = "1s"
    server.restart()
    wait_until(lambda: not products("snapshot = ''"), "the tag to be forgotten")
    assert sandbox.files.read("/opt/version") == "one"
    assert products("snapshot != ''") == disks != []
    sandbox.kill()
    wait_until(lambda: holdings(server) <= before, "the image to go")
