"""Finds which names share references, and turns each such group into bytes and back.

Nothing here recurses, so depth is no limit. Numbers and strings are written in runs, by loops in C.
"""

import math
import struct
import sys
import types
from collections.abc import Iterable
from itertools import accumulate, chain, count, pairwise
from typing import Any

from . import state_arrays, state_classes, state_functions, state_library
from . import state_nodes as tags
from .state_crate import SIZE_LIMIT
from .state_nodes import DESCRIBERS, FILLERS, KEY_FILLERS, MAKERS, Node, Stays, too_large

OBJECT_LIMIT = 1 << 20  # that one name reaches: a cell that touches more would wait for seconds

_NODE = struct.Struct("<BIII")
_ATOMS = frozenset({int, float, str, bool, type(None), type(...), type(NotImplemented)})
# The position is stored. A NaN equals nothing, so lists and cells know it by its identity.
_CONSTANTS = (None, False, True, ..., NotImplemented, math.nan, math.inf)
_CONSTANT_CODES = {id(constant): code for code, constant in enumerate(_CONSTANTS)}
_LONGEST_WORD = 256

state_library.name_known_instances()
state_functions.note_generated_code()


def describe(value: Any) -> Node:
    kind = type(value)
    if describer := DESCRIBERS.get(kind):
        return describer(value)
    if issubclass(kind, type):
        return state_classes.describe_class(value)
    if issubclass(kind, types.ModuleType):
        return state_library.describe_module(value)
    return state_arrays.describe(value) or state_classes.describe_instance(value)


def _is_word(text: str) -> bool:
    """Whether it is interned, as names and short literals are. Asking with a copy leaves it so."""
    return (
        len(text) <= _LONGEST_WORD and text.isascii() and sys.intern(text.encode().decode()) is text
    )


def _is_unowned(value: Any, node: Node | None) -> bool:
    """Whether two groups may each have it, and still get the same object."""
    if node:
        is_single = node[0] in (tags.TUPLE, tags.BYTES) and not value
        return node[0] in tags.UNOWNED or is_single or state_arrays.is_single(value)
    if type(value) is int:
        return -5 <= value <= 256
    if type(value) is str:
        return (len(value) == 1 and value <= "\xff") or _is_word(value)
    return id(value) in _CONSTANT_CODES or id(value) in state_arrays.named_floats()


class Group:
    """Names, and all that they reach. Objects are keyed by address."""

    def __init__(self, name: str, value: Any) -> None:
        self.roots = {name: value}
        self.objects = {id(value): value}
        self.nodes: dict[int, Node] = {}

    def explore(self, known: dict[int, Node], forbidden: dict[int, str]) -> None:
        """Stops at the objects of other groups, which are `known`."""
        objects, nodes, size = self.objects, self.nodes, 0
        pending = [value for value in objects.values() if type(value) not in _ATOMS]
        while pending:
            value = pending.pop()
            if (key := id(value)) in forbidden:
                raise Stays(forbidden[key])
            if key in known:
                continue
            _, makers, contents, data = nodes[key] = describe(value)
            size += len(data)
            if size > SIZE_LIMIT or max(len(objects), len(contents)) > OBJECT_LIMIT:
                raise too_large() if size > SIZE_LIMIT else Stays("over a million objects")
            for part in chain(makers, contents):
                if (key := id(part)) not in objects:
                    objects[key] = part
                    if type(part) not in _ATOMS:
                        pending.append(part)

    def write(self, room: int) -> tuple[dict[str, int], bytes]:
        """Gives each name's number among the objects, and those. The same graph, the same bytes."""
        if len(self.objects) == 1 and (body := self._write_alone(room)):
            return dict.fromkeys(self.roots, 0), body
        runs, parts = self._write_runs(room)
        order = self._order()
        numbers = dict(zip(chain(map(id, runs), order), count()))
        for key in order:
            tag, makers, contents, data = self.nodes[key]
            parts.append(_NODE.pack(tag, len(makers), len(contents), len(data)))
            if total := len(makers) + len(contents):
                references = map(numbers.__getitem__, map(id, chain(makers, contents)))
                parts.append(struct.pack(f"<{total}I", *references))
            parts.append(data)
        if sum(map(len, parts)) > room:
            raise too_large()
        return {name: numbers[id(value)] for name, value in self.roots.items()}, b"".join(parts)

    def _write_alone(self, room: int) -> bytes | None:
        """Most groups are one number or one text, such as each cell's own."""
        (value,) = self.objects.values()
        if type(value) is str and len(value) < room // 8:
            tag = tags.WORDS if _is_word(value) else tags.STRINGS
        elif type(value) is int and value.bit_length() < 64 < room:
            tag = tags.INTEGERS
        else:
            return None
        data = _pack_run(tag, [value])
        return _NODE.pack(tag, 0, 0, len(data)) + data

    def _write_runs(self, room: int) -> tuple[list[Any], list[bytes]]:
        runs: dict[int, list[Any]] = {tag: [] for tag in range(tags.CONSTANTS, tags.WORDS + 1)}
        constants, integers, floats, strings, words = runs.values()
        named = state_arrays.named_floats()
        for key, value in self.objects.items():
            kind = type(value)
            if kind is int:
                if -(1 << 63) <= value < 1 << 63:
                    integers.append(value)
                else:
                    self.nodes[key] = describe(value)
            elif kind is str:
                (words if _is_word(value) else strings).append(value)
            elif key in _CONSTANT_CODES:
                constants.append(value)
            elif key in named:
                self.nodes[key] = named[key]
            elif kind is float:
                floats.append(value)
        if sum(map(len, strings)) > room:
            raise too_large()
        parts = []
        for tag, run in runs.items():
            if run:
                data = _pack_run(tag, run)
                parts += [_NODE.pack(tag, 0, 0, len(data)), data]
        return [*chain.from_iterable(runs.values())], parts

    def _order(self) -> list[int]:
        """Each node after its makers."""
        nodes = self.nodes
        done = {key: None for key, node in nodes.items() if not node[1]}
        begun = set()
        pending = [key for key in reversed(nodes) if key not in done]
        while pending:
            key = pending[-1]
            tag, makers, _, _ = nodes[key]
            if tag == tags.CLASS:
                makers = [*makers, *state_classes.elder_siblings(self.objects[key])]
            waiting = [each for each in map(id, makers) if each in nodes and each not in done]
            if not waiting:
                done[pending.pop()] = None
            elif key in begun:
                raise Stays("a value that is made of itself")
            else:
                begun.add(key)
                pending += waiting
        return [*done]


