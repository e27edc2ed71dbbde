"""Sets, with their tables.

A set's order follows from all that was ever put in and taken out, and so does what it does next. So
it travels slot by slot: each is empty, used, or left by something that was removed.
"""

import struct
from typing import Any

EMPTY, USED, REMOVED = range(3)
SMALL = 8  # so many slots lie in the object itself

_FINGER = struct.Struct("<Q")


class _NativeTables:
    """What WebAssembly has as the built-in `_set_table`, for CPython's own setobject.h."""

    def __init__(self) -> None:
        import ctypes

        class Layout(ctypes.Structure):
            _fields_ = [
                *((name, ctypes.c_ssize_t) for name in ("count", "type", "fill", "used", "mask")),
                *((name, ctypes.c_size_t) for name in ("table", "hash", "finger")),
                ("small", ctypes.c_ssize_t * (2 * SMALL)),
                ("weak", ctypes.c_size_t),
            ]

        if ctypes.sizeof(Layout) != set.__basicsize__:
            raise RuntimeError("this Python lays its sets out otherwise")
        api = ctypes.pythonapi
        self.layout, self.word = Layout, ctypes.c_ssize_t
        self.removed = ctypes.c_ssize_t.in_dll(api, "_PySet_Dummy").value
        self.hold = ctypes.PYFUNCTYPE(None, ctypes.c_size_t)(("Py_IncRef", api))
        self.allocate = ctypes.PYFUNCTYPE(*[ctypes.c_size_t] * 3)(("PyMem_Calloc", api))

    def read(self, target: Any) -> tuple[int, bytes]:
        head = self.layout.from_address(id(target))
        keys = (self.word * (2 * head.mask + 2)).from_address(head.table)[::2]
        marks = {0: EMPTY, self.removed: REMOVED}
        return head.finger, bytes([marks.get(key, USED) for key in keys])

    def write(self, target: Any, finger: int, marks: bytes, items: Any) -> None:
        words: list[Any] = []
        rest = iter(items)
        for mark in marks:
            if mark == USED:
                item = next(rest)
                words += [id(item), hash(item)]
            else:
                words += [self.removed, -1] if mark else [0, 0]
        head = self.layout.from_address(id(target))
        table = head.table if len(marks) == SMALL else self.allocate(len(words), 8)
        if not table:
            raise MemoryError
        (self.word * len(words)).from_address(table)[:] = words
        for item in items:
            self.hold(id(item))
        head.table, head.mask, head.finger = table, len(marks) - 1, finger
        head.used, head.fill = len(items), len(marks) - marks.count(EMPTY)


try:
    import _set_table as _tables  # type: ignore[import-not-found]
except ImportError:
    _tables = _NativeTables()


def read_table(target: set[Any] | frozenset[Any]) -> bytes:
    finger, marks = _tables.read(target)
    return bytes(_FINGER.pack(finger) + marks)


def write_table(target: set[Any] | frozenset[Any], table: bytes, items: Any) -> None:
    """Fills a set that is new and empty."""
    marks = table[_FINGER.size :]
    is_sound = len(marks) >= SMALL and len(marks).bit_count() == 1 and EMPTY in marks
    if not is_sound or marks.count(USED) != len(items) or max(marks) > REMOVED:
        raise ValueError("a set's table is damaged")
    _tables.write(target, _FINGER.unpack_from(table)[0], marks, items)
    if not all(map(target.__contains__, items)):
        raise ValueError("a set's members hash otherwise here")
