"""A real S3 server that checks signatures, and a link to it that can be counted, slowed and cut."""

import contextlib
import json
import shutil
import socket
import subprocess
import tempfile
import threading
import time
from pathlib import Path

from harness import free_port, wait_until
from under_test import CHECKOUT

WEED = CHECKOUT / "build/weed"
BUCKET = "ramet"
CREDENTIALS = {"AWS_ACCESS_KEY_ID": "tests", "AWS_SECRET_ACCESS_KEY": "a+secret/of the=tests"}


class SeaweedFS:
    """Has one bucket, which also answers as BUCKET.localhost."""

    def __init__(self, host="127.0.0.1"):
        self.host = host
        self.folder = Path(tempfile.mkdtemp(prefix="ramet-s3.", dir="/var/tmp"))
        access, secret = CREDENTIALS.values()
        identity = {
            "name": "tests",
            "credentials": [{"accessKey": access, "secretKey": secret}],
            "actions": ["Admin", "Read", "Write", "List"],
        }
        (self.folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        parts = ["master", "volume", "filer", "s3"]
        ports = {f"{part}.port{kind}": free_port() for part in parts for kind in ("", ".grpc")}
        self.port = ports["s3.port"]
        settings = ports | {
            "dir": self.folder,
            "ip": host,
            "ip.bind": host,
            "master.volumeSizeLimitMB": 1024,
            "master.telemetry": "false",
            "volume.max": 100,
            "volume.minFreeSpace": 0,
            "s3.port.iceberg": 0,
            "s3.config": self.folder / "s3.json",
            "s3.domainName": "localhost",
        }
        with (self.folder / "log").open("w") as log:
            arguments = [f"-{key}={value}" for key, value in settings.items()]
            self.process = subprocess.Popen(
                [WEED, "server", "-s3", *arguments], cwd=self.folder, stdout=log, stderr=log
            )
        try:
            wait_until(self._takes_objects, "SeaweedFS to take an object")
        except BaseException:
            self.close()
            raise

    def close(self):
        self.process.kill()
        self.process.wait()
        shutil.rmtree(self.folder)

    def _takes_objects(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()
        time.sleep(0.2)
        self.curl("PUT", BUCKET)
        return self.curl("PUT", f"{BUCKET}/probe", "--data-binary", "probe" * 1000).returncode == 0

    def curl(self, method, path, *arguments):
        """The path is escaped, with its query sorted. It may hold ranges such as [1-9]."""
        signing = ["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", ":".join(CREDENTIALS.values())]
        signing += ["--header", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]
        url = f"http://{self.host}:{self.port}/{path}"
        command = ["curl", "--silent", "--fail", "--fail-early", "--max-time", "30"]
        command += ["--request", method, url]
        return subprocess.run([*command, *signing, *arguments], capture_output=True)


class Link:
    """Relays a port of loopback. `rate` limits what all its clients receive, in bytes a second."""

    def __init__(self, port, rate=None):
        self.target, self.rate = port, rate
        self.received = 0
        self.up = True
        self._free_at = 0.0
        self._lock = threading.Lock()
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=256)
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self.up = False
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while client := self._listener.accept()[0]:
                threading.Thread(target=self._serve, args=(client,), daemon=True).start()

    def _serve(self, client):
        with client, socket.create_connection(("127.0.0.1", self.target)) as server:
            for end in client, server:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            outward = threading.Thread(target=self._pump, args=(client, server, False), daemon=True)
            outward.start()
            self._pump(server, client, True)
            outward.join()

    def _pump(self, source, sink, counted):
        with contextlib.suppress(OSError):
            while (data := source.recv(256 * 1024)) and self.up:
                if counted:
                    self._pay(len(data))
                sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    def _pay(self, size):
        with self._lock:
            self.received += size
            if not self.rate:
                return
            # A little credit, or each oversleep would slow the link below its rate.
            self._free_at = max(self._free_at, time.monotonic() - 0.01) + size / self.rate
            delay = self._free_at - time.monotonic()
        time.sleep(max(delay, 0))
