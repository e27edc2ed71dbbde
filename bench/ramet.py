"""Ramet, through HTTP on connections that are kept alive, with the requests that the SDK sends."""

import json
import struct
from collections.abc import Callable, Sequence
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from contender import PATIENCE, PROBE_FILE
from harness import API_KEY, Server, wait_until

LIFETIME = 3600
ENVELOPE = struct.Struct(">BI")


def read_reply(connection: HTTPConnection) -> bytes:
    response = connection.getresponse()
    body = response.read()
    if response.status >= 300:
        raise RuntimeError(f"Ramet answered {response.status}: {body!r}")
    return body


def check_content(body: bytes) -> None:
    if not body:
        raise RuntimeError(f"{PROBE_FILE} came back empty")


def check_exit(body: bytes) -> None:
    """Looks for a clean exit among the events of a Connect stream."""
    offset = 0
    while offset < len(body):
        _, size = ENVELOPE.unpack_from(body, offset)
        offset += ENVELOPE.size + size
        end = json.loads(body[offset - size : offset]).get("event", {}).get("end", {})
        if end.get("exited") and not end.get("exitCode"):
            return
    raise RuntimeError(f"a command failed: {body!r}")


class Ramet:
    def __init__(self) -> None:
        self._server = Server()
        self._control = HTTPConnection(self._server.address, timeout=PATIENCE)
        self._connections: list[HTTPConnection] = []
        self._resting_vmms = 0
        self.running: set[Sandbox] = set()

    @property
    def folder(self) -> Path:
        return Path(self._server.data)

    def configure(self, settings: dict[str, str], settle: Callable[[], object]) -> None:
        """Has the server run with these settings, and learns how many VMMs its pools hold."""
        if self._server.process:
            if settings == self._server.settings:
                return
            self._server.down()
        self._server.settings = settings
        self._server.start()
        self._resting_vmms = 0
        settle()
        self._resting_vmms = len(self.vmms())

    def close(self) -> None:
        self._server.close()

    def call(self, method: str, path: str, body: object = None) -> Any:
        headers = {"X-API-Key": API_KEY, "Content-Type": "application/json"}
        payload = b"" if body is None else json.dumps(body).encode()
        self._control.request(method, path, payload, headers)
        return json.loads(read_reply(self._control) or "null")

    def prepare(self, count: int) -> None:
        # The server closes a connection that has been idle for long, so all are made anew.
        self._connections = [
            HTTPConnection(self._server.address, timeout=PATIENCE) for _ in range(count)
        ]
        kept = [sandbox.connection for sandbox in self.running]
        for connection in [self._control, *self._connections, *kept]:
            connection.close()
            connection.connect()

    def adopt(self, view: dict[str, str]) -> "Sandbox":
        return Sandbox(self, view, self._connections.pop())

    def create(self) -> "Sandbox":
        request = {"templateID": "base", "timeout": LIFETIME}
        return self.adopt(self.call("POST", "/v2/sandboxes", request))

    def create_keeper(self) -> "Sandbox":
        self.prepare(1)
        return self.create()

    def daemons(self) -> set[int]:
        return {p.pid for p in self._server.processes() if str(self.folder) in p.arguments}

    def vmms(self) -> set[int]:
        return {process.pid for process in self._server.processes()} - self.daemons()

    def is_replenished(self) -> bool:
        in_use = sum(not sandbox.stored for sandbox in self.running)
        return len(self.vmms()) >= self._resting_vmms + in_use


class Sandbox:
    def __init__(self, ramet: Ramet, view: dict[str, str], connection: HTTPConnection) -> None:
        self.connection = connection
        self.stored = False
        self._ramet = ramet
        self._path = f"/sandboxes/{view['sandboxID']}"
        self._headers = {
            "E2b-Sandbox-Id": view["sandboxID"],
            "E2b-Sandbox-Port": "49983",
            "X-Access-Token": view["envdAccessToken"],
        }
        self._check = check_content
        self._snapshot_id = ""
        ramet.running.add(self)

    def ask_read(self) -> None:
        self.connection.request("GET", f"/files?path={PROBE_FILE}", headers=self._headers)
        self._check = check_content

    def ask_run(self, script: str) -> None:
        process = {"cmd": "/bin/bash", "args": ["-l", "-c", script]}
        message = json.dumps({"process": process, "stdin": False}).encode()
        protocol = {"Content-Type": "application/connect+json", "Connect-Protocol-Version": "1"}
        body = ENVELOPE.pack(0, len(message)) + message
        self.connection.request("POST", "/process.Process/Start", body, self._headers | protocol)
        self._check = check_exit

    def wait(self) -> None:
        self._check(read_reply(self.connection))

    def expect_capture(self) -> None:
        pass

    def pause(self) -> None:
        self._ramet.call("POST", f"{self._path}/pause")

    def rest(self, residency: str) -> None:
        path = f"/ramet/v1{self._path}"
        wait_until(lambda: self._ramet.call("GET", path)["residency"] == residency, residency)
        self.stored = residency == "stored"

    def resume(self) -> None:
        self._ramet.call("POST", f"/v2{self._path}/connect", {"timeout": LIFETIME})
        self.stored = False

    def snapshot(self) -> None:
        self._snapshot_id = self._ramet.call("POST", f"{self._path}/snapshots", {})["snapshotID"]

    def drop_snapshot(self) -> None:
        self._ramet.call("DELETE", f"/templates/{self._snapshot_id}")

    def fork(self, count: int) -> Sequence["Sandbox"]:
        request = {"count": count, "timeout": LIFETIME}
        results = self._ramet.call("POST", f"{self._path}/fork", request)
        if failures := [result["error"] for result in results if "sandbox" not in result]:
            raise RuntimeError(f"a fork failed: {failures[0]}")
        return [self._ramet.adopt(result["sandbox"]) for result in results]

    def kill(self) -> None:
        self._ramet.call("DELETE", self._path)
        self._ramet.running.remove(self)
        self.connection.close()
