"""Functions: their code as the source that it was written in, and the rest as values.

No definition is run again. Its statement is compiled, its code is picked from the result, and it
gets the defaults, closure and attributes that it had.
"""

import ast
import collections
import dataclasses
import functools
import gc
import linecache
import operator
import struct
import sys
import types
import typing
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

from . import state_nodes as tags
from .state_library import by_name, find
from .state_nodes import DESCRIBERS, FILLERS, MAKERS, Node, Objects, Stays, register, unknown

# Of the features that `from __future__` can still change.
FUTURE_FLAGS = 0x1000000 | 0x400000

_ORIGIN = struct.Struct("<IIII")
_INDEX = struct.Struct("<I")
_GENERATED = 0  # in place of a cell's number

_ATTRIBUTES = (
    *("__name__", "__qualname__", "__module__", "__doc__"),
    *("__defaults__", "__kwdefaults__", "__annotations__", "__dict__"),
)


class Source(NamedTuple):
    """Whole lines of a cell, which hold whole statements."""

    cell: int
    line: int
    future: int
    text: str


# By file name, what has been compiled so far.
_sources: dict[str, dict[Source, list[types.CodeType]]] = collections.defaultdict(dict)


def file_name(cell: int) -> str:
    return f"<cell {cell}>" if cell != _GENERATED else "<string>"


def is_from_cell(code: types.CodeType) -> bool:
    return code.co_filename.startswith("<cell ")


def nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if type(constant) is types.CodeType:
            yield from nested(constant)


def _compile(source: Source) -> list[types.CodeType]:
    name = file_name(source.cell)
    if source not in _sources[name]:
        text = "\n" * (source.line - 1) + source.text
        flags = source.future & FUTURE_FLAGS | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        with warnings.catch_warnings(action="ignore"):  # they were given once
            _sources[name][source] = [*nested(compile(text, name, "exec", flags, True))]
    return _sources[name][source]


def forget_cells() -> None:
    linecache.clearcache()
    for name in [name for name in _sources if name != file_name(_GENERATED)]:
        del _sources[name]


def show_lines(cell: int, first: int, text: str) -> None:
    """Puts lines where tracebacks and `inspect` look for them."""
    name = file_name(cell)
    lines = [f"{line}\n" for line in text.removesuffix("\n").split("\n")]
    entry: Any = linecache.cache.setdefault(name, (0, None, [], name))
    entry[2].extend(["\n"] * (first - 1 + len(lines) - len(entry[2])))
    entry[2][first - 1 : first - 1 + len(lines)] = lines


@functools.lru_cache(maxsize=4)
def _statements(text: str) -> list[range]:
    """The lines of each statement, or of several that share a line."""
    with warnings.catch_warnings(action="ignore"):
        tree = ast.parse(text)
    spans: list[range] = []
    for statement in tree.body:
        # A decorator's `@` may stand on an earlier line than its expression.
        after = spans[-1].stop if spans else 1
        first = after if getattr(statement, "decorator_list", None) else statement.lineno
        if first < after:
            first = spans.pop().start
        spans.append(range(first, (statement.end_lineno or first) + 1))
    return spans


def _source_of(code: types.CodeType) -> Source | None:
    if is_from_cell(code):
        lines = linecache.getlines(code.co_filename)
        for span in _statements("".join(lines)):
            if code.co_firstlineno in span:
                text = "".join(lines[span.start - 1 : span.stop - 1])
                return Source(int(code.co_filename[6:-1]), span.start, code.co_flags, text)
    elif code.co_names == ("_tuple_new",):  # as namedtuple() writes it
        names = code.co_varnames[1:]
        fields = ", ".join(names) + "," * (len(names) == 1)
        return Source(_GENERATED, 1, 0, f"lambda _cls, {fields}: _tuple_new(_cls, ({fields}))")
    return None


def _look_up(code: types.CodeType) -> Node | None:
    for source, codes in _sources[code.co_filename].items():
        if code in codes:
            origin = _ORIGIN.pack(source.cell, source.line, source.future, codes.index(code))
            return tags.CODE, (), (), origin + source.text.encode()
    return None


