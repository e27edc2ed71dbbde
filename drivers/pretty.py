"""A value's text as IPython 8.5 shows it, for where there is no IPython.

Lines are broken lazily. A place where one may break waits until the line overflows, and then the
outermost container with such a place is broken at all of them.
"""

import collections
import inspect
import types
from collections.abc import Iterable
from typing import Any

WIDTH = 79

_ONE_LINE = frozenset({int, float, str, bool, bytes, complex, type(None)})
_BRACKETS: dict[type, tuple[str, str]] = {
    tuple: ("(", ")"),
    list: ("[", "]"),
    dict: ("{", "}"),
    set: ("{", "}"),
    frozenset: ("frozenset({", "})"),
}
_CALLS: dict[type, Any] = {
    collections.Counter: lambda it: [dict(it)] if it else [],
    collections.OrderedDict: lambda it: [list(it.items())] if it else [],
    collections.defaultdict: lambda it: [it.default_factory, dict(it)],
    collections.deque: lambda it: [list(it)],
    collections.UserList: lambda it: [it.data],
}
# IPython has words of its own for these, or shows an address.
_LEFT_TO_IPYTHON = frozenset(
    {"object", "super", "Pattern", "SimpleNamespace", "BaseException", "mappingproxy"}
)


class NeedsIPython(Exception):
    pass


class _Level:
    """A pair of brackets, or one value."""

    def __init__(self) -> None:
        self.waiting = 0  # places
        self.is_broken = False


class _Layout:
    def __init__(self) -> None:
        self.done: list[str] = []
        self.column = 0  # where the line would end if nothing that waits were broken
        self.waiting: collections.deque[Any] = collections.deque()  # texts, and (level, indent)
        self.indent = 0
        self.open = [_Level()]
        self.by_depth = [[self.open[0]]]

    def begin(self, bracket: str = "") -> None:
        if bracket:
            self.text(bracket)
        if len(self.by_depth) == len(self.open):
            self.by_depth.append([])
        self.open.append(_Level())
        self.by_depth[len(self.open) - 1].append(self.open[-1])
        self.indent += len(bracket)

    def end(self, opening: str = "", bracket: str = "") -> None:
        self.indent -= len(opening)
        level = self.open.pop()
        if not level.waiting:
            self._retire(level, len(self.open))
        if bracket:
            self.text(bracket)

    def _retire(self, level: _Level, depth: int) -> None:
        if level in self.by_depth[depth]:
            self.by_depth[depth].remove(level)

    def text(self, text: str) -> None:
        self.column += len(text)
        if self.waiting:
            self.waiting.append(text)
            self._fit()
        else:
            self.done.append(text)

    def comma(self) -> None:
        self.text(",")
        level = self.open[-1]
        if level.is_broken:
            self.new_line()
        else:
            level.waiting += 1
            self.waiting.append((level, len(self.open) - 1, self.indent))
            self.column += 1
            self._fit()

    def new_line(self) -> None:
        while self.waiting:
            self._release()
        self.done.append("\n" + " " * self.indent)
        self.column = self.indent

    def _release(self) -> None:
        item = self.waiting.popleft()
        if type(item) is str:
            self.done.append(item)
            return
        level, depth, indent = item
        level.waiting -= 1
        if level.is_broken:
            self.done.append("\n" + " " * indent)
            self.column = indent + sum([len(it) if type(it) is str else 1 for it in self.waiting])
        else:
            self.done.append(" ")
            if not level.waiting:
                self._retire(level, depth)

    def _fit(self) -> None:
        while self.column > WIDTH and self.break_outermost():
            pass

    def break_outermost(self) -> bool:
        for levels in self.by_depth:
            for back, level in enumerate(reversed(levels)):
                if level.waiting:
                    del levels[back]  # counted from the other end, as IPython does
                    level.is_broken = True
                    while level.waiting or (self.waiting and type(self.waiting[0]) is str):
                        self._release()
                    return True
            for level in levels:
                level.is_broken = True
            levels.clear()
        return False

    def finish(self) -> str:
        while self.waiting:
            self._release()
        return "".join(self.done)


