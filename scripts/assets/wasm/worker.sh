#!/bin/bash
# usr: the worker, the module, the standard library and Debian 12's glibc. A jail's whole /usr.

source "$(dirname "$0")/step.sh"

inside <<'END'
cd /mnt/out
libraries=usr/lib/x86_64-linux-gnu
install -D --mode=644 --target-directory=$libraries /mnt/wheel/wasmtime/*/_libwasmtime.so \
    /lib/x86_64-linux-gnu/{libc.so.6,libm.so.6,libdl.so.2,libpthread.so.0,libgcc_s.so.1}
install -D --target-directory=usr/lib64 /lib64/ld-linux-x86-64.so.2
install --mode=644 /mnt/module/python.cwasm usr/lib
python3.11 /mnt/wasm/pack.py usr/lib/python.library

mkdir usr/bin
clang -std=gnu17 -O2 -Wall -Werror -D_GNU_SOURCE -D_FORTIFY_SOURCE=2 -fstack-protector-strong \
    -fuse-ld=lld -Wl,-z,relro,-z,now -I /mnt/src /mnt/wasm/worker/*.c -o usr/bin/ramet-wasm \
    -L $libraries -l:_libwasmtime.so -l:libseccomp.a -lm
END
