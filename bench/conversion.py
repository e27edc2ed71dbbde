"""An image's way from a layout on this host to files: `ramet pull`, and `umoci unpack`."""

import contextlib
import secrets
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import oci
from under_test import BINARY


@contextlib.contextmanager
def layout(debian: oci.Blob) -> Iterator[Path]:
    """The first layer is new, so nothing was converted before. The last marks the end."""
    image = oci.Image([oci.layer({"first": secrets.token_hex()}), debian, oci.layer({"last": ""})])
    folder = Path(tempfile.mkdtemp(prefix="ramet-bench.", dir="/var/tmp"))
    try:
        oci.write_layout(image, folder / "layout")
        yield folder / "layout"
    finally:
        shutil.rmtree(folder)


def pull(image: Path, environment: dict[str, str]) -> float:
    """Gives the time at which the large layer was in the store. What follows it is not counted."""
    command = [str(BINARY), "pull", f"oci:{image}"]
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        lines = [(time.perf_counter(), line) for line in process.stdout or ()]
    if process.returncode:
        raise RuntimeError(lines[-1][1])
    return next(when for when, line in lines if line.startswith("Layer 3 of 3: converting"))


def unpack(image: Path) -> float:
    """Gives the time at which it was done."""
    subprocess.run(["umoci", "unpack", "--image", image, image.with_name("bundle")], check=True)
    return time.perf_counter()
