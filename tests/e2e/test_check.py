"""`ramet check`, and the server, on the data folder that an earlier release wrote."""

import shutil
import subprocess
from pathlib import Path

import pytest

from disks import flip
from under_test import BINARY, sanitizer_environment

RELEASES = sorted((Path(__file__).parents[1] / "data").iterdir())
PAUSED, DISK_ONLY = "afixturepaused000000", "bfixturediskonly0000"


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def data(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "data")


def check(data, status):
    command = [BINARY, "check", "--data", data]
    result = subprocess.run(command, capture_output=True, text=True, env=sanitizer_environment())
    assert result.returncode == status, result.stdout + result.stderr
    return result.stdout + result.stderr


def contents(data):
    files = (path for path in data.rglob("*") if path.is_file())
    return {path: path.read_bytes() for path in files if not path.name.startswith("catalog.db-")}


def layer_with(data, letter):
    (layer,) = [p for p in data.glob("store/layers/*") if letter * 4096 in p.read_bytes()]
    return layer


def test_a_whole_folder_passes_and_is_left_as_it_was(data):
    before = contents(data)
    assert check(data, 0).startswith("0 damaged; checked: sandboxes 2, tags 2, manifests 4, outp")
    assert contents(data) == before
    assert "no server has ever used" in check(data / "store", 1)


def test_each_fault_is_named_with_all_that_needs_the_file(data):
    shared, own = layer_with(data, b"o"), layer_with(data, b"h")
    flip(shared, 5000)
    own.unlink()
    (data / "store/snapshots/thetemplate").rename(data / "store/snapshots/thetemplate.an-old-boot")
    (data / "store/snapshots/stray").write_text("not a manifest")
    flip(data / f"sandboxes/{PAUSED}/7.spool", 4096 + 25)
    assert sorted(check(data, 1).replace("\n  ", "; ").splitlines()[:-1]) == sorted(
        [
            f"store/layers/{shared.name}: block 1 is damaged; affects sandbox {PAUSED}; "
            "affects snapshot sfixturesnapshot0000:default",
            f"store/layers/{own.name}: it is missing; affects sandbox {DISK_ONLY}",
            "store/snapshots/thetemplate: it is missing, or was not flushed before the host went "
            "down; affects template fixture:v1",
            "store/snapshots/stray: its manifest is damaged; "
            "affects a snapshot that the catalog does not name",
            f"sandboxes/{PAUSED}/7.spool: the host's copy of the output is damaged; "
            f"affects the output of a command of sandbox {PAUSED}",
        ]
    )


@pytest.mark.parametrize("offset", [0, 4096])
def test_a_damaged_catalog_is_named_and_the_layers_are_still_read(data, offset):
    flip(data / "catalog.db", offset)
    layer_with(data, b"h").write_bytes(b"")
    report = check(data, 1)
    assert "catalog.db: " in report and "affects every sandbox and template" in report
    assert "its header is damaged" in report


@pytest.mark.slow
def test_a_server_takes_it_up(data, fresh_server):
    server = fresh_server(empty=True, start=False, pool_size=0, pool_spares=0)
    shutil.copytree(data, server.data)
    server.start()
    listed = server.request("GET", "/v2/sandboxes").json()
    assert {(each["sandboxID"], each["state"], each["metadata"]["owner"]) for each in listed} == {
        (PAUSED, "paused", "Zoë"),
        (DISK_ONLY, "paused", "Zoë"),
    }
    assert b"sfixturesnapshot0000" in server.request("GET", "/snapshots").body
    assert server.request("DELETE", f"/sandboxes/{DISK_ONLY}").status == 204
    assert check(server.data, 0).startswith("0 damaged; checked: sandboxes 1, tags 3")
