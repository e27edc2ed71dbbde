#!/bin/bash
# docker.tar: a Debian with dockerd and without modprobe, which a slow test runs as an image.

source "$(dirname "$0")/recipe.sh"

bootstrap --variant=essential --include=docker.io,busybox-static
tar --directory="$ROOT" --numeric-owner --exclude='./dev/*' --create --file="$OUT/docker.tar" .
