"""A pass over Python `e2b` 2.31. tests/e2e/test_clients.py runs it against a real server.

That SDK has a Connect client of its own, and uses the first generation of create and connect.
"""

import asyncio
import io
import os
import uuid

import e2b
import httpx
import pytest
from e2b import AsyncSandbox, FilesystemEventType, PtySize, Sandbox, SandboxQuery, SandboxState

from harness import PATIENCE, wait_until

URL = os.environ["E2B_SANDBOX_URL"]
METADATA = {"a run": f"{uuid.uuid4()} &=%ü"}
PORT = 8080


def create(template=None, **options):
    return Sandbox.create(template, timeout=3600, metadata=METADATA, **options)


def start(sandbox, command, **options):
    return sandbox.commands.run(command, background=True, timeout=0, **options)


def ids(sandboxes):
    return [sandbox.sandbox_id for sandbox in sandboxes]


@pytest.fixture(scope="module")
def box():
    with create(envs={"SHADE": "green"}) as sandbox:
        yield sandbox


def test_a_sandbox_describes_itself_and_its_deadline_moves(box):
    info = box.get_info()
    assert (info.name, info.state, info.metadata) == ("base", SandboxState.RUNNING, METADATA)
    box.set_timeout(7200)
    assert (box.get_info().end_at - info.end_at).total_seconds() >= 3599


def test_lists_filter_and_page(box):
    with create() as paused:
        paused.pause()
        query = SandboxQuery(metadata=METADATA, state=[SandboxState.PAUSED])
        assert ids(Sandbox.list(query).next_items()) == ids([paused])
        pages = Sandbox.list(SandboxQuery(metadata=METADATA), limit=1)
        assert [ids(pages.next_items()), ids(pages.next_items())] == [ids([paused]), ids([box])]
        assert not pages.has_next


def test_a_command_outlives_a_pause_and_its_client(box):
    command = start(box, "cat", stdin=True)
    command.disconnect()
    assert (box.pause(), box.pause(), box.is_running()) == (True, False, False)
    again = Sandbox.connect(box.sandbox_id).commands.connect(command.pid)
    again.send_stdin("awake")
    again.close_stdin()
    assert again.wait().stdout == "awake"


def test_a_snapshot_is_listed_started_and_deleted(box):
    box.files.write("origin", "snapshot")
    snapshot = box.create_snapshot().snapshot_id
    assert [listed.snapshot_id for listed in box.list_snapshots().next_items()] == [snapshot]
    with create(snapshot) as copy:
        assert copy.files.read("origin") == "snapshot"
    assert (Sandbox.delete_snapshot(snapshot), Sandbox.delete_snapshot(snapshot)) == (True, False)


def test_metrics_describe_the_guest(box):
    sample = wait_until(box.get_metrics, "a sample")[0]
    assert 0 < sample.mem_used < sample.mem_total


def test_a_command_has_its_user_folder_variables_and_status(box):
    script = "echo $USER $PWD $SHADE $LEAF; echo err >&2; exit 3"
    with pytest.raises(e2b.CommandExitException) as failure:
        box.commands.run(script, user="root", cwd="/tmp", envs={"LEAF": "é"})
    result = failure.value
    assert (result.exit_code, result.stdout, result.stderr) == (3, "root /tmp green é\n", "err\n")


def test_a_command_is_listed_and_killed(box):
    command = start(box, "sleep 600")
    assert {p.pid: p.args[-1] for p in box.commands.list()}[command.pid] == "sleep 600"
    assert command.kill()
    with pytest.raises(e2b.CommandExitException, match="code -1"):
        command.wait()
    assert not command.kill()


def test_a_terminal_is_resized_and_typed_into(box):
    terminal = box.pty.create(PtySize(rows=24, cols=80), timeout=0)
    box.pty.resize(terminal.pid, PtySize(rows=30, cols=100))
    box.pty.send_stdin(terminal.pid, b"stty size; exit\n")
    screen = bytearray()
    terminal.wait(on_pty=screen.extend)
    assert b"30 100" in screen


