#!/bin/bash
# etcd: the tests' clusters agree through it. Installing its package would start a service too.

source "$(dirname "$0")/recipe.sh"

unpack etcd-server
install "$ROOT/usr/bin/etcd" "$OUT/etcd"
