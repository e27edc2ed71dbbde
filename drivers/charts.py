"""Reads a matplotlib figure back into the data of E2B's `chart`."""

import itertools
import re
from typing import Any

from matplotlib import dates
from matplotlib.category import StrCategoryConverter
from matplotlib.collections import PathCollection
from matplotlib.container import BarContainer
from matplotlib.patches import PathPatch, Wedge

Chart = dict[str, Any]

UNIT = re.compile(r"\s\((.*?)\)|\[(.*?)\]")


def describe_figure(figure: Any) -> Chart:
    """Gives nothing for a figure that it cannot read: the picture must still be shown."""
    try:
        charts = [describe_axes(axes) for axes in figure.axes if axes.get_label() != "<colorbar>"]
        if len(charts) < 2:
            return charts[0] if charts else {}
        title = figure._suptitle and figure._suptitle.get_text()
        return {"type": "superchart", "title": title, "elements": charts}
    except Exception:
        return {}


def describe_axes(axes: Any) -> Chart:
    chart: Chart = {"type": "unknown", "title": axes.get_title() or None, "elements": []}
    if axes.name != "rectilinear":
        return chart
    return chart | (pie(axes) or bars(axes) or boxes(axes) or points(axes) or {})


def name_of(artist: Any, fallback: str) -> str:
    label = str(artist.get_label() or "_")
    return fallback if label.startswith("_") else label


def captions(x: Any, y: Any) -> Chart:
    fields: Chart = {}
    for letter, axis in (("x", x), ("y", y)):
        label = axis.get_label_text()
        unit = UNIT.search(label)
        fields |= {
            f"{letter}_label": label or None,
            f"{letter}_unit": unit and (unit[1] or unit[2]),
        }
    return fields


def tick_labels(axis: Any) -> list[str]:
    return [label.get_text() for label in axis.get_majorticklabels()]


def labels_at(axis: Any, places: list[float], reach: float) -> list[str]:
    """For each place, the label of a tick within reach of it, or else its number."""
    ticks = list(zip(axis.get_majorticklocs(), tick_labels(axis), strict=False))
    nearest = (
        min(((abs(at - place), text) for at, text in ticks), default=None) for place in places
    )
    return [
        tick[1] if tick and tick[0] < reach else f"{place:g}"
        for place, tick in zip(places, nearest, strict=True)
    ]


def pie(axes: Any) -> Chart | None:
    elements = [
        {"label": each.get_label(), "angle": round(each.theta2 - each.theta1, 4), "radius": each.r}
        for each in axes.patches
        if isinstance(each, Wedge)
    ]
    return {"type": "pie", "elements": elements} if elements else None


def bars(axes: Any) -> Chart | None:
    """The categories are called x, even where the bars lie on their side."""
    groups = [group for group in axes.containers if isinstance(group, BarContainer)]
    if not groups:
        return None
    lying = groups[0].orientation == "horizontal"
    x, y = (axes.yaxis, axes.xaxis) if lying else (axes.xaxis, axes.yaxis)
    elements = []
    for number, group in enumerate(groups):
        name = name_of(group, f"Group {number}")
        middles = [bar.get_bbox().get_points().mean(axis=0)[int(lying)] for bar in group]
        gap = min((abs(a - b) for a, b in itertools.pairwise(middles)), default=1)
        labels = labels_at(x, middles, gap / 2)
        for label, value in zip(labels, group.datavalues, strict=True):
            elements.append({"label": label, "group": name, "value": value})
    return {"type": "bar", **captions(x, y), "elements": elements}


def boxes(axes: Any) -> Chart | None:
    """boxplot() leaves only lines: for each box an outline, two whiskers, two caps, a median and
    the outliers, in that order. The outline may be a patch instead."""
    lines = [line.get_xydata() for line in axes.lines]
    is_filled = any(isinstance(patch, PathPatch) for patch in axes.patches)
    lengths = [2] * 5 if is_filled else [5] + [2] * 5
    size = len(lengths) + 1
    sets = [lines[start : start + size] for start in range(0, len(lines), size)]
    if not sets or any([len(line) for line in each[:-1]] != lengths for each in sets):
        return None
    if any(line.get_linestyle() != "None" for line in axes.lines[size - 1 :: size]):
        return None
    median = sets[0][-2]
    across, along = (0, 1) if median[0, 1] == median[1, 1] else (1, 0)
    x, y = (axes.yaxis, axes.xaxis) if across else (axes.xaxis, axes.yaxis)
    labels = labels_at(x, [each[-2][:, across].mean() for each in sets], 0.5)
    elements = [
        {
            "label": label,
            "min": low[1, along],
            "first_quartile": low[0, along],
            "median": median[0, along],
            "third_quartile": high[0, along],
            "max": high[1, along],
            "outliers": outliers[:, along],
        }
        for label, (*_, low, high, _, _, median, outliers) in zip(labels, sets, strict=True)
    ]
    return {"type": "box_and_whisker", **captions(x, y), "elements": elements}


def scale_of(axis: Any) -> str:
    converter = axis.get_converter() if hasattr(axis, "get_converter") else axis.converter
    if isinstance(converter, StrCategoryConverter):
        return "categorical"
    # pandas draws a regular series of times in periods, which are not matplotlib's dates.
    if "Date" in type(converter).__name__:
        return "datetime"
    return str(axis.get_scale())


def values_on(axis: Any, numbers: Any) -> list[Any]:
    scale = scale_of(axis)
    if scale == "datetime":
        return [dates.num2date(n).replace(tzinfo=None).isoformat() for n in numbers]
    if scale == "categorical":
        names = {number: name for name, number in axis.units._mapping.items()}
        return [names.get(number, number) for number in numbers]
    return [float(number) for number in numbers]


def points(axes: Any) -> Chart | None:
    # A line across the whole plot, as from axhline(), is no series.
    lines = [line for line in axes.lines if line.get_transform() is axes.transData]
    clouds = [each for each in axes.collections if isinstance(each, PathCollection)]
    if clouds:
        series = [(name_of(c, f"Group {i}"), c.get_offsets()) for i, c in enumerate(clouds)]
    else:
        series = [(name_of(line, f"Line {i}"), line.get_xydata()) for i, line in enumerate(lines)]
    if not series:
        return None
    x, y = axes.xaxis, axes.yaxis
    chart = {"type": "scatter" if clouds else "line", **captions(x, y)}
    for letter, axis in (("x", x), ("y", y)):
        scale, ticks = scale_of(axis), axis.get_majorticklocs()
        chart[f"{letter}_scale"] = scale
        chart[f"{letter}_ticks"] = values_on(axis, ticks)
        chart[f"{letter}_tick_labels"] = tick_labels(axis)
    chart["elements"] = [
        {
            "label": name,
            "points": list(zip(values_on(x, xy[:, 0]), values_on(y, xy[:, 1]), strict=True)),
        }
        for name, xy in series
    ]
    return chart
