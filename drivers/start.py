"""Installs the drivers and starts the hub, unless it runs. The host gives this to `python3 -c`.

The arguments are the hub's socket, and a file of JSON with the "files" and the first "contexts".
The socket listens before this ends, so the host can connect while the hub is still loading.
"""

import fcntl
import json
import os
import shutil
import socket
import subprocess
import sys


def main(address: str, parcel_path: str) -> None:
    with open(parcel_path, "rb") as file:
        parcel = json.load(file)
    os.unlink(parcel_path)
    os.chdir(os.path.dirname(address))
    os.chmod(".", 0o700)
    fcntl.flock(os.open(".", os.O_RDONLY), fcntl.LOCK_EX)
    if socket.socket(socket.AF_UNIX).connect_ex(address) == 0:
        return

    shutil.rmtree("_ramet", ignore_errors=True)
    os.mkdir("_ramet")
    for name, text in parcel["files"].items():
        with open(f"_ramet/{name}", "wb") as copy:
            copy.write(text.encode())

    if os.path.lexists(address):
        os.unlink(address)
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(address)
    listener.listen(1024)
    subprocess.Popen(
        [sys.executable, "-m", "_ramet", "hub", json.dumps(parcel["contexts"])],
        stdin=listener.fileno(),
        stdout=subprocess.DEVNULL,
        stderr=os.open("hub.log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC),
        start_new_session=True,
    )


if __name__ == "__main__":
    if sys.version_info < (3, 10):  # noqa: UP036 - an image may have any
        sys.exit("its python3 is older than 3.10")
    main(*sys.argv[1:])
