/* Reads pages of a slot's `ram` on another core, ahead of a guest that would wait for each. */
#pragma once

#include "base/buffer.h"

struct prefetch;

/*
 * ranges holds struct memory_range, and is borrowed until prefetch_finish(). It is only a hint, so
 * nothing here fails: with NULL, or no thread to be had, the result is NULL.
 */
struct prefetch *prefetch_start(const char *slot_folder, const struct buffer *ranges);

/* Takes NULL. */
void prefetch_finish(struct prefetch *prefetch);
