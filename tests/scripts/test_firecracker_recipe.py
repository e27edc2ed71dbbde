"""The recipe that fetches Firecracker, against an archive of the same layout on loopback."""

import functools
import hashlib
import http.server
import io
import os
import re
import shutil
import subprocess
import tarfile
import threading

import pytest

from under_test import CHECKOUT

CONTENTS = b"stands for the program"


@pytest.fixture
def release(tmp_path):
    path = tmp_path / "mirror/v1.16.1/firecracker-v1.16.1-x86_64.tgz"
    path.parent.mkdir(parents=True)
    with tarfile.open(path, "w:gz") as archive:
        for name, data in [("jailer", b"another"), ("firecracker", CONTENTS)]:
            member = tarfile.TarInfo(f"release-v1.16.1-x86_64/{name}-v1.16.1-x86_64")
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return path


@pytest.fixture
def build(tmp_path, release):
    """Runs a copy of the scripts in which the archive's checksum is the pinned one."""
    scripts = shutil.copytree(CHECKOUT / "scripts", tmp_path / "scripts")
    recipe = scripts / "assets/firecracker.sh"
    digest = hashlib.sha256(release.read_bytes()).hexdigest()
    recipe.write_text(re.sub(r"(?m)^sha256=\w{64}$", f"sha256={digest}", recipe.read_text()))
    for part in "qemu", "kernel", "image", "runsc":
        (scripts / f"assets/{part}.sh").write_text(f'#!/bin/sh\ntouch "$1/{part}"\n')

    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=release.parents[1])
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as mirror:
        threading.Thread(target=mirror.serve_forever, args=[0.01]).start()
        environment = os.environ | {
            "RAMET_CACHE": str(tmp_path / "cache"),
            "RAMET_FIRECRACKER_MIRROR": f"http://127.0.0.1:{mirror.server_port}/",
        }

        def run(flags="fpu svm lm"):
            (tmp_path / "cpuinfo").write_text(f"flags\t: {flags}\n")
            script = 'mount --bind cpuinfo /proc/cpuinfo; exec "$0" assets'
            command = ["unshare", "--mount", "sh", "-ec", script, scripts / "assets/build.sh"]
            return subprocess.run(
                command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=180
            )

        yield run
        mirror.shutdown()


def test_it_is_fetched_once_and_only_where_the_cpu_virtualises(build, release, tmp_path):
    program = tmp_path / "assets/firecracker"
    assert build("fpu svm_lock lm").returncode == 0
    assert not program.exists()

    assert build().returncode == 0
    assert (program.read_bytes(), program.stat().st_mode & 0o777) == (CONTENTS, 0o755)
    release.unlink()
    assert build().stderr == ""


def test_another_checksum_is_refused_and_not_kept(build, release, tmp_path):
    genuine = release.read_bytes()
    release.write_bytes(genuine + b"\0")
    result = build()
    assert result.returncode == 1
    assert f"the release has {hashlib.sha256(genuine).hexdigest()}" in result.stderr
    assert not list(tmp_path.glob("[ac]*/**/firecracker"))

    release.write_bytes(genuine)
    assert build().returncode == 0
    assert (tmp_path / "assets/firecracker").read_bytes() == CONTENTS


def test_a_host_that_cannot_download_it_keeps_qemu(build, release, tmp_path):
    release.unlink()
    result = build()
    assert result.returncode == 0
    assert "RAMET_FIRECRACKER_MIRROR" in result.stderr
    assert "guests will run in QEMU" in result.stderr
    assert sorted(os.listdir(tmp_path / "assets")) == [
        "image",
        "kernel",
        "provide",
        "qemu",
        "runsc",
    ]


def test_links_into_a_deleted_cache_are_dropped(build, tmp_path):
    (tmp_path / "assets").mkdir()
    (tmp_path / "assets/wasm").symlink_to(tmp_path / "cache/gone")
    assert build("fpu").returncode == 0
    assert "wasm" not in os.listdir(tmp_path / "assets")
