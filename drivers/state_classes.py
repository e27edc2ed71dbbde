"""Classes and their instances.

A class is made as a shell with stand-ins for its attributes, so that no `__init_subclass__`,
`__set_name__` or metaclass runs again, and an instance is made past its `__new__` and `__init__`.
"""

import abc
import collections.abc
import enum
import functools
import importlib
import numbers
import types
import typing
from itertools import chain
from typing import Any

from . import state_nodes as tags
from .state_data import check_keys, pairs
from .state_library import by_name
from .state_nodes import (
    DESCRIBERS,
    FILLERS,
    KEY_FILLERS,
    MAKERS,
    Node,
    Objects,
    Stays,
    register,
    unknown,
)

_abc: Any = importlib.import_module("_abc")

_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8

# Modules whose classes keep all of an instance in its attributes, and nothing of it elsewhere.
_OPEN_MODULES = frozenset(
    [
        "abc",
        "collections",
        "collections.abc",
        "contextlib",
        "dataclasses",
        "enum",
        "fractions",
        "ipaddress",
        "json.decoder",
        "json.encoder",
        "numbers",
        "pathlib",
        "statistics",
        "string",
        "textwrap",
        "types",
        "typing",
        "urllib.parse",
        "uuid",
    ]
)
_CLOSED_CLASSES = frozenset({"typing.Protocol"})

# The built-in types on which an instance may rest. The position is stored.
_CORES: tuple[Any, ...] = (
    *(object, int, float, str, bytes, tuple),
    *(list, dict, collections.OrderedDict, collections.defaultdict, collections.deque),
    BaseException,
)
_EXACT_COPIES: dict[type, Any] = {
    int: int.__int__,
    float: float.__float__,
    str: str.__str__,
    bytes: bytes.__bytes__,
    tuple: lambda value: tuple(tuple.__iter__(value)),
}
_DESCRIPTORS = (types.GetSetDescriptorType, types.MemberDescriptorType)
_REFUSED = ("__del__", "__name__", "__qualname__", "__class__", "__dict__")


def is_own(kind: type) -> bool:
    """Whether a cell defined it."""
    return bool(kind.__flags__ & _HEAP_TYPE) and vars(kind).get("__module__") == "__main__"


def _is_open(kind: type) -> bool:
    is_in_python = kind.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE
    name = f"{kind.__module__}.{kind.__qualname__}"
    return is_in_python and kind.__module__ in _OPEN_MODULES and name not in _CLOSED_CLASSES


def _is_automatic(kind: type, name: str, value: Any) -> bool:
    return type(value) in _DESCRIPTORS and value.__objclass__ is kind and value.__name__ == name


@functools.lru_cache(maxsize=1)
def _registered(token: object) -> set[int]:
    """The addresses of the virtual subclasses of Sequence, Number and the like."""
    bases = [*vars(collections.abc).values(), *vars(numbers).values()]
    registries = [_abc._get_dump(base)[0] for base in bases if isinstance(base, abc.ABCMeta)]
    return {id(reference()) for registry in registries for reference in registry}


def _check_ancestry(kind: type) -> None:
    metaclass: type = type(kind)
    for each in (*kind.__mro__, *metaclass.__mro__):
        if is_own(each):
            is_sound = each not in metaclass.__mro__ or not {"mro", "__getattribute__"} & {
                *vars(each)
            }
        else:
            is_known = _is_open(each) or each in _CORES or each.__module__ == "builtins"
            is_sound = is_known and (
                "__init_subclass__" not in vars(each) or each in (object, typing.Generic)
            )
        if not is_sound:
            raise Stays(f"the class {kind.__qualname__}, which rests on {each.__qualname__}")
    if id(kind) in _registered(abc.get_cache_token()):
        raise Stays(f"the class {kind.__qualname__}, which is registered with an abstract one")
    if isinstance(kind, abc.ABCMeta) and _abc._get_dump(kind)[0]:
        raise Stays(f"the class {kind.__qualname__}, with which others are registered")


def describe_class(kind: type) -> Node:
    if not is_own(kind):
        node = by_name(kind, kind.__module__, kind.__qualname__) or by_name(kind, "types")
        if not node:
            raise Stays(f"the class {kind.__module__}.{kind.__qualname__}")
        return node
    _check_ancestry(kind)
    names, slots, contents = [], [], []
    for name, value in vars(kind).items():
        if _is_automatic(kind, name, value):
            slots.append(name)
        elif name in _REFUSED or type(name) is not str:
            raise Stays(f"the class {kind.__qualname__}, which defines {name}")
        elif name != "_abc_impl":
            contents += [name, tuple(sorted(value)) if name == "__abstractmethods__" else value]
            # The attributes keep their order if the shell has those that came before its slots.
            if not slots and name != "__abstractmethods__":
                names.append(name)
    makers = (type(kind), kind.__name__, kind.__qualname__, kind.__bases__, (*names,), (*slots,))
    return tags.CLASS, makers, contents, b""


@register(DESCRIBERS, types.GetSetDescriptorType)
def _describe_descriptor(descriptor: Any) -> Node:
    """dataclass(slots=True) makes a second class, which is left with this part of the first."""
    if descriptor.__name__ != "__weakref__":
        raise unknown(descriptor)
    return tags.MEMBER, (descriptor.__objclass__,), (), b"__weakref__"


