/*
 * A folder of blocks that can be fetched again, kept under a limit. Every call is safe from any
 * thread. Most callers want store/cache_file.h instead.
 */
#pragma once

#include <stdbool.h>

#include "base/error.h"
#include "store/digest.h"

#define CACHE_BLOCK ((size_t)(128 * KiB))

struct cache;

/* Finds what an earlier store left, in the background. Until it has a limit it removes nothing. */
struct cache *cache_open(const char *folder, struct error *err);
void cache_close(struct cache *cache);

void cache_set_limit(struct cache *cache, uint64_t limit);

/* In bytes of disk. */
uint64_t cache_limit(struct cache *cache);
uint64_t cache_used(struct cache *cache);

/* The bytes that have been fetched into it since it was opened, as they are read. */
uint64_t cache_fetched(struct cache *cache);
void cache_count_fetched(struct cache *cache, size_t len);

/*
 * Copies a part of a block and gives 1, first waiting for whoever has claimed it. If the block is
 * not there, gives 0 and a claim on it.
 */
int cache_read(struct cache *cache, const struct digest *key, size_t skip, size_t len, void *out,
               struct error *err);

/* Drops a block whose contents have proved wrong. */
void cache_forget(struct cache *cache, const struct digest *key);

/* Gives a claim, unless the block is there or claimed. Never waits. */
bool cache_claim(struct cache *cache, const struct digest *key);

/* Ends a claim, with the block or with NULL. On a full disk the block is not kept. */
void cache_settle(struct cache *cache, const struct digest *key, const void *data, size_t len);

/*
 * Has a function called whenever this thread is about to wait for a block to be fetched, so that a
 * thread which serves many guests can have another take its place.
 */
void cache_before_waiting(void (*step_aside)(void *context), void *context);