@register(DESCRIBERS, types.CodeType)
def _describe_code(code: types.CodeType) -> Node:
    if not code.co_filename.startswith("<") or code.co_filename.startswith("<frozen "):
        return _describe_inner_code(code)
    node = _look_up(code)
    if not node and (source := _source_of(code)):
        _compile(source._replace(future=source.future & FUTURE_FLAGS))
        node = _look_up(code)
    if not node:
        raise Stays(f"the function {code.co_qualname}, whose source is not known")
    return node


@register(MAKERS, tags.CODE)
def _make_code(makers: Objects, data: bytes) -> types.CodeType:
    cell, line, future, index = map(int, _ORIGIN.unpack_from(data))
    text = data[_ORIGIN.size :].decode()
    if cell != _GENERATED:
        show_lines(cell, line, text)
    return _compile(Source(cell, line, future, text))[index]


def _run_and_note(text: str, scope: dict[str, Any], names: dict[str, Any]) -> None:
    exec(_compile(Source(_GENERATED, 1, 0, text))[0], scope, names)


def note_generated_code() -> None:
    """dataclasses writes methods as text, and keeps none of it."""
    vars(dataclasses)["exec"] = _run_and_note


# Whose closures keep nothing but what their cells hold.
_CLOSURE_MAKERS = ("collections", "contextlib", "dataclasses", "functools")


def _describe_inner_code(code: types.CodeType) -> Node:
    """Of a closure that a library made, such as the wrapper of `contextmanager`."""
    path = code.co_qualname.partition(".<locals>")[0]
    for module in _CLOSURE_MAKERS:
        outer = vars(sys.modules[module]).get(path)
        if type(outer) is types.FunctionType and code in (codes := [*nested(outer.__code__)]):
            return (
                tags.NAMED_CODE,
                (),
                (),
                _INDEX.pack(codes.index(code)) + f"{module} {path}".encode(),
            )
    raise Stays(f"the function {code.co_qualname}")


@register(MAKERS, tags.NAMED_CODE)
def _make_inner_code(makers: Objects, data: bytes) -> Any:
    return [*nested(find((), data[_INDEX.size :]).__code__)][_INDEX.unpack_from(data)[0]]


def _function_by_name(function: types.FunctionType, module: Any) -> Node | None:
    written = function.__code__.co_qualname
    return (
        by_name(function, function.__module__, function.__qualname__)
        or by_name(function, module, written)
        or by_name(function, module, written.replace("__new__", "__new_member__"))  # an enum's
    )


@register(DESCRIBERS, types.FunctionType)
def _describe_function(function: types.FunctionType) -> Node:
    scope: Any = function.__globals__
    module = scope.get("__name__")
    if scope is vars(sys.modules["__main__"]):
        scope = None
    elif node := _function_by_name(function, module):
        return node
    elif module in sys.modules and scope is vars(sys.modules[module]):
        if module not in _CLOSURE_MAKERS:
            raise Stays(f"the function {module}.{function.__qualname__}")
        scope = sys.intern(module)
    elif "_tuple_new" not in scope:
        raise Stays(f"the function {function.__qualname__}, which has globals of its own")
    makers = (function.__code__, scope, *(function.__closure__ or ()))
    return tags.FUNCTION, makers, [getattr(function, name) for name in _ATTRIBUTES], b""


@register(MAKERS, tags.FUNCTION)
def _make_function(makers: Objects, data: bytes) -> types.FunctionType:
    code, scope, *cells = makers
    if not isinstance(scope, dict):
        scope = vars(sys.modules[scope or "__main__"])
    return types.FunctionType(code, scope, None, None, tuple(cells) or None)


@register(FILLERS, tags.FUNCTION)
def _fill_function(function: types.FunctionType, contents: Objects, data: bytes) -> None:
    for name, value in zip(_ATTRIBUTES, contents, strict=True):
        setattr(function, name, value)


DESCRIBERS[types.CellType] = lambda cell: (tags.CELL, (), gc.get_referents(cell), b"")
MAKERS[tags.CELL] = lambda makers, data: types.CellType()


@register(FILLERS, tags.CELL)
def _fill_cell(cell: types.CellType, contents: Objects, data: bytes) -> None:
    if contents:
        cell.cell_contents = contents[0]


