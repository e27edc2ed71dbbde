"""Plain data: numbers, bytes, containers, dates, patterns and dice."""

import datetime
import decimal
import enum
import gc
import random
import re
import struct
import types
import warnings
from collections import OrderedDict
from collections.abc import Collection
from fractions import Fraction
from itertools import chain
from typing import Any

from . import state_nodes as tags
from .state_crate import SIZE_LIMIT
from .state_nodes import (
    DESCRIBERS,
    FILLERS,
    KEY_FILLERS,
    MAKERS,
    Node,
    Objects,
    Stays,
    register,
    too_large,
    unknown,
)
from .state_sets import read_table, write_table

_DATE = struct.Struct("<HBB")
_TIME = struct.Struct("<BBBIB")
_SPAN = struct.Struct("<iII")
_COMPLEX = struct.Struct("<dd")
_DICE = struct.Struct("<625I")

_SIMPLE_KEYS = frozenset({str, int, bool, bytes, type(None)})
_VIEWS: tuple[Any, ...] = (
    *(dict.keys, dict.values, dict.items, types.MappingProxyType),
    *(OrderedDict.keys, OrderedDict.values, OrderedDict.items),
)
_VIEW_TYPES = [type(view(OrderedDict())) for view in _VIEWS]
_SEARCHES = (re.Pattern.search, re.Pattern.match, re.Pattern.fullmatch)


def _plain(tag: int, kind: type, describe: Any, make: tags.Maker) -> None:
    """For what has no contents. `describe` gives its makers and its bytes."""

    def describer(value: Any) -> Node:
        makers, data = describe(value)
        return tag, makers, (), data

    DESCRIBERS[kind], MAKERS[tag] = describer, make


def _bounded(data: bytes | bytearray) -> bytes:
    if len(data) > SIZE_LIMIT:
        raise too_large()
    return bytes(data)


def _date(value: datetime.date) -> bytes:
    return _DATE.pack(value.year, value.month, value.day)


def _time(value: datetime.time | datetime.datetime) -> bytes:
    return _TIME.pack(value.hour, value.minute, value.second, value.microsecond, value.fold)


def _make_time(makers: Objects, data: bytes) -> datetime.time:
    hour, minute, second, microsecond, fold = _TIME.unpack(data)
    return datetime.time(hour, minute, second, microsecond, makers[0], fold=fold)


def _make_datetime(makers: Objects, data: bytes) -> datetime.datetime:
    day = datetime.date(*_DATE.unpack_from(data))
    return datetime.datetime.combine(day, _make_time(makers, data[_DATE.size :]))


def _match(match: re.Match[Any]) -> tuple[Objects, bytes]:
    """A match is found again, which shows too that it can be."""
    terms = (match.re, match.string, match.pos, match.endpos)
    for number, search in enumerate(_SEARCHES):
        again = search(*terms) if type(match.string) in (str, bytes) else None
        if again and (again.regs, again.lastindex) == (match.regs, match.lastindex):
            return terms, bytes([number])
    raise Stays("a match that a search would not find first")


def _make_pattern(makers: Objects, data: bytes) -> Any:
    with warnings.catch_warnings(action="ignore"):  # they were given once
        return re.compile(*makers)


def read_dice(dice: random.Random) -> tuple[Objects, bytes]:
    _, words, spare = random.Random.getstate(dice)
    return (spare,), _DICE.pack(*words)


def write_dice(dice: random.Random, makers: Objects, data: bytes) -> random.Random:
    dice.setstate((dice.VERSION, _DICE.unpack(data), makers[0]))
    return dice


def _own_dice(dice: random.Random) -> tuple[Objects, bytes]:
    if len(vars(dice)) > 1:
        raise unknown(dice)
    return read_dice(dice)


def _view(view: Any) -> tuple[Objects, bytes]:
    (owner,) = gc.get_referents(view)
    if not isinstance(owner, dict):
        raise unknown(view)
    return (owner,), bytes([_VIEW_TYPES.index(type(view))])


