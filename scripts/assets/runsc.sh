#!/bin/bash
# runsc: gVisor, from backports. The benchmark compares forks with its restores.

source "$(dirname "$0")/recipe.sh"

unpack runsc --aptopt="APT::Default-Release \"$SUITE-backports\""
install "$ROOT/usr/bin/runsc" "$OUT/runsc"
