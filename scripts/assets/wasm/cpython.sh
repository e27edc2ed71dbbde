#!/bin/bash
# CPython for WASI, as libraries and headers. This is the slow step.

source "$(dirname "$0")/step.sh"

inside <<'END'
tar --extract --file=/usr/src/cpython.tar.gz --strip-components=1
patch --quiet --strip=1 </mnt/wasm/python/cpython.patch

# A module that is missing fails to import, which sends the cell higher.
cat >Modules/Setup.local <<'SETUP'
*disabled*
array audioop _asyncio _lsprof _queue _zoneinfo pyexpat _elementtree select _socket fcntl mmap
_codecs_cn _codecs_hk _codecs_iso2022 _codecs_jp _codecs_kr _codecs_tw _multibytecodec _crypt
SETUP

quietly() {
    "$@" >log 2>&1 || { tail --lines=40 log >&2 && false; }
}

quietly ./configure --host=wasm32-unknown-wasi --build=x86_64-linux-gnu --with-pymalloc \
    --with-build-python=/usr/bin/python3.11 --disable-test-modules --without-pkg-config \
    --with-hash-algorithm=siphash13 \
    CONFIG_SITE=Tools/wasm/config.site-wasm32-wasi CC='clang --target=wasm32-wasi' \
    AR=llvm-ar OPT='-DNDEBUG -O2 -fwrapv'
quietly make --jobs="$JOBS" libpython3.11.a Modules/_decimal/libmpdec/libmpdec.a \
    EXTRA_CFLAGS='-fmath-errno -mnontrapping-fptoint -msign-ext -include /mnt/wasm/python/hooks.h'

cp --recursive --target-directory=/mnt/out Include libpython3.11.a Modules/_decimal/libmpdec/*.a
cp pyconfig.h /mnt/out/Include
END
