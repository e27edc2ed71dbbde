/* A snapshot's parts as a run of bytes, the same in a manifest and in a message. */
#pragma once

#include "store/client.h"

#define PARTS_LIMIT (512 * MiB)

#define AUTO_PARTS __attribute__((cleanup(snapshot_parts_free)))

void parts_encode(const struct snapshot_parts *parts, struct buffer *out);

/* Fills out, unless the lengths inside do not add up to len. */
bool parts_decode(const uint8_t *data, size_t len, struct snapshot_parts *out);
