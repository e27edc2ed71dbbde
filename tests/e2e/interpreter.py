"""Talks to port 49999 of a sandbox without the SDK, for what that would hide or never send."""

import contextlib
import http.client
import json

from harness import PATIENCE

TEMPLATE = "code-interpreter-v1"


def routing(sandbox, token=True):
    headers = {"E2b-Sandbox-Id": sandbox.sandbox_id, "E2b-Sandbox-Port": "49999"}
    return headers | ({"X-Access-Token": sandbox._envd_access_token} if token else {})


def call(server, sandbox, method, path, token=True, **options):
    return server.request(method, path, headers=routing(sandbox, token), key=None, **options)


@contextlib.contextmanager
def streaming(server, sandbox, code, **fields):
    """Gives a cell's lines as they come. Leaving hangs up."""
    connection = http.client.HTTPConnection(server.address, timeout=PATIENCE)
    with contextlib.closing(connection):
        connection.request(
            "POST", "/execute", json.dumps({"code": code} | fields), routing(sandbox)
        )
        with connection.getresponse() as response:
            assert response.status == 200, response.read()
            yield (line for line in map(json.loads, response) if line["type"] != "keepalive")


def await_output(lines):
    return next(line["text"] for line in lines if line["type"] == "stdout")
