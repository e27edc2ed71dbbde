"""NumPy's arrays and pandas's tables, part by part, so that a view stays a view of the same memory.

The libraries are imported only to rebuild: one that is not loaded has made no value.
"""

import importlib
import json
import struct
import sys
import weakref
from typing import Any

from . import state_nodes as tags
from .state_crate import SIZE_LIMIT
from .state_library import by_name
from .state_nodes import FILLERS, MAKERS, Node, Objects, Stays, register, too_large, unknown

_LAYOUT = struct.Struct("<BBq")  # dimensions, whether it is writable, offset
_GENERATORS = ("PCG64", "PCG64DXSM", "MT19937")
_INDEXES = (
    *("Index", "RangeIndex", "MultiIndex", "Int64Index", "UInt64Index", "Float64Index"),
    *("DatetimeIndex", "TimedeltaIndex", "PeriodIndex", "CategoricalIndex", "IntervalIndex"),
)
_LIBRARIES = ("numpy", "pandas", "pytz", "zoneinfo")
# What a table keeps beside the attributes that a cell gave it.
_TABLE_PARTS = frozenset({"_mgr", "_item_cache", "_flags", "_is_copy", "_cacher", "_name"})


def _numpy() -> Any:
    return importlib.import_module("numpy")


def _pandas(part: str = "") -> Any:
    return importlib.import_module(f"pandas{part}")


def named_floats() -> dict[int, Node]:
    """Cells ask `is np.nan`."""
    numpy = sys.modules.get("numpy")
    return {id(numpy.nan): (tags.NAMED, (), (), b"numpy nan")} if numpy else {}


def is_single(value: Any) -> bool:
    return type(value).__name__ == "bool_"


def describe(value: Any) -> Node | None:
    kind = type(value)
    if str(kind.__module__).partition(".")[0] not in _LIBRARIES:
        return None
    numpy = sys.modules.get("numpy")
    if numpy and kind is numpy.ndarray:
        return _describe_array(value)
    if numpy and isinstance(value, numpy.dtype):
        return _describe_dtype(value)
    if numpy and isinstance(value, numpy.generic) and not isinstance(value, numpy.void):
        return tags.SCALAR, (value.dtype,), (), value.tobytes()
    if node := by_name(value, kind.__module__) or _describe_generator(value):
        return node
    return _describe_table(value) or _describe_extension(value)


def _describe_dtype(dtype: Any) -> Node:
    if dtype.metadata or dtype.subdtype or dtype.type.__name__ == "record":
        raise Stays(f"the dtype {dtype}")
    if dtype.names is None:
        # long and long long have one string, and are two types.
        name = dtype.char if dtype.isbuiltin == 1 else dtype.str
        return tags.DTYPE, (), (), name.encode()
    fields = [(name, *dtype.fields[name]) for name in dtype.names]
    if any(len(field) > 3 for field in fields):
        raise Stays("a dtype with titles")
    return tags.DTYPE, (dtype.itemsize, dtype.isalignedstruct, *fields), (), b""


@register(MAKERS, tags.DTYPE)
def _make_dtype(makers: Objects, data: bytes) -> Any:
    if data:
        return _numpy().dtype(data.decode())
    size, is_aligned, *fields = makers
    columns = {
        key: [it[n] for it in fields] for n, key in enumerate(("names", "formats", "offsets"))
    }
    return _numpy().dtype({**columns, "itemsize": size}, align=is_aligned)


def _address(array: Any) -> int:
    return int(array.__array_interface__["data"][0])


def _layout(array: Any, offset: int = 0) -> bytes:
    head = _LAYOUT.pack(array.ndim, array.flags.writeable, offset)
    return head + struct.pack(f"<{2 * array.ndim}q", *array.shape, *array.strides)


def _read_layout(data: bytes) -> tuple[Any, Any, int, bytes]:
    dimensions, _, offset = _LAYOUT.unpack_from(data)
    numbers = struct.unpack_from(f"<{2 * dimensions}q", data, _LAYOUT.size)
    rest = data[_LAYOUT.size + 16 * dimensions :]
    return numbers[:dimensions], numbers[dimensions:], offset, rest


def _describe_array(array: Any) -> Node:
    base, dtype = array.base, array.dtype
    if dtype.hasobject and dtype.kind != "O":
        raise Stays("a structured array of objects")
    if base is None:
        if array.nbytes > SIZE_LIMIT:
            raise too_large()
        flat = array.ravel("K")
        if dtype.hasobject:
            return tags.ARRAY, (dtype, *flat), (), _layout(array)
        return tags.ARRAY, (dtype,), (), _layout(array) + flat.tobytes()
    if type(base) is type(array):
        start = _address(base) if base.base is None or base.flags.forc else None
    else:
        start = _address(_numpy().frombuffer(base, "u1")) if type(base) is bytes and base else None
    if start is None:
        raise Stays(f"an array in the memory of a {type(base).__name__}")
    offset = _address(array) - start if array.size else 0
    return tags.ARRAY_VIEW, (dtype, base), (), _layout(array, offset)


