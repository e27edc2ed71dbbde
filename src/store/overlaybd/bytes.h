/* Bytes that can be read at any offset, from any thread: a blob, or what one of them wraps. */
#pragma once

#include <stdatomic.h>

#include "base/error.h"

struct bytes {
    uint64_t size;
    int (*read)(struct bytes *bytes, uint64_t offset, size_t len, void *out, struct error *err);
    void (*close)(struct bytes *bytes);
    /* Optional: what a range gave was damaged, and must not be given again from a cache. */
    void (*forget)(struct bytes *bytes, uint64_t offset, size_t len);
};

static inline int bytes_read(struct bytes *bytes, uint64_t offset, size_t len, void *out,
                             struct error *err)
{
    if (offset > bytes->size || len > bytes->size - offset)
        return error_set(err, ERROR_INVALID, "it is cut short: it ends at byte %ju",
                         (uintmax_t)bytes->size);
    return bytes->read(bytes, offset, len, out, err);
}

static inline void bytes_forget(struct bytes *bytes, uint64_t offset, size_t len)
{
    if (bytes->forget)
        bytes->forget(bytes, offset, len);
}

/* What the indexes of one image may take of the store's memory, however many layers it has. */
#define INDEX_ALLOWANCE ((int64_t)(256 * MiB))

static inline int allowance_spend(_Atomic int64_t *left, uint64_t count, size_t size,
                                  struct error *err)
{
    int64_t cost = (int64_t)(MIN(count, (uint64_t)INDEX_ALLOWANCE) * size);
    if (atomic_fetch_sub(left, cost) >= cost)
        return 0;
    return error_set(err, ERROR_TOO_LARGE, "the image's indexes take over %d MiB",
                     (int)(INDEX_ALLOWANCE / MiB));
}

/* NULL is fine. */
static inline void bytes_close(struct bytes *bytes)
{
    if (bytes)
        bytes->close(bytes);
}
