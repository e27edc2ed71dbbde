/*
 * A guest is stopped for as long as this takes. Each thread takes the next batch of pages, reads it
 * into a buffer that stays in its core's cache, and writes the pages that are not zeros. The file
 * system lets one thread write at a time, so a second thread hides the reading and a third would
 * only wait.
 */
#include "store/pack.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <unistd.h>

#include "base/file.h"
#include "base/memory.h"
#include "base/thread.h"
#include "store/layer_file.h"
#include "store/sparse.h"

#define PACK_THREADS 2
#define BATCH_BLOCKS 128

_Static_assert(STORE_PAGE_SIZE == LAYER_BLOCK, "a page is stored as one block");

struct packer {
    int fd;
    const struct memory_changes *changes;
    uint32_t *places; /* of every changed page, in order; each batch fills in its own */

    pthread_mutex_t lock; /* guards the rest */
    size_t next_range;
    uint64_t taken_of_range;
    size_t next_page;
    uint32_t data_blocks;
    bool failed;
    struct error *err;
};

struct batch {
    struct memory_range ranges[BATCH_BLOCKS];
    size_t range_count;
    uint32_t *places;
    size_t pages;
};

static bool take_batch(struct packer *packer, struct batch *batch)
{
    LOCK(&packer->lock);
    batch->range_count = batch->pages = 0;
    batch->places = packer->places + packer->next_page;
    while (batch->pages < BATCH_BLOCKS && packer->next_range < packer->changes->count) {
        struct memory_range range = packer->changes->ranges[packer->next_range];
        uint64_t len =
            MIN(range.len - packer->taken_of_range, (BATCH_BLOCKS - batch->pages) * LAYER_BLOCK);
        batch->ranges[batch->range_count++] =
            (struct memory_range){ range.offset + packer->taken_of_range, len };
        batch->pages += len / LAYER_BLOCK;
        packer->taken_of_range += len;
        if (packer->taken_of_range == range.len) {
            packer->next_range++;
            packer->taken_of_range = 0;
        }
    }
    packer->next_page += batch->pages;
    return batch->pages > 0 && !packer->failed;
}

static uint32_t claim_places(struct packer *packer, uint32_t count)
{
    LOCK(&packer->lock);
    packer->data_blocks += count;
    return PLACE_FIRST + packer->data_blocks - count;
}

static bool is_zeros(const uint8_t *block)
{
    static const uint8_t zeros[LAYER_BLOCK];
    return memcmp(block, zeros, LAYER_BLOCK) == 0;
}

static int copy_batch(struct packer *packer, const struct batch *batch, uint8_t *buffer,
                      struct error *err)
{
    const struct memory_changes *changes = packer->changes;
    if (changes->read(changes->context, batch->ranges, batch->range_count, buffer, err) < 0)
        return -1;

    uint32_t kept = 0;
    for (size_t i = 0; i < batch->pages; i++) {
        if (is_zeros(buffer + i * LAYER_BLOCK)) {
            batch->places[i] = PLACE_ZEROS;
            continue;
        }
        if (kept != i)
            memcpy(buffer + kept * LAYER_BLOCK, buffer + i * LAYER_BLOCK, LAYER_BLOCK);
        batch->places[i] = kept++;
    }

    uint32_t first = claim_places(packer, kept);
    for (size_t i = 0; i < batch->pages; i++)
        if (batch->places[i] != PLACE_ZEROS)
            batch->places[i] += first;
    if (pwrite_all(packer->fd, buffer, kept * LAYER_BLOCK, first * LAYER_BLOCK) < 0)
        return error_system(err, errno, "write a layer");
    return 0;
}

static void copy_batches(void *context, size_t thread)
{
    struct packer *packer = context;
    AUTO_FREE uint8_t *buffer = xmalloc(BATCH_BLOCKS * LAYER_BLOCK);
    struct batch batch;
    struct error err;
    while (take_batch(packer, &batch)) {
        if (copy_batch(packer, &batch, buffer, &err) < 0) {
            LOCK(&packer->lock);
            packer->failed = true;
            *packer->err = err;
        }
    }
}

static int copy_pages(struct packer *packer, size_t pages)
{
    if (pages <= BATCH_BLOCKS) {
        copy_batches(packer, 0);
        return packer->failed ? -1 : 0;
    }
    /* Writing is faster into space that is already allocated. Without it, it is only slower. */
    fallocate(packer->fd, 0, 0, (off_t)((PLACE_FIRST + pages) * LAYER_BLOCK));
    thread_for_each(PACK_THREADS, PACK_THREADS, copy_batches, packer);
    if (packer->failed)
        return -1;
    if (ftruncate(packer->fd, (off_t)((PLACE_FIRST + packer->data_blocks) * LAYER_BLOCK)) < 0)
        return error_system(packer->err, errno, "give back the space of a layer's zeros");
    return 0;
}

static int count_pages(const struct memory_changes *changes, uint64_t size, size_t *pages,
                       struct error *err)
{
    uint64_t end = 0;
    for (size_t i = 0; i < changes->count; i++) {
        struct memory_range range = changes->ranges[i];
        if (range.offset < end || range.offset > size || range.len > size - range.offset ||
            range.len == 0 || (range.offset | range.len) % LAYER_BLOCK != 0)
            return error_set(err, ERROR_INVALID,
                             "the range of %" PRIu64 " bytes at %" PRIu64
                             " is out of order, out of bounds or not whole pages",
                             range.len, range.offset);
        end = range.offset + range.len;
        *pages += range.len / LAYER_BLOCK;
    }
    return 0;
}

int pack_changes(int fd, const struct memory_changes *changes, uint64_t size, struct error *err)
{
    size_t pages = 0;
    if (count_pages(changes, size, &pages, err) < 0)
        return -1;

    AUTO_FREE uint32_t *places = xcalloc(pages, sizeof(*places));
    struct packer packer = { .fd = fd, .changes = changes, .places = places, .err = err };
    if (copy_pages(&packer, pages) < 0)
        return -1;

    AUTO_EXTENTS struct extents index = { 0 };
    const uint32_t *place = places;
    for (size_t i = 0; i < changes->count; i++) {
        struct memory_range range = changes->ranges[i];
        for (uint64_t at = range.offset; at < range.offset + range.len; at += LAYER_BLOCK)
            extents_add(&index, (struct extent){ at / LAYER_BLOCK, 1, *place++ });
    }
    return layer_file_finish(fd, packer.data_blocks, &index, err);
}

int pack_image(int fd, const char *path, uint64_t size, struct error *err)
{
    AUTO_SPARSE struct sparse_file image = { .fd = -1 };
    struct memory_changes contents;
    if (sparse_open(&image, AT_FDCWD, path, &contents, err) < 0)
        return -1;
    if (image.size > size)
        return error_set(err, ERROR_TOO_LARGE,
                         "%s has %" PRIu64 " bytes and does not fit a disk of %" PRIu64, path,
                         image.size, size);
    return pack_changes(fd, &contents, size, err);
}
