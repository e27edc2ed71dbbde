/* An image's layers, fetched and verified a few ahead of the one in use. One thread at a time. */
#pragma once

#include "image/manifest.h"

struct downloads;

/* Borrows all three. Nothing is fetched until a layer is asked for. */
struct downloads *downloads_new(struct source *source, const struct image *image,
                                const struct staging *staging);

/*
 * Starts on a layer and on the next few, gives up those before it, and waits until the deadline.
 * Says whether it has ended, well or badly, and how many of its bytes have come.
 */
bool downloads_await(struct downloads *all, size_t index, int64_t deadline, uint64_t *received);

/* Once it has ended: gives a descriptor at the start of the blob, which the caller closes. */
int downloads_take(struct downloads *all, size_t index, struct error *err);

/* Gives up the rest. */
void downloads_free(struct downloads *all);
