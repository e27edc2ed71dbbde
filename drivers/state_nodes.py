"""The closed list of what can travel, and the tables by which each kind does.

An object is described as a *node*: a tag, its *makers*, its *contents* and some bytes. The makers
must exist before it does. The contents are put in once all objects exist, which is what allows
cycles. Neither describing nor rebuilding may run a cell's code.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from .state_crate import SIZE_LIMIT

# src/cascade/values.c has the shape of each. The first five are runs of many objects.
(CONSTANTS, INTEGERS, FLOATS, STRINGS, WORDS) = range(1, 6)
(BIG_INTEGER, COMPLEX, DECIMAL, BYTES, BYTEARRAY, RANGE, SLICE) = range(6, 13)
(TUPLE, LIST, DICT, SET, FROZENSET, VIEW) = range(13, 19)
(DATE, TIME, DATETIME, TIMEDELTA, TIMEZONE, PATTERN, MATCH, RANDOM) = range(19, 27)
(MODULE, NAMED, MEMBER, CODE, NAMED_CODE, FUNCTION, CELL, CLASS, INSTANCE, WRAPPER) = range(32, 42)
(DTYPE, ARRAY, ARRAY_VIEW, SCALAR, GENERATOR) = range(64, 69)
(TABLE, BLOCKS, INDEX, EXTENSION) = range(69, 73)

# Rebuilding these twice gives the same object, or one that no cell can tell from it.
UNOWNED = frozenset({MODULE, NAMED, MEMBER, CODE, NAMED_CODE, DTYPE})

Objects = Sequence[Any]
Node = tuple[int, Objects, Objects, bytes]
Describer = Callable[[Any], Node]
Maker = Callable[[Objects, bytes], Any]
Filler = Callable[[Any, Objects, bytes], None]

DESCRIBERS: dict[type, Describer] = {}
MAKERS: dict[int, Maker] = {}
FILLERS: dict[int, Filler] = {}
# These run after all of FILLERS, as the hash of a key may depend on what it holds.
KEY_FILLERS: dict[int, Filler] = {}

F = TypeVar("F")


class Stays(Exception):
    """A value cannot travel. The text names what it is or holds, as in "a generator"."""


def register(table: dict[Any, Any], *keys: Any) -> Callable[[F], F]:
    def add(function: F) -> F:
        table.update(dict.fromkeys(keys, function))
        return function

    return add


def too_large() -> Stays:
    return Stays(f"more than fits in the state's {SIZE_LIMIT >> 20} MiB")


def unknown(value: Any) -> Stays:
    kind = type(value)
    home = "" if kind.__module__ in ("builtins", "__main__") else f"{kind.__module__}."
    return Stays(f"a value of type {home}{kind.__qualname__}")
