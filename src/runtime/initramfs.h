#pragma once

#include "base/error.h"

/* Writes the archive that a guest boots from: the assets' modules, and the agent as /init. */
int initramfs_write(const char *path, const char *assets, const char *agent, struct error *err);
