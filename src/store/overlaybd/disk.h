/*
 * A whole overlaybd image as one foreign layer, read from its registry by ranges. One, because its
 * layers overlay each other by the sector, and ours by the block. Its description has
 *
 *   url, repository   as registry_open() takes them
 *   blobs             from the bottom up, each with its "digest" and "size"
 */
#pragma once

#include "store/foreign.h"

extern const struct foreign_kind overlaybd_kind;
