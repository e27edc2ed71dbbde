/* What no sandbox may reach, whatever its own rules say, and the operator's exceptions to that. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

/*
 * Appends the nftables chains `guard`, which returns only for a packet whose destination passes,
 * and `refuse`. They bar the private ranges and the addresses that the host has now. allow_private
 * lists ranges, addresses and HOST:PORT pairs, apart by commas or blanks; it may be NULL. A name
 * in it is looked up here.
 */
int guard_write(const char *allow_private, struct buffer *out, struct error *err);
