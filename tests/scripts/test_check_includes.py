import pytest

from check_includes import faults


def check(root, path, include):
    for name, text in {
        "src/api/routes.h": "",
        path: f"/* A file. */\n#include {include}\n",
    }.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return list(faults(root))


@pytest.mark.parametrize(
    ("path", "include"),
    [
        ("src/cli/main.c", '"api/routes.h"'),
        ("src/store/layer.c", '"store/layer.h"'),
        ("src/runtime/qemu/monitor.c", '"base/error.h"'),
        ("src/base/file.c", "<net/if.h>"),
        ("agent/main.c", '"wire/frame.h"'),
        ("agent/main.c", '"boot.h"'),
        ("agent/main.c", '"agent/boot.h"'),
    ],
)
def test_allowed(tmp_path, path, include):
    assert check(tmp_path, path, include) == []


@pytest.mark.parametrize(
    ("path", "include", "reason"),
    [
        ("src/base/log.c", '"http/server.h"', "http is on floor 1, above base"),
        ("src/store/layer.h", '"catalog/catalog.h"', "share floor 2"),
        ("src/store/layer.c", "<api/routes.h>", "api is on floor 7"),
        ("src/store/layer.c", '"store/../api/routes.h"', "room/file.h"),
        ("src/store/layer.c", '"layer.h"', "room/file.h"),
        ("src/cli/main.c", '"agent/boot.h"', "a room of the table"),
        ("agent/main.c", '"store/layer.h"', "the agent may not use floor 2"),
    ],
)
def test_refused(tmp_path, path, include, reason):
    [fault] = check(tmp_path, path, include)
    assert fault.startswith(f"{path}:2: ")
    assert reason in fault


def test_a_new_room_needs_a_floor(tmp_path):
    assert check(tmp_path, "src/attic/box.c", "<stdio.h>") == [
        "src/attic/box.c: not in a room of the table"
    ]
