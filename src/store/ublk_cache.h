/*
 * The page cache that the kernel keeps in front of a block device. The store's clients call these,
 * never the store: killed while it waited for a device of its own, it could not exit.
 */
#pragma once

#include <stdbool.h>

#include "base/error.h"

/* Hands the store what was written through the cache. Gives 0 if that is not in use, else 1. */
int ublk_cache_flush(const char *device, struct error *err);

/* Returns once nothing is cached. */
int ublk_cache_drop(const char *device, struct error *err);

/* Whether nobody has the device open and nothing of it is cached. */
bool ublk_cache_is_abandoned(const char *device);
