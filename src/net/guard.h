/* What no sandbox may reach, whatever its own rules say, but for net/exceptions.h. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

/*
 * Appends the nftables chains `guard`, which returns only for a packet whose destination passes,
 * and `refuse`. They bar the private ranges and the addresses that the host has now.
 */
int guard_write(struct buffer *out, struct error *err);
