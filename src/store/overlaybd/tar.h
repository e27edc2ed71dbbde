#pragma once

#include "store/overlaybd/bytes.h"

/* The first file of a tar, or the bytes themselves if they are none. Takes them over either way. */
struct bytes *tar_unwrap(struct bytes *outer, struct error *err);
