"""envd's Connect protocol by hand, for what the SDK will not send or does not show."""

import base64
import contextlib
import http.client
import json
import struct

from harness import PATIENCE

STREAM_TYPE = "application/connect+json"
END_FLAG = 2
AS_ROOT = {"Authorization": "Basic " + base64.b64encode(b"root:").decode()}


def frame(message, flags=0):
    text = message if isinstance(message, bytes) else json.dumps(message).encode()
    return struct.pack(">BI", flags, len(text)) + text


def shell(script, **more):
    """A Start request. Unlike the SDK's, it reads no profile, which is slow under emulation."""
    return {"process": {"cmd": "/bin/sh", "args": ["-c", script]}, "stdin": False} | more


def routing(sandbox):
    return {
        "E2b-Sandbox-Id": sandbox.sandbox_id,
        "E2b-Sandbox-Port": "49983",
        "X-Access-Token": sandbox._envd_access_token,
    }


def send_head(server, sandbox, target, headers):
    """Begins a POST, and gives the connection with none of the body sent."""
    connection = http.client.HTTPConnection(server.address, timeout=PATIENCE)
    connection.putrequest("POST", target)
    for name, value in (routing(sandbox) | headers).items():
        connection.putheader(name, value)
    connection.endheaders()
    return contextlib.closing(connection)


class Stream(contextlib.AbstractContextManager):
    """A streaming call. It iterates over the messages; after them, `end` is the last frame's."""

    def __init__(self, server, sandbox, path, request, headers=None):
        self.connection = http.client.HTTPConnection(server.address, timeout=PATIENCE)
        body = request if isinstance(request, bytes) else frame(request)
        headers = routing(sandbox) | {"Content-Type": STREAM_TYPE} | (headers or {})
        self.connection.request("POST", path, body, headers)
        self.response = self.connection.getresponse()
        assert self.response.status == 200, self.response.read()
        self.end = None

    def __exit__(self, *exception):
        self.response.close()
        self.connection.close()

    def __iter__(self):
        return self

    def __next__(self):
        flags, length = struct.unpack(">BI", self.response.read(5))
        message = json.loads(self.response.read(length))
        if flags == END_FLAG:
            self.end = message
            raise StopIteration
        return message

    def error(self):
        """Reads to the end, which must be a failure."""
        list(self)
        return self.end["error"]


class Command(Stream):
    """A Start or Connect call whose start event has come."""

    def __init__(self, server, sandbox, request, headers=None, method="Start"):
        super().__init__(server, sandbox, f"/process.Process/{method}", request, headers)
        first = next(self, None)
        assert first, self.end
        self.pid = first["event"]["start"]["pid"]
        self.exit = None

    def read(self, until=None):
        """Standard output, up to the end or to the event that makes it end with `until`."""
        output = bytearray()
        for message in self:
            event = message["event"]
            self.exit = event.get("end")
            output += base64.b64decode(event.get("data", {}).get("stdout", ""))
            if until and output.endswith(until):
                break
        return bytes(output)


def attach(server, sandbox, **selector):
    return Command(server, sandbox, {"process": selector}, method="Connect")


def run(server, sandbox, script, headers=None):
    """The standard output of a script, which must succeed."""
    with Command(server, sandbox, shell(script), headers) as command:
        output = command.read()
    assert command.exit["exitCode"] == 0, command.exit
    return output
