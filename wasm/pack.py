"""Usage: pack.py FILE

Writes the standard library of the Python that runs it, compiled, as the one file that the module
reads. It starts with the offset and the size of a pair: the code of boot.py, and the index.
"""

import marshal
import struct
import sys
import sysconfig
from pathlib import Path
from types import CodeType

HEAD = struct.Struct("<II")


def compiled(path: Path, name: str) -> CodeType:
    return compile(path.read_bytes(), name, "exec", dont_inherit=True)


def pack() -> bytearray:
    library = Path(sysconfig.get_path("stdlib"))
    packed = bytearray(HEAD.size)
    index = {}
    for path in sorted(library.rglob("*.py")):
        parts = path.relative_to(library).with_suffix("").parts
        if parts[0] in sys.stdlib_module_names:
            code = marshal.dumps(compiled(path, str(path)))
            index[".".join(parts).removesuffix(".__init__")] = (str(path), len(packed), len(code))
            packed += code

    boot = marshal.dumps((compiled(Path(__file__).parent / "python/boot.py", "boot.py"), index))
    HEAD.pack_into(packed, 0, len(packed), len(boot))
    return packed + boot


if __name__ == "__main__":
    Path(sys.argv[1]).write_bytes(pack())
