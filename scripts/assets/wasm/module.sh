#!/bin/bash
# python.cwasm: CPython and our entries to it, linked and compiled to machine code.

source "$(dirname "$0")/step.sh"

# With the stack first, its overflow traps. Of the 1 GiB, only the pages that are used cost any.
inside <<'END'
clang --target=wasm32-wasi -mexec-model=reactor -O2 -fno-builtin -Wall -Werror -DNDEBUG \
    -mmutable-globals -isystem /mnt/cpython/Include /mnt/wasm/python/*.c \
    /mnt/cpython/*.a -lwasi-emulated-{signal,getpid,process-clocks} -o python.wasm \
    -Wl,--stack-first,-z,stack-size=$((4 << 20)),--export=__stack_pointer \
    -Wl,--wrap={wcsftime,gmtime_r,mktime,PyErr_SetString,PyErr_Format} \
    -Wl,--initial-memory=$((1 << 30)),--max-memory=$((1 << 30)),--strip-all,--fatal-warnings
PYTHONPATH=/mnt/wheel python3.11 /mnt/wasm/precompile.py python.wasm /mnt/out/python.cwasm
END
