"""A sandbox whose whole state is a list of words, so that any loss or rewinding shows.

Each word is in a file in memory, in the output of a process, and on the disk, past the guest's
cache. It takes bare requests, which nothing retries, and starts no process after the first.
"""

import base64
import secrets

import envd
from harness import wait_until

RECORD = 512
IN_MEMORY = "/files?path=/dev/shm/words&username=root"
ON_DISK = "/files?path=/words&username=root"
SCRIBE = f"exec tee >(exec dd of=/words bs={RECORD} iflag=fullblock oflag=direct)"
SEED = "seed"
LONG = {"timeout": 36000}


def expect(response, *statuses):
    assert response.status in statuses, (response.status, response.body)
    return response


def records(words):
    return b"".join(word.encode().ljust(RECORD) for word in words)


class Witness:
    def __init__(self, server, connection, pid=None, words=()):
        """`connection` is what a create, fork or connect has answered."""
        self.server, self.pid, self.words = server, pid, tuple(words)
        self.sandbox_id = connection["sandboxID"]
        self._envd_access_token = connection["envdAccessToken"]

    @classmethod
    def plant(cls, server):
        """Makes the snapshot SEED, and gives the ended witness that its children take after."""
        reply = server.request("POST", "/v2/sandboxes", json={"templateID": "base"} | LONG)
        first = cls(server, expect(reply, 201).json())
        first.begin()
        expect(first.post("snapshots", name=SEED), 201)
        expect(first.kill(), 204)
        return first

    def begin(self):
        """For one that comes from `base`."""
        scribe = {"process": {"cmd": "/bin/bash", "args": ["-c", SCRIBE]}, "stdin": True}
        with envd.Command(self.server, self, scribe, envd.AS_ROOT) as command:
            self.pid = command.pid
        self.add()

    def copy(self, connection, words=None):
        return Witness(self.server, connection, self.pid, self.words if words is None else words)

    def post(self, verb, **body):
        prefix = "/ramet/v1" if verb in ("rollback", "recover") else ""
        return self.server.request(
            "POST", f"{prefix}/sandboxes/{self.sandbox_id}/{verb}", json=body
        )

    def kill(self):
        return self.server.request("DELETE", f"/sandboxes/{self.sandbox_id}")

    def describe(self):
        return self.server.describe(self)

    def get(self, path):
        return self.server.envd(self, "GET", path)

    def recall(self):
        """The words, as its memory has them."""
        return tuple(expect(self.get(IN_MEMORY), 200).body.decode().split())

    def add(self):
        """Adds a word, and checks all three copies. The write drops the disk's from the cache."""
        word = secrets.token_hex(4)
        line = {"stdin": base64.b64encode(records([word])).decode()}
        request = {"process": {"pid": self.pid}, "input": line}
        expect(self.server.envd(self, "POST", "/process.Process/SendInput", json=request), 200)
        if self.words:
            assert self.recall() == self.words
        self.words += (word,)
        raw = {"Content-Type": "application/octet-stream"}
        text = " ".join(self.words)
        expect(self.server.envd(self, "POST", IN_MEMORY, body=text, headers=raw), 200)
        wait_until(self._has_printed_all, f"the output of {self.sandbox_id}")
        wait_until(self._has_written_all, f"the disk of {self.sandbox_id}")

    def _has_printed_all(self):
        path = f"/ramet/v1/sandboxes/{self.sandbox_id}/processes/{self.pid}/output"
        response = expect(self.server.request("GET", path), 200)
        return self._is_all(response.body, int(response.headers["X-Offset"]))

    def _has_written_all(self):
        response = expect(self.get(ON_DISK), 200, 404)
        # Linux grows the file before it drops the cached page, whose end is zeros until then.
        return response.status == 200 and self._is_all(response.body.rstrip(b"\0"), 0)

    def _is_all(self, found, offset):
        """All but the newest word must be there already."""
        wanted = records(self.words)[offset:]
        whole = wanted.startswith(found) and len(found) >= len(wanted) - RECORD
        assert whole, (found.split(), self.words)
        return found == wanted
