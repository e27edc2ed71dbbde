#!/bin/bash
# xterm.js, for the console's terminal. It is Debian 13's, as the package in 12 lacks the library.

source "$(dirname "$0")/recipe.sh"

SUITE=trixie
bootstrap --variant=extract --include=libjs-xterm
install --mode=644 --target-directory="$OUT" \
    "$ROOT"/usr/share/javascript/xterm/{xterm.js,xterm.css,addons/fit/xterm-addon-fit.js}
install --mode=644 "$ROOT/usr/share/doc/libjs-xterm/copyright" "$OUT/xterm-license.txt"
