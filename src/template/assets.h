/* Large assets that are made on first use, by the recipes that `make` would run. */
#pragma once

#include "base/error.h"

struct asset_order {
    const char *folder; /* of the assets; its program `provide` does the work */
    const char *part;   /* a recipe's name in scripts/assets/ */
    const char *file;   /* what that puts in the folder */
    const char *log;    /* a path for the recipe's output */
    int abort_fd;       /* the work is given up when its peer hangs up */
};

/* Returns at once if the file is there. Otherwise it may take minutes, and use the network. */
int assets_provide(const struct asset_order *order, struct error *err);
