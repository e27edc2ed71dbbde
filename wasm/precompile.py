"""Usage: precompile.py MODULE.wasm MODULE.cwasm

Compiles a module for any x86-64-v2 processor, so that a worker has only to map it.
"""

import sys
from pathlib import Path

import wasmtime

if __name__ == "__main__":
    config = wasmtime.Config()
    config.target = "x86_64-unknown-linux-gnu"
    for feature in ("sse3", "ssse3", "sse41", "sse42", "popcnt"):
        config.cranelift_flag_enable(f"has_{feature}")
    module = wasmtime.Module.from_file(wasmtime.Engine(config), sys.argv[1])
    Path(sys.argv[2]).write_bytes(module.serialize())