class _Printer(_Layout):
    def __init__(self) -> None:
        super().__init__()
        self.within: set[int] = set()

    def value(self, value: Any) -> None:
        # Its own levels count only beside others, as those of a key that is a tuple.
        if type(value) in _ONE_LINE and not any(self.by_depth[len(self.open) :]):
            self.text(repr(value))
            return
        kind = _rule_for(value)
        is_cycle = id(value) in self.within
        self.within.add(id(value))
        self.begin()
        if kind in _BRACKETS:
            self._container(value, kind, is_cycle)
        elif kind in _CALLS and not is_cycle:
            self._call(value, _CALLS[kind](value))
        elif kind in _CALLS:
            raise NeedsIPython
        elif kind is type or kind in (types.FunctionType, types.BuiltinFunctionType):
            self.text(_name_of(value))
        elif kind is float:
            self.text(repr(value))
        else:
            self._lines(repr(value).splitlines())
        self.end()
        if not is_cycle:
            self.within.remove(id(value))

    def _lines(self, lines: list[str]) -> None:
        self.begin()
        for number, line in enumerate(lines):
            if number:
                self.break_outermost()
                self.new_line()
            self.text(line)
        self.end()

    def _each(self, items: Iterable[Any]) -> Iterable[Any]:
        for number, item in enumerate(items):
            if number:
                self.comma()
            yield item

    def _container(self, value: Any, kind: type, is_cycle: bool) -> None:
        opening, closing = _BRACKETS[kind]
        is_set = kind in (set, frozenset)
        if is_cycle or (is_set and not len(value)):
            self.text(f"{opening}...{closing}" if is_cycle else f"{type(value).__name__}()")
            return
        self.begin(opening)
        items = value.keys() if kind is dict else _in_order(value) if is_set else value
        for item in self._each(items):
            self.value(item)
            if kind is dict:
                self.text(": ")
                self.value(value[item])
        if kind is tuple and len(value) == 1:
            self.text(",")
        self.end(opening, closing)

    def _call(self, value: Any, arguments: list[Any]) -> None:
        opening = f"{type(value).__name__}("
        self.begin()
        self.begin(opening)
        for argument in self._each(arguments):
            self.value(argument)
        if isinstance(value, collections.deque) and value.maxlen is not None:
            self.comma()
            self.begin("maxlen=")
            self.value(value.maxlen)
            self.end("maxlen=")
        self.end(opening, ")")
        self.end()


def _in_order(members: Any) -> list[Any]:
    try:
        return sorted(members)
    except TypeError:
        return sorted(members, key=str)


def _rule_for(value: Any) -> type:
    """The first class of the value that IPython knows, or that has a text of its own."""
    if value.__class__ is not type(value):
        raise NeedsIPython
    for kind in type(value).__mro__:
        is_known = kind.__name__ in _LEFT_TO_IPYTHON and kind.__module__ != "__main__"
        if is_known or "_repr_pretty_" in vars(kind):
            break
        if kind in _BRACKETS or kind in _CALLS or callable(vars(kind).get("__repr__")):
            return kind
    raise NeedsIPython


def _name_of(value: Any) -> str:
    home = value.__module__
    name = value.__qualname__ if home in (None, "builtins") else f"{home}.{value.__qualname__}"
    if isinstance(value, type):
        return str(name)
    try:
        return f"<function {name}{inspect.signature(value)}>"
    except ValueError:
        return f"<function {name}>"


def pretty(value: Any) -> str:
    """Raises NeedsIPython for a value that has more formats than text, or is not known here."""
    if type(value) in _ONE_LINE:
        return repr(value)
    for kind in type(value).__mro__:
        if kind.__module__ == "__main__" and any(map(_is_display_hook, vars(kind))):
            raise NeedsIPython
    if not isinstance(value, type) and any(map(_is_display_hook, getattr(value, "__dict__", ()))):
        raise NeedsIPython
    printer = _Printer()
    printer.value(value)
    return printer.finish()


def _is_display_hook(name: str) -> bool:
    return name.startswith(("_repr_", "_ipython_", "__getattr"))
