"""Runs in the guest: answers any GET on port ARGV[1] with ARGV[2] bytes. Returns once it listens.

It parses nothing. Emulated, `http.server` would take so long that the proxy's cost could not show.
"""

import os
import socket
import sys

port, size = map(int, sys.argv[1:])
head = f"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {size}\r\n\r\n"
response = head.encode() + os.urandom(size)
listener = socket.create_server(("127.0.0.1", port))
if os.fork():
    sys.exit()

while True:
    # Unlike `accept`, this builds no socket object, which is most of what Python would do here.
    connection, _ = listener._accept()  # type: ignore[attr-defined]
    request = b""
    while not request.endswith(b"\r\n\r\n") and (piece := os.read(connection, 4096)):
        request += piece
    os.write(connection, response)
    os.close(connection)