class _Wrapper(NamedTuple):
    """A built-in type that holds a few other values."""

    kind: type
    makers: Any
    make: Any = None  # else the type itself
    contents: Any = lambda value: ()
    fill: Any = None


def _arguments(value: Any) -> Objects:
    return tuple(value.__reduce__()[1])


def _property_parts(value: property) -> Objects:
    parts = [value.fget, value.fset, value.fdel, value.__doc__]
    # Its name, which errors give, is no attribute.
    held = [part for part in gc.get_referents(value) if type(part) is str]
    return [*parts, held[-1] if len(held) > (type(value.__doc__) is str) else None]


def _make_property(*parts: Any) -> property:
    made: Any = property(*parts[:4])
    if parts[4] is not None:
        made.__set_name__(None, parts[4])
    return made  # type: ignore[no-any-return]


def _either(first: Any, second: Any) -> Any:
    """Past any `|` of a metaclass."""
    return vars(type if isinstance(first, type) else type(first))["__or__"](first, second)


def _attributes(value: Any) -> Objects:
    return (vars(value),)


def _set_attributes(value: Any, attributes: dict[str, Any]) -> None:
    value.__dict__ = attributes


def _namespace_items(value: types.SimpleNamespace) -> Objects:
    if sys.getrefcount(vars(value)) > 2:
        raise Stays("a namespace whose attributes are held as a dict too")
    return [*vars(value), *vars(value).values()]


def _fill_namespace(value: types.SimpleNamespace, *items: Any) -> None:
    vars(value).update(zip(items, items[len(items) // 2 :], strict=False))


_FORWARD_PARTS = ("arg", "is_argument", "module", "is_class")

# The position in this list is stored.
_WRAPPERS = (
    _Wrapper(types.MethodType, lambda method: (method.__func__, method.__self__)),
    _Wrapper(staticmethod, lambda it: (it.__func__,), None, _attributes, _set_attributes),
    _Wrapper(classmethod, lambda it: (it.__func__,), None, _attributes, _set_attributes),
    _Wrapper(property, _property_parts, _make_property),
    _Wrapper(
        functools.partial,
        lambda it: (),
        lambda: functools.partial(print),
        lambda it: (it.func, it.args, it.keywords, vars(it)),
        lambda it, *state: it.__setstate__(state),
    ),
    _Wrapper(type(vars(Source)["cell"]), _arguments),  # a named tuple's field
    _Wrapper(operator.itemgetter, _arguments),
    _Wrapper(operator.attrgetter, _arguments),
    _Wrapper(types.GenericAlias, lambda alias: (alias.__origin__, alias.__args__)),
    _Wrapper(
        types.UnionType, lambda union: union.__args__, lambda *of: functools.reduce(_either, of)
    ),
    _Wrapper(types.SimpleNamespace, lambda it: (), None, _namespace_items, _fill_namespace),
    _Wrapper(
        typing.ForwardRef,
        lambda it: [getattr(it, f"__forward_{part}__") for part in _FORWARD_PARTS],
        lambda *parts: typing.ForwardRef(*parts[:3], is_class=parts[3]),
    ),
)
_POSITIONS = {wrapper.kind: position for position, wrapper in enumerate(_WRAPPERS)}


@register(DESCRIBERS, *_POSITIONS)
def _describe_wrapper(value: Any) -> Node:
    kind = type(value)
    if kind is types.MethodType and (node := by_name(value, type(value.__self__).__module__)):
        return node  # as `random.randint` is
    if kind is types.GenericAlias and value.__unpacked__:
        raise unknown(value)
    wrapper = _WRAPPERS[_POSITIONS[kind]]
    return tags.WRAPPER, wrapper.makers(value), wrapper.contents(value), bytes([_POSITIONS[kind]])


@register(MAKERS, tags.WRAPPER)
def _make_wrapper(makers: Objects, data: bytes) -> Any:
    wrapper = _WRAPPERS[data[0]]
    return (wrapper.make or wrapper.kind)(*makers)


@register(FILLERS, tags.WRAPPER)
def _fill_wrapper(value: Any, contents: Objects, data: bytes) -> None:
    if contents:
        _WRAPPERS[data[0]].fill(value, *contents)
