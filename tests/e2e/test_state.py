"""A value that travels is as one that stayed. Kernels run natively, in the interpreter's root.

state/sessions.txt has the sessions. `== title` begins one, and `| ` a cell, which ` | ` continues.
A cell that begins with `1|` must run outside the machine, and one with `m|` inside it. A line
`stays: TEXT` says that a move leaves something behind, and that the client is told these words.
"""

import json
import os
import subprocess
from pathlib import Path

import pytest

from under_test import BINARY, CHECKOUT, sanitizer_environment

pytestmark = pytest.mark.cascade

HERE = Path(__file__).parent / "state"
ASSETS = BINARY.parent / "assets"
DISK = ASSETS / "interpreter.ext4"

IN_ROOT = """
    mount -o ro,loop,noload "$1" "$2" && mount -t tmpfs none "$2/tmp" && mount --bind /dev "$2/dev"
    cp -r "$3/drivers" "$2/tmp/_ramet" && cp "$3/tests/e2e/state/player.py" "$2/tmp"
    exec chroot "$2" env -i HOME=/tmp LANG=C.UTF-8 PYTHONHASHSEED=0 python3 /tmp/player.py "$4" "$5"
"""


def read_sessions():
    sessions = {}
    for line in (HERE / "sessions.txt").read_text().splitlines():
        if line.startswith("== "):
            session = sessions[line[3:]] = {"cells": [], "places": [], "stays": None}
        elif line.startswith("stays: "):
            session["stays"] = line[7:]
        elif line.startswith(" |"):
            session["cells"][-1] += "\n" + line[3:]
        elif line and not line.startswith("#"):
            place, code = line.split("| ", 1)
            session["cells"].append(code)
            session["places"].append(place)
    return sessions


SESSIONS = read_sessions()


@pytest.fixture(scope="module")
def play(tmp_path_factory):
    if not DISK.exists() or not (ASSETS / "wasm").exists():
        pytest.skip("the state was NOT tested: run `make test-cascade`")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    program = [BINARY.parent / "tests/e2e/state_host", ASSETS, tmp_path_factory.mktemp("run")]
    with subprocess.Popen(program, env=os.environ | sanitizer_environment(), **pipes) as host:
        ends = [host.stdin.fileno(), host.stdout.fileno()]
        arguments = [DISK, tmp_path_factory.mktemp("root"), CHECKOUT, *map(str, ends)]
        command = ["unshare", "--mount", "sh", "-ec", IN_ROOT, "sh", *arguments]
        with subprocess.Popen(command, pass_fds=ends, text=True, **pipes) as player:

            def play(cells):
                print(json.dumps(cells), file=player.stdin, flush=True)
                return json.loads(player.stdout.readline())

            yield play
    assert host.returncode == 0


@pytest.mark.parametrize("title", SESSIONS)
def test_a_session_is_the_same_wherever_it_runs(play, title):
    session = SESSIONS[title]
    found = play(session["cells"])
    assert "failure" not in found, found["failure"]
    expected, tiers, moving = (found[f"play_{way}"] for way in ("plainly", "in_tiers", "moving"))
    for at, (code, place) in enumerate(zip(session["cells"], session["places"], strict=True)):
        has_failed = any(kind == 4 for kind, _ in expected["told"][at])
        assert has_failed == ("# fails" in code), (code, expected["told"][at])
        assert tiers["told"][at] == expected["told"][at], code
        assert moving["told"][at : at + 1] in ([], [expected["told"][at]]), code
        if place:
            assert (tiers["reasons"][at] is None) == (place == "1"), (code, tiers["reasons"][at])
    if session["stays"]:
        assert session["stays"] in "\n".join(moving["lost"])
    else:
        assert moving["lost"] == []