@register(MAKERS, tags.ARRAY)
def _make_array(makers: Objects, data: bytes) -> Any:
    shape, strides, _, memory = _read_layout(data)
    array = _numpy().empty(shape, makers[0])
    if array.size and array.itemsize:
        array.strides = strides
        flat = array.ravel("K")
        if array.dtype.hasobject:
            for position, item in enumerate(makers[1:]):
                flat[position] = item
        else:
            flat.view("u1")[:] = _numpy().frombuffer(memory, "u1")
    return array


@register(MAKERS, tags.ARRAY_VIEW)
def _make_view(makers: Objects, data: bytes) -> Any:
    shape, strides, offset, _ = _read_layout(data)
    dtype, base = makers
    memory = base if type(base) is bytes else base.ravel("K")
    return _numpy().ndarray(shape, dtype, memory, offset, strides)


@register(FILLERS, tags.ARRAY, tags.ARRAY_VIEW)
def _protect(array: Any, contents: Objects, data: bytes) -> None:
    """Only once its views are made, as they may be writable still."""
    if not _LAYOUT.unpack_from(data)[1]:
        array.flags.writeable = False


@register(MAKERS, tags.SCALAR)
def _make_scalar(makers: Objects, data: bytes) -> Any:
    return _numpy().core.multiarray.scalar(makers[0], data)


def _describe_generator(value: Any) -> Node | None:
    random = sys.modules.get("numpy.random")
    if not random or type(value) not in (random.Generator, random.RandomState):
        return None
    is_legacy = type(value) is random.RandomState
    bits = value._bit_generator
    state = value.get_state(legacy=False) if is_legacy else bits.state
    if state["bit_generator"] not in _GENERATORS:
        raise unknown(bits)
    text = json.dumps(state, default=lambda words: words.tolist())
    return tags.GENERATOR, (is_legacy, text), (), b""


@register(MAKERS, tags.GENERATOR)
def _make_generator(makers: Objects, data: bytes) -> Any:
    random, state = importlib.import_module("numpy.random"), json.loads(makers[1])
    bits = getattr(random, _GENERATORS[_GENERATORS.index(state["bit_generator"])])(0)
    if not makers[0]:
        bits.state = state
        return random.Generator(bits)
    legacy = random.RandomState(bits)
    legacy.set_state(state)
    return legacy


def _describe_table(value: Any) -> Node | None:
    pandas, kind = sys.modules.get("pandas"), type(value)
    if not pandas:
        return None
    if kind in (pandas.DataFrame, pandas.Series):
        parts = vars(value)
        # A slice knows its source, and a column its frame: writing to either has effects there.
        source = parts["_is_copy"]() if parts["_is_copy"] else None
        label, reference = parts.get("_cacher") or (None, None)
        frame = reference() if reference else None
        is_cached = frame is not None and frame._item_cache.get(label) is value
        contents = [parts.get("_name"), value.flags.allows_duplicate_labels, source]
        contents += [label, frame, is_cached]
        for name, part in parts.items():
            if name not in _TABLE_PARTS and name not in value._accessors | {"plot"}:
                contents += [name, part]
        return tags.TABLE, (value._mgr,), contents, b""
    if kind.__name__ in ("BlockManager", "SingleBlockManager"):
        blocks = [(it.values, it.mgr_locs.as_array.astype("<i8").tobytes()) for it in value.blocks]
        return tags.BLOCKS, ((*value.axes,), *blocks), (), b""
    if kind.__name__ in _INDEXES and isinstance(value, pandas.Index):
        if kind is pandas.MultiIndex:
            parts = (*value._levels,), (*value._codes,), (*value._names,), value.sortorder
        else:
            parts = value._range if kind is pandas.RangeIndex else value._data, value._name
        return tags.INDEX, parts, (), bytes([_INDEXES.index(kind.__name__)])
    return None


@register(MAKERS, tags.TABLE)
def _make_table(makers: Objects, data: bytes) -> Any:
    kind = _pandas().DataFrame if makers[0].ndim == 2 else _pandas().Series
    table = object.__new__(kind)
    _pandas(".core.generic").NDFrame.__init__(table, makers[0])
    return table


@register(FILLERS, tags.TABLE)
def _fill_table(table: Any, contents: Objects, data: bytes) -> None:
    name, allows_duplicates, source, label, frame, is_cached, *rest = contents
    parts = vars(table)
    parts.update(zip(rest[::2], rest[1::2], strict=True))
    table.flags._allows_duplicate_labels = allows_duplicates
    if table.ndim == 1:
        parts["_name"] = name
    if source is not None:
        parts["_is_copy"] = weakref.ref(source)
    if frame is not None:
        parts["_cacher"] = label, weakref.ref(frame)
    if is_cached:
        frame._item_cache[label] = table