def why_not(error: Exception) -> str:
    return str(error) if type(error) is Stays else f"a value that gave {type(error).__name__}"


def partition(
    values: dict[str, Any], forbidden: dict[int, str]
) -> tuple[list[Group], dict[str, str]]:
    """Gives the groups, and for each name that cannot travel, what it holds."""
    groups: list[Group] = []
    leaders: list[int] = []
    owners: dict[int, int] = {}
    known: dict[int, Node] = {}
    staying = {}

    def leader(number: int) -> int:
        while leaders[number] != number:
            leaders[number] = leaders[leaders[number]]
            number = leaders[number]
        return number

    for name in sorted(values):
        group = Group(name, values[name])
        try:
            group.explore(known, forbidden)
        except Exception as error:  # a thread may change a value, or memory run out
            staying[name] = why_not(error)
            continue
        number = len(groups)
        groups.append(group)
        leaders.append(number)
        for key in owners.keys() & group.objects.keys():
            if key in known or not _is_unowned(group.objects[key], group.nodes.get(key)):
                leaders[leader(owners[key])] = leader(number)
        owners.update(dict.fromkeys(group.objects, number))
        known.update(_owned(group))
    return _join(groups, map(leader, range(len(groups)))), staying


def _owned(group: Group) -> Iterable[tuple[int, Node]]:
    objects = group.objects
    return [(key, node) for key, node in group.nodes.items() if not _is_unowned(objects[key], node)]


def _join(groups: list[Group], leaders: Iterable[int]) -> list[Group]:
    joined: dict[int, Group] = {}
    for group, leader in zip(groups, leaders, strict=True):
        first = joined.setdefault(leader, group)
        if first is not group:
            first.roots |= group.roots
            first.objects |= group.objects
            first.nodes |= group.nodes
    return [*joined.values()]


def _pack_run(tag: int, run: list[Any]) -> bytes:
    if tag == tags.CONSTANTS:
        return bytes([_CONSTANT_CODES[id(constant)] for constant in run])
    if tag in (tags.INTEGERS, tags.FLOATS):
        return struct.pack(f"<{len(run)}{'q' if tag == tags.INTEGERS else 'd'}", *run)
    lengths = struct.pack(f"<{len(run) + 1}I", len(run), *map(len, run))
    return lengths + "".join(run).encode(errors="surrogatepass")


def _unpack_run(tag: int, data: bytes) -> Iterable[Any]:
    if tag == tags.CONSTANTS:
        return map(_CONSTANTS.__getitem__, data)
    if tag in (tags.INTEGERS, tags.FLOATS):
        return struct.unpack(f"<{len(data) // 8}{'q' if tag == tags.INTEGERS else 'd'}", data)
    total = int.from_bytes(data[:4], "little")
    text = data[4 + 4 * total :].decode(errors="surrogatepass")
    ends = accumulate(struct.unpack_from(f"<{total}I", data, 4), initial=0)
    strings = [text[start:end] for start, end in pairwise(ends)]
    return map(sys.intern, strings) if tag == tags.WORDS else strings


def read(body: bytes) -> tuple[list[Any], set[int]]:
    """Gives a group's objects by their numbers, and the tags among them."""
    objects: list[Any] = []
    unfilled, seen, at = [], set(), 0
    while at < len(body):
        tag, makers, contents, length = _NODE.unpack_from(body, at)
        references = struct.unpack_from(f"<{makers + contents}I", body, at + _NODE.size)
        at += _NODE.size + 4 * len(references) + length
        data = body[at - length : at]
        seen.add(tag)
        if tag <= tags.WORDS:
            objects += _unpack_run(tag, data)
            continue
        objects.append(MAKERS[tag]([objects[number] for number in references[:makers]], data))
        if tag in FILLERS or tag in KEY_FILLERS:
            unfilled.append((tag, objects[-1], references[makers:], data))
    for table in (FILLERS, KEY_FILLERS):
        for tag, value, held, data in unfilled:
            if tag in table:
                table[tag](value, [*map(objects.__getitem__, held)], data)
    return objects, seen
