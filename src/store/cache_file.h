/*
 * Bytes that lie elsewhere and never change, read through the cache. Many readers of one block
 * cause one fetch, and a reader that goes forward finds the next blocks fetched ahead of it.
 * Every call is safe from any thread.
 */
#pragma once

#include "store/cache.h"

struct cache_origin {
    /* Tells these bytes from all others, as a blob's digest does. Unused if there is name_block. */
    const char *name;
    uint64_t size;

    /*
     * Fills all of out or fails, within half a minute or so. The range starts on a CACHE_BLOCK, and
     * ends on one or at the end. What it gives is kept and served, so it verifies all that it can.
     * ERROR_DISCONNECTED and ERROR_TIMEOUT mean that a later try may work: a guest then waits.
     */
    int (*fetch)(void *context, uint64_t offset, size_t len, void *out, struct error *err);

    /* Optional: the key of each block, for an origin that knows their own digests. */
    struct digest (*name_block)(void *context, uint64_t block);

    /* Optional. Called after the last fetch, which may be later than cache_file_close(). */
    void (*close)(void *context);
    void *context;
};

struct cache_file;

struct cache_file *cache_file_open(struct cache *cache, const struct cache_origin *origin);

/* NULL is fine. */
void cache_file_close(struct cache_file *file);

/* Any offset and length. A range that passes the end is ERROR_INVALID. */
int cache_file_read(struct cache_file *file, uint64_t offset, size_t len, void *out,
                    struct error *err);

/* A range has failed a check that the origin could not make, and is to be fetched again. */
void cache_file_forget(struct cache_file *file, uint64_t offset, uint64_t len);

/* A hint that a range will be read soon. Returns at once. */
void cache_file_prefetch(struct cache_file *file, uint64_t offset, uint64_t len);

/* Waits for the prefetching of closed files to end. Call it before their cache is closed. */
void cache_files_finish(void);
