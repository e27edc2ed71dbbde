"""Finds what is held from outside the names, as a list is by its iterator.

Such a value may still be copied, but a change to the copy would not reach its holder.
"""

import gc
import opcode
import sys
import types
from collections import Counter
from collections.abc import Iterable
from typing import Any
from weakref import getweakrefcount

from . import state_nodes as tags
from .state_functions import nested
from .state_graph import Group

_BY_NAME = frozenset({tags.MODULE, tags.NAMED, tags.CODE, tags.NAMED_CODE})
_DATA = frozenset(
    {tags.LIST, tags.DICT, tags.SET, tags.BYTEARRAY, tags.RANDOM, tags.CELL, tags.INSTANCE}
)
# Their references cannot be counted. Only the machine can run a cell that touches one anyway.
_UNCOUNTED = frozenset({tags.ARRAY, tags.TABLE, tags.INDEX})
_OF_A_CLASS = (tuple, types.GetSetDescriptorType, types.MemberDescriptorType)

_GLOBALS = {opcode.opmap[f"{verb}_GLOBAL"] for verb in ("LOAD", "STORE", "DELETE")}
_LOAD_GLOBAL, _LOAD_NAME = opcode.opmap["LOAD_GLOBAL"], opcode.opmap["LOAD_NAME"]
ANY_NAME = frozenset({"eval", "exec", "globals", "get_ipython"})


class Census:
    """Takes from groups what counting needs. They must be gone by then, as they hold all of it."""

    def __init__(self) -> None:
        self.holders: dict[int, Any] = {}
        self.watched: list[Any] = []
        self.names: dict[int, str] = {}  # one of its group's, for all that is watched
        self.classes: list[type] = []

    def add(self, group: Group) -> None:
        name = next(iter(group.roots))
        is_countable = _UNCOUNTED.isdisjoint([node[0] for node in group.nodes.values()])
        for key, (tag, *_) in group.nodes.items():
            if tag in _BY_NAME:
                continue
            value = self.holders[key] = group.objects[key]
            inner: Any = None
            if tag == tags.CLASS:
                (inner,) = gc.get_referents(vars(value))
                self.classes.append(value)
                self.names[key] = name
            elif tag == tags.FUNCTION or (tag in _DATA and is_countable and _may_change(value)):
                inner = value.__closure__ if tag == tags.FUNCTION else None
                self.watched.append(value)
                self.names[key] = name
            elif type(value) is types.SimpleNamespace:
                inner = vars(value)
                self.watched.append(value)
                self.names[key] = name
            if inner is not None:
                self.holders[id(inner)] = inner

    def held_outside(self, scopes: list[Any], with_classes: bool) -> set[str]:
        """A name of each such group. `scopes` are the dicts in which names are bound."""
        names = self._count(scopes, with_classes)
        if names:
            gc.collect()  # the holder may be garbage
            names = self._count(scopes, with_classes)
        return names

    def _count(self, scopes: list[Any], with_classes: bool) -> set[str]:
        names = set()
        if self.watched:
            inside = Counter(map(id, gc.get_referents(*self.holders.values(), *scopes)))
            # Beside those: `holders`, `watched`, and the argument of getrefcount().
            counts = map(sys.getrefcount, self.watched)
            for key, references in zip([*map(id, self.watched)], counts, strict=True):
                if references > inside[key] + 3:
                    names.add(self.names[key])
            if any(map(getweakrefcount, self.watched)):
                names |= {self.names[id(it)] for it in self.watched if getweakrefcount(it)}
        if self.classes and with_classes:
            ours = {*self.holders, *map(id, (*scopes, self.holders, self.classes))}
            for holder in gc.get_referrers(*self.classes):
                if id(holder) not in ours and type(holder) not in _OF_A_CLASS:
                    held = [it for it in gc.get_referents(holder) if isinstance(it, type)]
                    names |= {self.names[id(it)] for it in held if id(it) in self.names}
        return names


def _may_change(value: Any) -> bool:
    """typing keeps a cache of its `List[int]`."""
    return type(value).__module__ != "typing"


def globals_of(codes: Iterable[types.CodeType]) -> set[str]:
    """The global names that code may use."""
    names = set()
    for code in codes:
        for each in nested(code):
            argument = 0
            for operation, byte in zip(each.co_code[::2], each.co_code[1::2], strict=True):
                argument |= byte
                if operation in _GLOBALS or operation == _LOAD_NAME:
                    names.add(each.co_names[argument >> (operation == _LOAD_GLOBAL)])
                argument = argument << 8 if operation == opcode.EXTENDED_ARG else 0
    return names


def stray_code(namespace: dict[str, Any], travelling: set[int]) -> list[types.CodeType]:
    """Of the cells' functions that live on in the kernel, where any cell may set them off."""

    def find() -> list[types.CodeType]:
        return [
            holder.__code__
            for holder in gc.get_referrers(namespace)
            if type(holder) is types.FunctionType and id(holder) not in travelling
        ]

    if find():
        gc.collect()
        return find()
    return []
