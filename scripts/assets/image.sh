#!/bin/bash
# base.ext4: the root disk of the `base` template.

source "$(dirname "$0")/root.sh"

# shellcheck disable=SC2119 # it needs no further package
make_root
make_disk base 1G
