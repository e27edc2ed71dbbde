"""Files and watches, through the SDK."""

import asyncio
import io
import random
import time

import pytest
from e2b import (
    AsyncSandbox,
    AuthenticationException,
    FileNotFoundException,
    FilesystemEventType,
    FileType,
    InvalidArgumentException,
    NotEnoughSpaceException,
)

from envd import AS_ROOT, run
from harness import wait_until


@pytest.mark.parametrize("size", [0, 1, 65_536, 3_000_000])
@pytest.mark.parametrize("options", [{}, {"use_octet_stream": True}, {"gzip": True}], ids=str)
def test_bytes_come_back_unchanged(box, size, options):
    data = random.Random(size).randbytes(size)
    written = box.files.write("deep/er/blob", data, **options)
    assert (written.name, written.path) == ("blob", "/home/user/deep/er/blob")
    assert box.files.read("~/deep/er/blob", format="bytes") == data


def test_streams_both_ways(box):
    box.files.write("streamed", (b"%05d" % n for n in range(20_000)))
    box.files.write("copy", io.BytesIO(b"".join(box.files.read("streamed", format="stream"))))
    assert box.files.read("copy") == "".join(f"{n:05}" for n in range(20_000))


def test_several_files_with_awkward_names(box):
    paths = [
        "/tmp/many/a b/c.txt",
        '/tmp/many/"quoted"; x=1',
        "/tmp/many/日本\\語",
        "/tmp/many/a\nb",
    ]
    written = box.files.write_files([{"path": path, "data": path} for path in paths])
    assert [entry.path for entry in written] == paths
    assert [box.files.read(path) for path in paths] == paths


def test_an_entry_describes_its_file(box):
    box.files.write("described", "12345", user="root", metadata={"Colour": "deep = blue"})
    entry = box.files.get_info("/root/described")
    assert (entry.name, entry.type, entry.size) == ("described", FileType.FILE, 5)
    assert (entry.mode, entry.permissions) == (0o644, "-rw-r--r--")
    assert (entry.owner, entry.group, entry.symlink_target) == ("root", "root", None)
    assert entry.metadata == {"colour": "deep = blue"}
    assert abs(entry.modified_time.timestamp() - time.time()) < 3600

    box.files.write("/root/described", "")
    assert box.files.get_info("/root/described").metadata is None
    assert box.files.get_info("/tmp").permissions == "drwxrwxrwt"


def test_folders_are_made_listed_moved_and_removed(box):
    assert box.files.make_dir("tree/b/c")
    assert not box.files.make_dir("tree/b")
    box.files.write("tree/a", "")
    assert [entry.name for entry in box.files.list("tree")] == ["a", "b"]

    assert box.files.rename("tree", "moved/tree").owner == "user"
    listed = [(entry.path, entry.type) for entry in box.files.list("moved/tree", depth=2)]
    assert listed == [
        ("/home/user/moved/tree/a", FileType.FILE),
        ("/home/user/moved/tree/b", FileType.DIR),
        ("/home/user/moved/tree/b/c", FileType.DIR),
    ]
    box.files.remove("moved")
    box.files.remove("moved")
    assert not box.files.exists("moved")


def test_links_pipes_and_names_that_are_not_utf8(server, box):
    script = (
        r"mkdir odd; cd odd; ln -s /etc link; ln -s no dangling; mkfifo pipe; : > $(printf 'x\377')"
    )
    run(server, box, script)
    assert [(entry.name, entry.type, entry.symlink_target) for entry in box.files.list("odd")] == [
        ("dangling", FileType.SYMLINK, "no"),
        ("link", FileType.SYMLINK, "/etc"),
        ("pipe", FileType.FILE, None),
        ("x\ufffd", FileType.FILE, None),
    ]
    with pytest.raises(InvalidArgumentException):
        box.files.read("odd/pipe")


def test_a_file_of_unknown_size_is_read_whole(box):
    assert box.files.read("/proc/meminfo").startswith("MemTotal:")


@pytest.mark.parametrize(
    ("call", "exception", "text"),
    [
        (lambda files: files.read("missing"), FileNotFoundException, "/home/user/missing"),
        (lambda files: files.get_info("missing"), FileNotFoundException, "missing"),
        (lambda files: files.list("missing"), FileNotFoundException, "missing"),
        (lambda files: files.rename("missing", "other"), FileNotFoundException, "missing"),
        (lambda files: files.watch_dir("missing"), FileNotFoundException, "missing"),
        (lambda files: files.read("/tmp"), InvalidArgumentException, "is a directory"),
        (lambda files: files.write("/tmp", "x"), InvalidArgumentException, "is a directory"),
        (lambda files: files.write("/tmp", bytes(20_000_000)), InvalidArgumentException, "direc"),
        (lambda files: files.list("/etc/passwd"), InvalidArgumentException, "/etc/passwd"),
        (lambda files: files.make_dir("/etc/passwd"), InvalidArgumentException, "/etc/passwd"),
        (lambda files: files.watch_dir("/etc/passwd"), InvalidArgumentException, "/etc/passwd"),
        (lambda files: files.remove(""), InvalidArgumentException, "path"),
        (lambda files: files.read("x" * 5000), InvalidArgumentException, "long"),
        (lambda files: files.read("x", user="who"), AuthenticationException, "invalid username"),
        (lambda files: files.exists("x", user="who"), AuthenticationException, "invalid username"),
        (
            lambda files: files.write("x", "", metadata={"k": "v" * 5000}),
            InvalidArgumentException,
            "4096",
        ),
    ],
)
def test_each_failure_raises_its_own_exception(box, call, exception, text):
    with pytest.raises(exception, match=text):
        call(box.files)


def test_a_full_disk(server, box):
    run(server, box, "mkdir /small && mount -t tmpfs -o size=64k small /small", AS_ROOT)
    with pytest.raises(NotEnoughSpaceException):
        box.files.write("/small/file", bytes(2_000_000))


def test_a_watcher_is_polled(box):
    box.files.make_dir("polled/inner")
    watcher = box.files.watch_dir("polled", recursive=True, include_entry=True)
    box.files.write("polled/inner/file", "text")
    events = []

    def poll_for(kind):
        events.extend(watcher.get_new_events())
        return next((event for event in events if event.type == kind), None)

    written = wait_until(lambda: poll_for(FilesystemEventType.WRITE), "a write")
    assert (written.name, written.entry.path) == ("inner/file", "/home/user/polled/inner/file")
    box.files.remove("polled/inner/file")
    assert wait_until(lambda: poll_for(FilesystemEventType.REMOVE), "a removal").entry is None
    assert [event.type for event in events].count(FilesystemEventType.CREATE) == 1
    watcher.stop()


def test_async_files_and_a_streamed_watch(server, box):
    async def main():
        files = (await AsyncSandbox.connect(box.sandbox_id, **server.sdk)).files
        await files.make_dir("streamed-watch")
        events = asyncio.Queue()
        watch = await files.watch_dir("streamed-watch", events.put_nowait)
        await files.write("streamed-watch/file", "text", gzip=True)
        event = await events.get()
        await watch.stop()
        return event.name, event.type, await files.read("streamed-watch/file")

    assert asyncio.run(main()) == ("file", FilesystemEventType.CREATE, "text")
