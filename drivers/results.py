"""Results and errors as E2B's clients read them. Every tier makes them here, without IPython."""

import json
import sys
from typing import Any

FIELDS = {
    "text/plain": "text",
    "text/html": "html",
    "text/markdown": "markdown",
    "image/svg+xml": "svg",
    "image/png": "png",
    "image/jpeg": "jpeg",
    "application/pdf": "pdf",
    "text/latex": "latex",
    "application/json": "json",
    "application/javascript": "javascript",
    "e2b/data": "data",
    "e2b/chart": "chart",
}

# Deeper than this, a client's own parser may give up, and lose the whole run.
DEPTH_LIMIT = 100

_ENCODER = json.JSONEncoder(separators=(",", ":"), allow_nan=False)


def is_a(value: Any, module: str, *classes: str) -> bool:
    """Imports nothing: a library that is not loaded has made no value. It may be a user's own."""
    found = (getattr(sys.modules.get(module), name, None) for name in classes)
    return any(isinstance(each, type) and isinstance(value, each) for each in found)


def plain(value: Any, lenient: bool = False, depth: int = 0) -> Any:
    """The value in JSON's own types. What has no such form is a TypeError, or if lenient, text."""
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return value if value - value == 0 else None
    if depth >= DEPTH_LIMIT:
        raise TypeError("it is nested too deeply")
    if isinstance(value, list | tuple):
        return [plain(item, lenient, depth + 1) for item in value]
    if isinstance(value, dict):
        return {_key(key, lenient): plain(item, lenient, depth + 1) for key, item in value.items()}
    if is_a(value, "pandas._libs.tslibs", "NaTType") or is_a(
        value, "pandas._libs.missing", "NAType"
    ):
        return None
    if is_a(value, "datetime", "date", "time"):
        return value.isoformat()
    if is_a(value, "numpy", "ndarray", "generic"):
        exact = value.astype(str) if value.dtype.kind == "M" else value
        return plain(exact.tolist(), lenient, depth + 1)
    if lenient:
        return str(value)
    raise TypeError(f"JSON has no {type(value).__name__}")


def _key(key: Any, lenient: bool) -> str:
    simple = plain(key, lenient)
    return simple if isinstance(simple, str) else json.dumps(simple)


def json_formats(value: Any) -> dict[str, Any]:
    """What a list or a dict has beside its text: itself, if all that it holds is plain."""
    if isinstance(value, list | dict):
        try:
            return {"application/json": plain(value)}
        except (TypeError, ValueError):
            pass
    return {}


def result(formats: dict[str, Any], is_main: bool) -> bytes:
    """The data of a CELL_RESULT, from plain values by MIME type."""
    fields = {field: formats[kind] for kind, field in FIELDS.items() if kind in formats}
    text = fields.get("text")
    # E2B shows a string without its quotes.
    if isinstance(text, str) and len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
        fields["text"] = text[1:-1]
    extra = {kind: value for kind, value in formats.items() if kind not in FIELDS}
    return _line({**fields, "extra": extra, "is_main_result": is_main})


def error(name: str, value: str, traceback: str = "") -> bytes:
    """The data of a CELL_ERROR."""
    return _line({"name": name, "value": value, "traceback": traceback})


def _line(fields: dict[str, Any]) -> bytes:
    return _ENCODER.encode(fields).encode()
