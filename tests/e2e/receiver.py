"""A server on loopback that keeps what is posted to it: webhooks' events, and spans."""

import contextlib
import json
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from harness import PATIENCE, wait_until

HANG = None


@dataclass(frozen=True)
class Post:
    path: str
    headers: dict[str, str]
    body: bytes
    status: int | None

    def json(self):
        return json.loads(self.body)


class Receiver:
    """`answers` maps a path to a function from a body to its status, or HANG. Others get 200."""

    def __init__(self):
        self.posts = []
        self.answers = {}
        self.released = threading.Event()
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                status = receiver.answers.get(self.path, lambda _: 200)(body)
                headers = {name.lower(): value for name, value in self.headers.items()}
                receiver.posts.append(Post(self.path, headers, body, status))
                if status is HANG:
                    receiver.released.wait(PATIENCE)
                    return
                with contextlib.suppress(ConnectionError):
                    self.send_response(status)
                    self.send_header("Location", "/elsewhere")
                    self.send_header("Content-Length", "0")
                    self.end_headers()

            def log_message(self, *_):
                pass

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.port = self.server.server_port
        self.address = f"127.0.0.1:{self.port}"
        self.url = f"http://{self.address}"
        threading.Thread(target=self.server.serve_forever, args=[0.05], daemon=True).start()

    def at(self, path):
        return [post for post in self.posts if post.path == path]

    def wait_for(self, path, count, status=200):
        """The posts to a path that were given this answer, once there are that many."""

        def enough():
            found = [post for post in self.at(path) if post.status == status]
            return len(found) >= count and found

        return wait_until(enough, f"{count} posts to {path} with the answer {status}")

    def close(self):
        self.released.set()
        self.server.shutdown()
        self.server.server_close()
