"""Commands and terminals, through the SDK."""

import asyncio
import hashlib
from contextlib import suppress

import pytest
from e2b import (
    AsyncSandbox,
    AuthenticationException,
    CommandExitException,
    InvalidArgumentException,
    NotFoundException,
    PtySize,
    SandboxException,
    SandboxNotRunningException,
    TimeoutException,
)

from harness import wait_until

NO_SUCH_PID = 999_999


def pids(sandbox):
    return [process.pid for process in sandbox.commands.list()]


def test_output_and_exit_code(box):
    with pytest.raises(CommandExitException) as raised:
        box.commands.run(r"printf 'héllo\377'; echo oops >&2; exit 7")
    result = raised.value
    assert (result.stdout, result.stderr) == ("héllo\ufffd", "oops\n")
    assert (result.exit_code, result.error) == (7, "exit status 7")


def test_user_folder_and_variables(box):
    script = "echo $USER $HOME $PWD $FROM_SANDBOX $E2B_SANDBOX_ID"
    assert box.commands.run(script).stdout.split() == [
        *("user", "/home/user", "/home/user", "outer", box.sandbox_id)
    ]
    result = box.commands.run(script, user="root", cwd="/tmp", envs={"FROM_SANDBOX": "a=b"})
    assert result.stdout.split() == ["root", "/root", "/tmp", "a=b", box.sandbox_id]


@pytest.mark.parametrize(
    ("options", "exception", "text"),
    [
        ({"user": "nobody-at-all"}, AuthenticationException, "invalid username: 'nobody-at-all'"),
        ({"cwd": "/no/such/folder"}, InvalidArgumentException, "/no/such/folder"),
        ({"envs": {"A=B": "c"}}, InvalidArgumentException, "A=B"),
        ({"envs": {"BIG": "x" * 5_000_000}}, InvalidArgumentException, "more than 4 MiB"),
    ],
)
def test_a_command_that_cannot_start_says_why(box, options, exception, text):
    with pytest.raises(exception, match=text):
        box.commands.run("true", **options)


def test_list_and_kill(box):
    handle = box.commands.run("exec sleep 600", background=True, envs={"A": "b"}, cwd="/tmp")
    [listed] = [process for process in box.commands.list() if process.pid == handle.pid]
    assert (listed.cmd, listed.args) == ("/bin/bash", ["-l", "-c", "exec sleep 600"])
    assert (listed.envs, listed.cwd, listed.tag) == ({"A": "b"}, "/tmp", None)

    assert handle.kill()
    with pytest.raises(CommandExitException) as raised:
        handle.wait()
    assert (raised.value.exit_code, raised.value.error) == (-1, "signal: killed")
    assert handle.pid not in pids(box)
    assert not handle.kill()


def test_a_timeout_kills_the_command_with_or_without_its_client(box):
    with suppress(TimeoutException):  # on a busy host it can run out before the start is seen
        box.commands.run("exec sleep 600", background=True, timeout=2).disconnect()
    with pytest.raises(TimeoutException):
        box.commands.run("exec sleep 600", timeout=1)
    wait_until(lambda: not pids(box), "both commands to be killed")


def test_stdin(box):
    data = bytes(range(256)) * 4096
    handle = box.commands.run("sha256sum", background=True, stdin=True)
    handle.send_stdin(data)
    box.commands.stream_input(handle.pid, ["one", b"", b"two"])
    handle.close_stdin()
    assert handle.wait().stdout.split()[0] == hashlib.sha256(data + b"onetwo").hexdigest()


def test_input_to_a_command_without_stdin_fails(box):
    handle = box.commands.run("exec sleep 600", background=True)
    with pytest.raises(SandboxException, match="stdin"):
        handle.send_stdin("x")
    assert handle.kill()


@pytest.mark.parametrize(
    "call",
    [
        lambda box: box.commands.connect(NO_SUCH_PID),
        lambda box: box.commands.send_stdin(NO_SUCH_PID, "x" * 1_000_000),
        lambda box: box.commands.stream_input(NO_SUCH_PID, []),
        lambda box: box.commands.close_stdin(NO_SUCH_PID),
        lambda box: box.pty.resize(NO_SUCH_PID, PtySize(rows=1, cols=1)),
    ],
)
def test_an_unknown_pid_is_not_found(box, call):
    with pytest.raises(NotFoundException, match=str(NO_SUCH_PID)):
        call(box)


def test_a_terminal_is_resized_and_reconnected(box):
    terminal = box.pty.create(PtySize(rows=24, cols=80), timeout=0)
    box.pty.send_stdin(terminal.pid, b"stty size\n")
    seen = b""
    for _, _, chunk in terminal:
        if b"24 80" in (seen := seen + chunk):
            break
    terminal.disconnect()

    again = box.pty.connect(terminal.pid)
    box.pty.resize(terminal.pid, PtySize(rows=50, cols=132))
    box.pty.send_stdin(terminal.pid, b"stty size; exit 0\n")
    chunks = []
    assert again.wait(on_pty=chunks.append).exit_code == 0
    assert b"50 132" in b"".join(chunks)
    assert b"24 80" not in b"".join(chunks)


def test_async_commands_run_side_by_side(server, box):
    async def main():
        sandbox = await AsyncSandbox.connect(box.sandbox_id, **server.sdk)
        cat = await sandbox.commands.run("cat", background=True, stdin=True)
        results = await asyncio.gather(*(sandbox.commands.run(f"echo {n}") for n in range(4)))
        await sandbox.commands.send_stdin(cat.pid, "meow")
        await sandbox.commands.close_stdin(cat.pid)
        return [result.stdout for result in [*results, await cat.wait()]]

    assert asyncio.run(main()) == ["0\n", "1\n", "2\n", "3\n", "meow"]


def test_a_killed_sandbox_is_told_from_other_failures(sandbox):
    handle = sandbox.commands.run("exec sleep 600", background=True)
    sandbox.kill()
    assert not sandbox.is_running()
    for call in (
        handle.wait,
        sandbox.commands.list,
        lambda: sandbox.commands.run("true"),
        lambda: sandbox.files.read("/etc/passwd"),
        lambda: sandbox.files.exists("/etc/passwd"),
        lambda: sandbox.files.write("file", "text"),
    ):
        with pytest.raises(SandboxNotRunningException):
            call()