@register(MAKERS, tags.BLOCKS)
def _make_blocks(makers: Objects, data: bytes) -> Any:
    (*axes,), *parts = makers
    internals = _pandas(".core.internals")
    blocks = [
        internals.blocks.new_block(values, _numpy().frombuffer(at, "<i8").copy(), ndim=len(axes))
        for values, at in parts
    ]
    if len(axes) == 1:
        return internals.SingleBlockManager(blocks[0], axes[0])
    return internals.BlockManager(tuple(blocks), axes)


@register(MAKERS, tags.INDEX)
def _make_index(makers: Objects, data: bytes) -> Any:
    name = _INDEXES[data[0]]
    kind = getattr(_pandas(".core.indexes.api"), name)
    if name != "MultiIndex":
        return kind._simple_new(*makers)
    levels, codes, names, order = makers
    return kind(levels, codes, order, names, verify_integrity=False)


def _backed(kind: str) -> tuple[Any, Any]:
    """For pandas's arrays that are one of NumPy's and a dtype."""

    def make(values: Any, dtype: Any, frequency: Any) -> Any:
        backed = _pandas("._libs.arrays").NDArrayBacked
        array = backed.__new__(getattr(_pandas(".arrays"), kind))
        backed.__init__(array, values, dtype)
        if frequency is not None:
            array._freq = frequency
        return array

    return lambda it: (it._ndarray, it.dtype, vars(it).get("_freq")), make


def _masked(kind: str) -> tuple[Any, Any]:
    return lambda it: (it._data, it._mask), lambda *parts: getattr(_pandas(".arrays"), kind)(*parts)


def _spelled(spell: Any, read: Any) -> tuple[Any, Any]:
    """For what a text describes, if reading that gives it back."""

    def parts(value: Any) -> Objects:
        if read(spell(value)) != value:
            raise unknown(value)
        return (spell(value),)

    return parts, read


def _make_timestamp(value: int, zone: Any, frequency: Any) -> Any:
    stamp = _pandas().Timestamp(value, tz=zone)
    stamp._set_freq(frequency)
    return stamp


def _zone(name: str) -> Any:
    return importlib.import_module("pytz").timezone(name)


def _pytz_parts(zone: Any) -> Objects:
    """A zone has an instance for each offset that it has ever had."""
    variants = [*getattr(zone, "_tzinfos", {}).values()] or [zone]
    return zone.zone, variants.index(zone)


def _make_pytz(name: str, variant: int) -> Any:
    return ([*getattr(_zone(name), "_tzinfos", {}).values()] or [_zone(name)])[variant]


# By the name of a class or its base: its parts, and what makes it of them. The position is stored.
_EXTENSIONS: dict[str, tuple[Any, Any]] = {
    **{
        kind: _backed(kind)
        for kind in ("Categorical", "DatetimeArray", "TimedeltaArray", "PeriodArray", "StringArray")
    },
    **{kind: _masked(kind) for kind in ("IntegerArray", "FloatingArray", "BooleanArray")},
    "IntervalArray": (
        lambda it: (it._left, it._right, it.closed),
        lambda *parts: _pandas(".arrays").IntervalArray._simple_new(*parts, verify_integrity=False),
    ),
    "CategoricalDtype": (
        lambda it: (it._categories, it._ordered),
        lambda *parts: _pandas().CategoricalDtype._from_fastpath(*parts),
    ),
    "DatetimeTZDtype": (lambda it: (it.unit, it.tz), lambda *of: _pandas().DatetimeTZDtype(*of)),
    "ExtensionDtype": _spelled(str, lambda text: _pandas().api.types.pandas_dtype(text)),
    "Timestamp": (lambda it: (it.value, it.tz, it._freq), _make_timestamp),
    "Timedelta": (lambda it: (it.value,), lambda value: _pandas().Timedelta(value)),
    "Period": (
        lambda it: (it.ordinal, it.freq),
        lambda *parts: _pandas().Period._from_ordinal(*parts),
    ),
    "Interval": (lambda it: (it.left, it.right, it.closed), lambda *of: _pandas().Interval(*of)),
    "BaseOffset": _spelled(
        lambda it: it.freqstr, lambda text: _pandas(".tseries.frequencies").to_offset(text)
    ),
    "BaseTzInfo": (_pytz_parts, _make_pytz),
    "ZoneInfo": _spelled(
        lambda it: it.key, lambda key: importlib.import_module("zoneinfo").ZoneInfo(key)
    ),
}


def _describe_extension(value: Any) -> Node:
    for kind in type(value).__mro__:
        if kind.__name__ in _EXTENSIONS:
            position = [*_EXTENSIONS].index(kind.__name__)
            return tags.EXTENSION, _EXTENSIONS[kind.__name__][0](value), (), bytes([position])
    raise unknown(value)


@register(MAKERS, tags.EXTENSION)
def _make_extension(makers: Objects, data: bytes) -> Any:
    return [*_EXTENSIONS.values()][data[0]][1](*makers)
