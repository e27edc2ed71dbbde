#!/bin/bash
# promtool: the tests' checker of /metrics. Installing its package would start Prometheus too.

source "$(dirname "$0")/recipe.sh"

unpack prometheus
install "$ROOT/usr/bin/promtool" "$OUT/promtool"
