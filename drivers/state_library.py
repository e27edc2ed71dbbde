"""What every tier has already, and so travels by name: the template's modules, and their parts."""

import datetime
import functools
import importlib
import json
import re
import sys
import types
from typing import Any

from . import state_nodes as tags
from .state_nodes import DESCRIBERS, MAKERS, Node, Objects, Stays, register

# pip installs elsewhere.
_SHARED_FOLDERS = (
    json.__file__.removesuffix("json/__init__.py"),
    "/usr/lib/python3/dist-packages/",
    "/lib/python3/dist-packages/",  # for a Python that was started as /bin/python3
)
_PRELOADED = frozenset(sys.modules)
_is_path = re.compile(r"\w+(\.\w+)*", re.ASCII).fullmatch


def is_shared(name: object) -> bool:
    """Whether a module is loaded, and would be the same in a tier that has yet to load it."""
    module = sys.modules.get(name) if type(name) is str and _is_path(name) else None
    origin = getattr(vars(module).get("__spec__"), "origin", None) if module else None
    if not isinstance(origin, str) or name == "__main__":
        return False
    return origin in ("built-in", "frozen") or origin.startswith(_SHARED_FOLDERS)


@functools.cache
def _exports(module: str) -> dict[int, str]:
    """By the address of each of its values. The first public name wins."""
    names = sorted(vars(sys.modules[module]), key=lambda name: name.startswith("_"))
    return {id(vars(sys.modules[module])[name]): name for name in reversed(names)}


def _follow(module: str, path: str) -> Any:
    return functools.reduce(getattr, path.split("."), sys.modules[module])


def _path_in(module: Any, value: Any, path: Any = None) -> str | None:
    if not is_shared(module):
        return None
    for each in (path, _exports(module).get(id(value))):
        try:
            if type(each) is str and _is_path(each) and _follow(module, each) is value:
                return each
        except AttributeError:
            continue
    return None


def by_name(value: Any, module: Any, path: Any = None) -> Node | None:
    """If the value is the module's own: at that path, or under any of its global names."""
    if type(module) is not str:
        return None
    # As a cell would import it: `operator` rather than `_operator`.
    for home in dict.fromkeys((module.lstrip("_"), module, module.partition(".")[0])):
        if found := _path_in(home, value, path):
            return tags.NAMED, (), (), f"{home} {found}".encode()
    return None


@register(MAKERS, tags.NAMED)
def find(makers: Objects, data: bytes) -> Any:
    module, path = data.decode().split()
    _import(module)
    return _follow(module, path)


def _import(name: str) -> types.ModuleType:
    return sys.modules.get(name) or importlib.import_module(name)


@register(DESCRIBERS, types.ModuleType)
def describe_module(module: types.ModuleType) -> Node:
    name = vars(module).get("__name__")
    if not is_shared(name) or sys.modules[str(name)] is not module:
        raise Stays(f"the module {name}, which is not the template's")
    return tags.MODULE, (), (), " ".join([str(name), *_late_parts(module)]).encode()


def _late_parts(package: types.ModuleType) -> list[str]:
    """After `import xml.dom`, `xml` has an attribute that `import xml` does not give it."""
    if "__path__" not in vars(package):
        return []
    prefix = f"{package.__name__}."
    parts = [name for name in sys.modules.keys() - _PRELOADED if name.startswith(prefix)]
    return sorted(filter(is_shared, parts))


@register(MAKERS, tags.MODULE)
def _make_module(makers: Objects, data: bytes) -> types.ModuleType:
    return [_import(name) for name in data.decode().split()][0]


@register(DESCRIBERS, types.BuiltinFunctionType, types.MethodWrapperType)
def _describe_builtin(function: Any) -> Node:
    owner, name = function.__self__, function.__name__
    if owner is None or isinstance(owner, types.ModuleType):
        node = by_name(function, getattr(owner, "__name__", function.__module__), name)
    else:
        node = by_name(function, type(owner).__module__, name) or _as_member(function, owner)
    if not node:
        raise Stays(f"the function {function.__qualname__}")
    return node


@register(DESCRIBERS, types.MethodDescriptorType, types.WrapperDescriptorType)
def _describe_unbound(method: Any) -> Node:
    if not (node := _as_member(method, method.__objclass__)):
        raise Stays(f"the method {method.__qualname__}")
    return node


def _as_member(method: Any, owner: Any) -> Node | None:
    """Only of a built-in type, whose attributes no cell can have changed."""
    kind = owner if isinstance(owner, type) else type(owner)
    if kind.__module__ == "__main__" or getattr(owner, method.__name__, None) != method:
        return None
    return tags.MEMBER, (owner,), (), method.__name__.encode()


MAKERS[tags.MEMBER] = lambda makers, data: getattr(makers[0], data.decode())


def _named_first(kind: type, module: str, path: str | None = None) -> None:
    """For a type of which a module keeps an instance that cells know by its identity."""
    describe = DESCRIBERS[kind]
    DESCRIBERS[kind] = lambda value: by_name(value, module, path) or describe(value)


def name_known_instances() -> None:
    _named_first(datetime.timezone, "datetime", "timezone.utc")
    _named_first(sys.modules["random"].Random, "random")
    _named_first(types.MappingProxyType, "dataclasses")
