"""Checks that includes run only downward through the floors of docs/architecture.md."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

FLOORS = [
    ["base"],
    ["http", "wire"],
    ["store", "net", "catalog"],
    ["runtime", "govern", "image"],
    ["sandbox"],
    ["cluster", "cascade", "template"],
    ["service"],
    ["api"],
    ["cli"],
]
FLOOR_OF = {room: floor for floor, rooms in enumerate(FLOORS) for room in rooms}
AGENT_TOP_FLOOR = 1
INCLUDE = re.compile(r'\s*#\s*include\s*(["<])([^">]+)')


def objection(room: str, header: str) -> str | None:
    """Says why a file in `room` may not include `header`, if it may not."""
    parts = header.split("/")
    target = parts[0]
    if ".." in parts:
        return 'write it as "room/file.h"'
    if target == room or (room == "agent" and len(parts) == 1):
        return None
    if target not in FLOOR_OF:
        return 'write it as "room/file.h", with a room of the table'
    floor = FLOOR_OF[target]
    if room == "agent":
        return None if floor <= AGENT_TOP_FLOOR else f"the agent may not use floor {floor}"
    if floor == FLOOR_OF[room]:
        return f"{room} and {target} share floor {floor}"
    if floor > FLOOR_OF[room]:
        return f"{target} is on floor {floor}, above {room} on floor {FLOOR_OF[room]}"
    return None


def faults(root: Path) -> Iterator[str]:
    for path in sorted([*root.glob("src/**/*.[ch]"), *root.glob("agent/**/*.[ch]")]):
        name = path.relative_to(root)
        room = name.parts[1] if name.parts[0] == "src" else "agent"
        if name.parts[0] == "src" and room not in FLOOR_OF:
            yield f"{name}: not in a room of the table"
            continue
        for number, line in enumerate(path.read_text().splitlines(), 1):
            if not (include := INCLUDE.match(line)):
                continue
            quote, header = include.groups()
            is_ours = quote == '"' or (root / "src" / header).exists()
            if is_ours and (reason := objection(room, header)):
                yield f"{name}:{number}: {header}: {reason}"


if __name__ == "__main__":
    sys.exit("\n".join(faults(Path(__file__).resolve().parent.parent)) or 0)
