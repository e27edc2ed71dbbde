#!/bin/bash
# interpreter.ext4: the root disk of the `code-interpreter-v1` template.

source "$(dirname "$0")/root.sh"

# Without munkres, matplotlib's fonts would bring SciPy, and with it a C++ compiler and Boost.
make_root python3-ipython python3-numpy python3-pandas python3-matplotlib python3-munkres \
    python3-requests nodejs esbuild
# Once here, and not at the first plot of every guest that boots from this disk.
chroot "$ROOT" env --ignore-environment HOME=/root python3 -c 'import matplotlib.font_manager'
make_disk interpreter 2G