def elder_siblings(kind: type) -> list[type]:
    """To be made first, which keeps the order of `__subclasses__()`."""
    families: Any = map(type.__subclasses__, filter(is_own, kind.__bases__))
    return [elder for family in families for elder in family[: family.index(kind)][-1:]]


def _stand_in(*arguments: Any, **keywords: Any) -> None:
    pass


@register(MAKERS, tags.CLASS)
def _make_class(makers: Objects, data: bytes) -> type:
    metaclass, name, qualified_name, bases, names, slots = makers
    body: dict[str, Any] = dict.fromkeys(names, _stand_in)
    body |= {"__module__": "__main__", "__qualname__": qualified_name}
    if "__slots__" in body:
        body["__slots__"] = slots
    if "__orig_bases__" in body:
        body["__orig_bases__"] = ()
    kind: type = type.__new__(metaclass, name, bases, body)
    if isinstance(kind, abc.ABCMeta):
        _abc._abc_init(kind)
        type.__setattr__(kind, "__abstractmethods__", frozenset())
    return kind


@register(FILLERS, tags.CLASS)
def _fill_class(kind: type, contents: Objects, data: bytes) -> None:
    attributes = dict(pairs(contents))
    if "__abstractmethods__" in attributes:
        attributes["__abstractmethods__"] = frozenset(attributes["__abstractmethods__"])
    for name in vars(kind).keys() - attributes.keys() - {"_abc_impl", "__doc__"}:
        if not _is_automatic(kind, name, vars(kind)[name]):
            type.__delattr__(kind, name)
    for name, value in attributes.items():
        type.__setattr__(kind, name, value)


def _layout(kind: type) -> tuple[Any, list[Any]]:
    """The built-in type at the core of its instances, and the descriptors of their slots."""
    slots = []
    for each in kind.__mro__:
        if is_own(each) or _is_open(each):
            slots += [it for it in vars(each).values() if type(it) is types.MemberDescriptorType]
        elif each not in _CORES and not _is_simple_error(each):
            return None, []
    return next(each for each in kind.__mro__ if each in _CORES), slots


def _is_simple_error(kind: type) -> bool:
    is_error = issubclass(kind, BaseException) and kind.__module__ == "builtins"
    return is_error and kind.__basicsize__ == BaseException.__basicsize__


def _core_contents(core: Any, value: Any) -> Objects:
    if core is BaseException:
        if any(getattr(value, name) for name in ("__traceback__", "__context__", "__cause__")):
            raise Stays("an exception that has been raised")
        return (vars(BaseException)["args"].__get__(value),)
    if issubclass(core, dict):
        check_keys([*dict.keys(value)])
        items = [*chain.from_iterable(core.items(value))]
        is_default = core is collections.defaultdict
        return [core.default_factory.__get__(value), *items] if is_default else items
    if core is collections.deque:
        return [core.maxlen.__get__(value), *core.__iter__(value)]
    return [*list.__iter__(value)] if core is list else ()


def describe_instance(value: Any) -> Node:
    kind = type(value)
    if not is_own(kind):
        name = value._name_ if issubclass(kind, enum.Enum) else None
        if node := by_name(value, kind.__module__, name and f"{kind.__qualname__}.{name}"):
            return node
        if issubclass(kind, enum.Enum):
            raise unknown(value)
    core, slots = _layout(kind)
    if not core:
        raise unknown(value)
    contents = [object.__getattribute__(value, "__dict__") if kind.__dictoffset__ else None]
    marks = [_CORES.index(core)]
    for slot in slots:
        try:
            contents.append(slot.__get__(value))
            marks.append(True)
        except AttributeError:
            marks.append(False)
    makers = (kind, _EXACT_COPIES[core](value)) if core in _EXACT_COPIES else (kind,)
    return tags.INSTANCE, makers, [*contents, *_core_contents(core, value)], bytes(marks)


@register(MAKERS, tags.INSTANCE)
def _make_instance(makers: Objects, data: bytes) -> Any:
    core = _CORES[data[0]]
    if core is BaseException:
        core = next(each for each in makers[0].__mro__ if _is_simple_error(each))
    return core.__new__(*makers)


@register(FILLERS, tags.INSTANCE)
def _fill_instance(value: Any, contents: Objects, data: bytes) -> None:
    core, rest = _CORES[data[0]], iter(contents)
    if (attributes := next(rest)) is not None:
        _set_attributes(value, attributes)
    if len(data) > 1:
        for slot, is_set in zip(_layout(type(value))[1], data[1:], strict=True):
            if is_set:
                slot.__set__(value, next(rest))
    if core is list:
        list.extend(value, rest)
    elif core is collections.deque:
        longest = next(rest)
        core.__init__(value, rest, longest)
    elif core is collections.defaultdict:
        vars(core)["default_factory"].__set__(value, next(rest))
    elif core is BaseException:
        vars(BaseException)["args"].__set__(value, next(rest))


def _set_attributes(value: Any, attributes: dict[str, Any]) -> None:
    owner = next(each for each in type(value).__mro__ if "__dict__" in vars(each))
    vars(owner)["__dict__"].__set__(value, attributes)


@register(KEY_FILLERS, tags.INSTANCE)
def _fill_mapping(value: Any, contents: Objects, data: bytes) -> None:
    core = _CORES[data[0]]
    if issubclass(core, dict):
        first = 1 + sum(data[1:]) + (core is collections.defaultdict)
        for key, item in pairs(contents[first:]):
            core.__setitem__(value, key, item)