_plain(
    tags.BIG_INTEGER,
    int,
    lambda n: ((), _bounded(n.to_bytes(n.bit_length() // 8 + 1, "little", signed=True))),
    lambda _, data: int.from_bytes(data, "little", signed=True),
)
_plain(
    tags.COMPLEX,
    complex,
    lambda z: ((), _COMPLEX.pack(z.real, z.imag)),
    lambda _, data: complex(*_COMPLEX.unpack(data)),
)
_plain(
    tags.DECIMAL,
    decimal.Decimal,
    lambda d: ((), str(d).upper().encode()),
    lambda _, data: decimal.Decimal(data.decode()),
)
_plain(tags.BYTES, bytes, lambda b: ((), _bounded(b)), lambda _, data: data)
_plain(tags.BYTEARRAY, bytearray, lambda b: ((), _bounded(b)), lambda _, data: bytearray(data))
_plain(tags.RANGE, range, lambda r: ((r.start, r.stop, r.step), b""), lambda m, _: range(*m))
_plain(tags.SLICE, slice, lambda s: ((s.start, s.stop, s.step), b""), lambda m, _: slice(*m))
_plain(tags.TUPLE, tuple, lambda t: (t, b""), lambda makers, _: tuple(makers))
_plain(
    tags.DATE,
    datetime.date,
    lambda day: ((), _date(day)),
    lambda _, data: datetime.date(*_DATE.unpack(data)),
)
_plain(tags.TIME, datetime.time, lambda t: ((t.tzinfo,), _time(t)), _make_time)
_plain(
    tags.DATETIME, datetime.datetime, lambda t: ((t.tzinfo,), _date(t) + _time(t)), _make_datetime
)
_plain(
    tags.TIMEDELTA,
    datetime.timedelta,
    lambda span: ((), _SPAN.pack(span.days, span.seconds, span.microseconds)),
    lambda _, data: datetime.timedelta(*_SPAN.unpack(data)),
)
_plain(
    tags.TIMEZONE,
    datetime.timezone,
    lambda zone: (zone.__getinitargs__(), b""),
    lambda makers, _: datetime.timezone(*makers),
)
_plain(tags.PATTERN, re.Pattern, lambda p: ((p.pattern, p.flags), b""), _make_pattern)
_plain(tags.MATCH, re.Match, _match, lambda makers, data: _SEARCHES[data[0]](*makers))
_plain(tags.RANDOM, random.Random, _own_dice, lambda m, data: write_dice(random.Random(0), m, data))
for _type in _VIEW_TYPES:
    _plain(tags.VIEW, _type, _view, lambda makers, data: _VIEWS[data[0]](makers[0]))


def check_keys(keys: Collection[Any], are_placed_by_hash: bool = False) -> None:
    """Rebuilding hashes and compares them, which must run none of a cell's code."""
    if _SIMPLE_KEYS.issuperset(map(type, keys)):
        return
    for key in keys:
        kind: Any = type(key)
        for method in (kind.__hash__, kind.__eq__):
            if type(method) is types.FunctionType and method.__code__.co_filename[:5] == "<cell":
                raise Stays(f"a key of type {kind.__qualname__}, which hashes or compares itself")
        if kind.__hash__ is tuple.__hash__:
            check_keys([*tuple.__iter__(key)], are_placed_by_hash)
        elif kind.__hash__ is not object.__hash__ and hasattr(kind, "__dataclass_fields__"):
            if not kind.__dataclass_params__.frozen:
                raise Stays(f"a key of type {kind.__qualname__}, whose hash may change")
            fields = [object.__getattribute__(key, name) for name in kind.__dataclass_fields__]
            check_keys(fields, are_placed_by_hash)
        elif are_placed_by_hash and key is not None and not _hashes_by_value(key):
            raise Stays(f"a set of {kind.__qualname__}, whose order follows their addresses")


def _hashes_by_value(key: Any) -> bool:
    is_value = isinstance(key, _VALUES) or type(key).__module__ in ("numpy", "pathlib", "uuid")
    return is_value and bool(key == key)


_VALUES = (
    *(str, bytes, int, float, complex, frozenset, range, Fraction, decimal.Decimal, enum.Enum),
    *(datetime.date, datetime.time, datetime.timedelta),
)


def pairs(contents: Objects) -> "zip[tuple[Any, Any]]":
    return zip(contents[::2], contents[1::2], strict=True)


DESCRIBERS[list] = lambda items: (tags.LIST, (), items, b"")
MAKERS[tags.LIST] = lambda makers, data: []
FILLERS[tags.LIST] = lambda items, contents, data: items.extend(contents)


@register(DESCRIBERS, dict)
def _describe_dict(mapping: dict[Any, Any]) -> Node:
    check_keys(mapping)
    return tags.DICT, (), [*chain.from_iterable(mapping.items())], b""


MAKERS[tags.DICT] = lambda makers, data: {}


@register(FILLERS, tags.DICT)
def _fill_attributes(mapping: dict[Any, Any], contents: Objects, data: bytes) -> None:
    if _SIMPLE_KEYS.issuperset(map(type, contents[::2])):
        mapping.update(pairs(contents))


@register(KEY_FILLERS, tags.DICT)
def _fill_dict(mapping: dict[Any, Any], contents: Objects, data: bytes) -> None:
    if not mapping:
        mapping.update(pairs(contents))


@register(DESCRIBERS, set)
def _describe_set(members: set[Any]) -> Node:
    check_keys(members, are_placed_by_hash=True)
    return tags.SET, (), [*members], read_table(members)


MAKERS[tags.SET] = lambda makers, data: set()
KEY_FILLERS[tags.SET] = lambda members, contents, data: write_table(members, data, contents)


@register(DESCRIBERS, frozenset)
def _describe_frozenset(members: frozenset[Any]) -> Node:
    check_keys(members, are_placed_by_hash=True)
    _check_whole(members)
    return tags.FROZENSET, [*members], (), read_table(members)


def _check_whole(members: Collection[Any]) -> None:
    """A frozen set is made before any instance has its attributes."""
    for member in members:
        kind = type(member)
        if kind is tuple:
            _check_whole(member)
        elif kind not in DESCRIBERS and kind not in _SIMPLE_KEYS and kind is not float:
            raise Stays(f"a frozen set of {type(member).__qualname__}")


@register(MAKERS, tags.FROZENSET)
def _make_frozenset(makers: Objects, data: bytes) -> frozenset[Any]:
    members: frozenset[Any] = frozenset([])  # a new one each time
    write_table(members, data, makers)
    return members