@pytest.mark.parametrize("options", [{}, {"use_octet_stream": True}, {"gzip": True}], ids=str)
def test_bytes_come_back_unchanged(box, options):
    data = os.urandom(300_000)
    box.files.write("blob", io.BytesIO(data), **options)
    assert b"".join(box.files.read("blob", format="stream", gzip="gzip" in options)) == data


def test_files_are_written_together_listed_moved_and_removed(box):
    box.files.write_files([{"path": "tree/a b/ü", "data": "one"}, {"path": "tree/z", "data": ""}])
    assert [entry.name for entry in box.files.list("tree", depth=2)] == ["a b", "ü", "z"]
    assert not box.files.make_dir("tree/a b")
    box.files.rename("tree/a b/ü", "moved")
    box.files.remove("tree")
    assert (box.files.exists("tree"), box.files.read("moved")) == (False, "one")


def test_an_entry_has_its_owner_and_metadata(box):
    box.files.write("/tmp/tagged", "12345", user="root", metadata={"Colour": "green"})
    entry = box.files.get_info("/tmp/tagged")
    assert (entry.size, entry.owner, entry.mode) == (5, "root", 0o644)
    assert entry.metadata == {"colour": "green"}


def test_a_watcher_is_polled(box):
    box.files.make_dir("polled/deep")
    watch = box.files.watch_dir("polled", recursive=True)
    box.files.write("polled/deep/leaf", "x")
    first = wait_until(watch.get_new_events, "an event")[0]
    watch.stop()
    assert (first.name, first.type) == ("deep/leaf", FilesystemEventType.CREATE)


def test_the_async_client_streams_a_watch_and_a_command(box):
    async def main():
        sandbox = await AsyncSandbox.connect(box.sandbox_id)
        await sandbox.files.make_dir("streamed")
        events = asyncio.Queue()
        watch = await sandbox.files.watch_dir("streamed", events.put_nowait, timeout=0)
        assert (await sandbox.commands.run("echo hello | tee streamed/leaf")).stdout == "hello\n"
        assert (await events.get()).name == "leaf"
        await watch.stop()
        assert await sandbox.files.read("streamed/leaf") == "hello\n"

    asyncio.run(asyncio.wait_for(main(), PATIENCE))


def test_signed_urls_need_no_header(box):
    upload = box.upload_url("a signed file", use_signature_expiration=3600)
    assert httpx.post(upload, files={"file": b"signed"}, timeout=PATIENCE).status_code == 200
    assert httpx.get(box.download_url("a signed file"), timeout=PATIENCE).text == "signed"
    assert httpx.get(upload, timeout=PATIENCE).status_code == 401


def test_a_port_is_reached_by_its_host_name(box):
    def visit():
        return httpx.get(f"{URL}/page", headers={"Host": box.get_host(PORT)}, timeout=PATIENCE)

    box.files.write("page", "served")
    assert visit().status_code == 502
    start(box, f"python3 -m http.server {PORT}").disconnect()
    wait_until(lambda: visit().status_code != 502, "the guest's server")
    assert visit().text == "served"


@pytest.mark.parametrize(
    ("call", "exception"),
    [
        (lambda _: create(api_key="e2b_00"), e2b.AuthenticationException),
        (lambda _: Sandbox.connect("nosuch"), e2b.SandboxNotFoundException),
        (lambda box: box.files.read("no-such"), e2b.FileNotFoundException),
        (lambda box: box.files.list("/etc/passwd"), e2b.InvalidArgumentException),
        (lambda box: box.commands.run("sleep 600", timeout=1), e2b.TimeoutException),
    ],
    ids=lambda value: value.__name__,
)
def test_each_failure_raises_its_own_exception(box, call, exception):
    with pytest.raises(exception):
        call(box)


def test_a_killed_sandbox_says_that_it_is_gone():
    sandbox = create()
    assert (sandbox.kill(), sandbox.kill(), sandbox.is_running()) == (True, False, False)
    with pytest.raises(e2b.TimeoutException, match="was not found"):
        sandbox.files.exists("any")
