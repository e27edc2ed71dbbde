"""Runs cells in one bash, which reads each as a file, so that it keeps variables and functions."""

import os
import re
import shlex
import signal
import subprocess
import threading
from typing import Any

from . import results
from .kernel import Kernel

# An interrupt ends the cell, and not the shell.
PRELUDE = "shopt -s expand_aliases; trap 'return 130 2>/dev/null' INT\n"


def assignments(env: dict[str, str]) -> list[str]:
    """Without the names that bash cannot hold."""
    names = filter(re.compile(r"[A-Za-z_][A-Za-z0-9_]*").fullmatch, env)
    return [f"{name}={shlex.quote(env[name])}" for name in names]


class Shell:
    def __init__(self) -> None:
        self.statuses, self.report = os.pipe()
        self.process = subprocess.Popen(
            ["bash", "--norc", "-s"], stdin=subprocess.PIPE, pass_fds=[self.report]
        )
        # Its jobs may hold the pipe, so the end of that says nothing.
        self.watcher = threading.Thread(target=self._report_exit, daemon=True)
        self.watcher.start()
        self.tell(PRELUDE)

    def _report_exit(self) -> None:
        code = self.process.wait()
        os.write(self.report, b"%d\n" % (code if code >= 0 else 128 - code))

    def tell(self, commands: str) -> None:
        assert self.process.stdin
        self.process.stdin.write(commands.encode())
        self.process.stdin.flush()

    def source(self, code: str, env: dict[str, str]) -> None:
        prefix = " ".join(assignments(env))
        # On two lines, because some errors, as of `shift 1 2`, make bash drop the rest of one.
        self.tell(
            f"{prefix} source /dev/fd/63 63<<<{shlex.quote(code)} </dev/null {self.report}>&-\n"
            f"{{ builtin echo $? >&{self.report}; set +ex; }} 2>/dev/null\n"
        )

    def await_status(self) -> int:
        return int(os.read(self.statuses, 64).split()[0])

    def close(self) -> None:
        self.watcher.join()
        os.close(self.statuses)
        os.close(self.report)


class BashKernel(Kernel):
    def __init__(self) -> None:
        super().__init__()
        signal.signal(signal.SIGINT, lambda *_: None)
        self.shell: Shell | None = None
        self.count = 0

    def run(self, order: dict[str, Any], cargo: bytes | None) -> None:
        if self.shell and self.shell.process.returncode is not None:
            self.shell.close()
            self.shell = None
        shell = self.shell = self.shell or Shell()
        self.count += 1
        for assignment in assignments(order["env"]):
            shell.tell(f"export {assignment}\n")
        shell.source(order["code"], order["cellEnv"])
        self.send("started", b"%d" % self.count)
        status = shell.await_status()
        if status:
            self.send("error", results.error("ExitStatus", str(status)))
        self.send("done")
