"""The first code that the module runs, while only built-in and frozen modules can be imported."""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from types import CodeType, ModuleType
else:
    from _frozen_importlib import ModuleSpec

# Given by main.c. The library maps a module to its file's name, and its offset and size.
LIBRARY: dict[str, tuple[str, int, int]] = globals()["LIBRARY"]
read_library: "Callable[[int, int], CodeType]" = globals()["read_library"]

# Imported once for all cells. Others still can be, by each cell that asks.
PRELOADED = """
    abc base64 binascii bisect calendar cmath collections collections.abc contextlib copy copyreg
    csv dataclasses datetime decimal difflib encodings.ascii encodings.latin_1 encodings.utf_16
    encodings.unicode_escape enum fractions functools hashlib heapq hmac io itertools json keyword
    math numbers operator pprint random re secrets statistics string struct textwrap time types
    typing unicodedata uuid warnings _strptime
"""

# Below what a kernel allows a cell, so that nothing works here that would fail there.
RECURSION_LIMIT = 900

drivers: dict[str, bytes] = {}


class Importer:
    """Finds the standard library in the worker's file, and the drivers in what the server sent."""

    @classmethod
    def find_spec(cls, name: str, *_: object) -> "ModuleSpec | None":
        if name in LIBRARY:
            origin = LIBRARY[name][0]
        elif (origin := name.replace(".", "/") + ".py") not in drivers:
            origin = name + "/__init__.py"
            if origin not in drivers:
                return None
        is_package = origin.endswith("/__init__.py")
        spec = ModuleSpec(name, cls, origin=origin, is_package=is_package)  # type: ignore[arg-type]
        spec.has_location = True
        return spec

    @staticmethod
    def create_module(spec: "ModuleSpec") -> None:
        return None

    @staticmethod
    def exec_module(module: "ModuleType") -> None:
        if module.__name__ in LIBRARY:
            code = read_library(*LIBRARY[module.__name__][1:])
        else:
            origin = str(module.__file__)
            code = compile(drivers[origin], origin, "exec", dont_inherit=True)
        exec(code, module.__dict__)


def do_without_openssl(hashlib: "ModuleType") -> None:
    """Has a cell go higher, by an ImportError, where native hashlib would use OpenSSL alone."""

    def lacking(*_: object, **__: object) -> None:
        raise ImportError

    def new(name: str, data: bytes = b"", **options: object) -> object:
        return constructors.get(name, lacking)(data, **options)

    constructors = {name: getattr(hashlib, name) for name in hashlib.algorithms_guaranteed}
    vars(hashlib).update(new=new, pbkdf2_hmac=lacking, scrypt=lacking)


def prepare(sources: bytes) -> None:
    """Takes the drivers, as each one's name and text with a NUL after both."""
    global run_cell, reseed
    import gc

    fields = sources.split(b"\0")[:-1]
    for name, text in zip(fields[::2], fields[1::2], strict=True):
        drivers["_ramet/" + name.decode()] = text

    sys.meta_path.pop()  # the one that searches folders
    for module in PRELOADED.split():
        __import__(module)
    do_without_openssl(sys.modules["hashlib"])
    sys.setrecursionlimit(RECURSION_LIMIT)
    run_cell = __import__("_ramet.pure", fromlist=["run"]).run
    reseed = sys.modules["random"].seed
    sys.maxsize = 2**63 - 1

    drivers.clear()
    gc.collect()
    gc.freeze()  # or a cell's collections would write to every page of the image


def run(request: bytes, state: bytes) -> tuple[bytes, bytes]:
    reseed()
    return run_cell(request, state)


run_cell: "Callable[[bytes, bytes], tuple[bytes, bytes]]"
reseed: "Callable[[], None]"
sys.meta_path.append(Importer)
