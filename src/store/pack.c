/*
 * A guest may be stopped for as long as this takes. Each thread takes the next batch of pages,
 * reads it into a buffer that stays in its core's cache, and writes the pages that are not zeros.
 * The file system lets one thread write at a time, so a second thread hides the reading and a third
 * would only wait.
 */
#include "store/pack.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <unistd.h>

#include "base/file.h"
#include "base/memory.h"
#include "base/thread.h"
#include "store/sparse.h"

#define PACK_THREADS 2
#define BATCH_BLOCKS 128

_Static_assert(STORE_PAGE_SIZE == LAYER_BLOCK, "a page is stored as one block");

struct packer {
    struct pack *pack;
    const struct memory_changes *changes;
    uint32_t *places; /* of every changed page, in order; each batch updates its own */

    pthread_mutex_t lock; /* guards the rest, and the pack's count of blocks */
    size_t next_range;
    uint64_t taken_of_range;
    size_t next_page;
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
    packer->pack->data_blocks += count;
    return PLACE_FIRST + packer->pack->data_blocks - count;
}

static bool is_zeros(const uint8_t *block)
{
    static const uint8_t zeros[LAYER_BLOCK];
    return memcmp(block, zeros, LAYER_BLOCK) == 0;
}

/* Gives a place to each page that is not zeros and has none yet. */
static void place_batch(struct packer *packer, const struct batch *batch, const uint8_t *buffer)
{
    uint32_t newcomers = 0;
    for (size_t i = 0; i < batch->pages; i++) {
        if (is_zeros(buffer + i * LAYER_BLOCK))
            batch->places[i] = PLACE_ZEROS;
        else if (batch->places[i] == PLACE_NONE)
            newcomers++;
    }
    uint32_t next = claim_places(packer, newcomers);
    for (size_t i = 0; i < batch->pages; i++)
        if (batch->places[i] == PLACE_NONE)
            batch->places[i] = next++;
}

/* Pages with neighbouring places are moved together, over the zeros between them, and go as one. */
static int write_batch(int fd, const struct batch *batch, uint8_t *buffer, struct error *err)
{
    for (size_t i = 0; i < batch->pages;) {
        uint8_t *run = buffer + i * LAYER_BLOCK;
        uint32_t place = batch->places[i++];
        if (place == PLACE_ZEROS)
            continue;
        size_t count = 1;
        for (; i < batch->pages; i++) {
            if (batch->places[i] == PLACE_ZEROS)
                continue;
            if (batch->places[i] != place + count)
                break;
            uint8_t *to = run + count++ * LAYER_BLOCK, *from = buffer + i * LAYER_BLOCK;
            if (to != from)
                memcpy(to, from, LAYER_BLOCK);
        }
        if (pwrite_all(fd, run, count * LAYER_BLOCK, place * LAYER_BLOCK) < 0)
            return error_system(err, errno, "write a layer");
    }
    return 0;
}

static int copy_batch(struct packer *packer, const struct batch *batch, uint8_t *buffer,
                      struct error *err)
{
    const struct memory_changes *changes = packer->changes;
    if (changes->read(changes->context, batch->ranges, batch->range_count, buffer, err) < 0)
        return -1;
    place_batch(packer, batch, buffer);
    return write_batch(packer->pack->fd, batch, buffer, err);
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
    const struct pack *pack = packer->pack;
    off_t end = (off_t)((PLACE_FIRST + pack->data_blocks) * LAYER_BLOCK);
    fallocate(pack->fd, 0, end, (off_t)(pages * LAYER_BLOCK));
    thread_for_each(PACK_THREADS, PACK_THREADS, copy_batches, packer);
    if (packer->failed)
        return -1;
    if (ftruncate(pack->fd, (off_t)((PLACE_FIRST + pack->data_blocks) * LAYER_BLOCK)) < 0)
        return error_system(packer->err, errno, "give back the space of a layer's zeros");
    return 0;
}

/* Lists ranges as extents of zeros, and counts their pages. */
static int list_extents(const struct memory_range *ranges, size_t count, uint64_t size,
                        struct extents *out, size_t *pages, struct error *err)
{
    uint64_t end = *pages = 0;
    for (size_t i = 0; i < count; i++) {
        struct memory_range range = ranges[i];
        if (range.offset < end || range.offset > size || range.len > size - range.offset ||
            range.len == 0 || (range.offset | range.len) % LAYER_BLOCK != 0)
            return error_set(err, ERROR_INVALID,
                             "the range of %" PRIu64 " bytes at %" PRIu64
                             " is out of order, out of bounds or not whole pages",
                             range.len, range.offset);
        end = range.offset + range.len;
        *pages += range.len / LAYER_BLOCK;
        extents_add(out, (struct extent){ range.offset / LAYER_BLOCK, range.len / LAYER_BLOCK,
                                          PLACE_ZEROS });
    }
    return 0;
}

static uint32_t end_of(struct extent extent)
{
    return extent.start + extent.count;
}

/* Fills in the place of each wanted page for which the index has data. */
static void find_places(const struct extents *index, const struct extents *wanted, uint32_t *places)
{
    size_t at = 0;
    for (size_t i = 0; i < wanted->count && at < index->count; i++) {
        for (uint32_t page = wanted->items[i].start; page < end_of(wanted->items[i]); page++) {
            while (at < index->count && end_of(index->items[at]) <= page)
                at++;
            struct extent old = at < index->count ? index->items[at] : (struct extent){ 0 };
            if (old.start <= page && place_has_data(old.place))
                *places = old.place + (page - old.start);
            places++;
        }
    }
}

/* The index keeps only what the newer extents leave uncovered. */
static void update_index(struct extents *index, const struct extents *newer)
{
    AUTO_EXTENTS struct extents older = *index;
    *index = (struct extents){ 0 };
    size_t next = 0;
    uint32_t settled = 0;
    for (size_t i = 0; i < older.count; i++) {
        struct extent old = older.items[i];
        while (settled < end_of(old)) {
            uint32_t start = MAX(settled, old.start);
            struct extent piece = { start, end_of(old) - start,
                                    place_after(old.place, start - old.start) };
            if (next < newer->count && newer->items[next].start <= start)
                piece = newer->items[next++];
            else if (next < newer->count)
                piece.count = MIN(piece.count, newer->items[next].start - start);
            extents_add(index, piece);
            settled = end_of(piece);
        }
    }
    while (next < newer->count)
        extents_add(index, newer->items[next++]);
}

int pack_add(struct pack *pack, const struct memory_changes *changes, struct error *err)
{
    AUTO_EXTENTS struct extents freed = { 0 };
    AUTO_EXTENTS struct extents wanted = { 0 };
    size_t pages;
    if (list_extents(ranges_items(&changes->freed), ranges_count(&changes->freed), pack->size,
                     &freed, &pages, err) < 0 ||
        list_extents(changes->ranges, changes->count, pack->size, &wanted, &pages, err) < 0)
        return -1;

    AUTO_FREE uint32_t *places = xcalloc(pages, sizeof(*places));
    find_places(&pack->index, &wanted, places);
    struct packer packer = { .pack = pack, .changes = changes, .places = places, .err = err };
    if (copy_pages(&packer, pages) < 0)
        return -1;

    AUTO_EXTENTS struct extents copied = { 0 };
    const uint32_t *place = places;
    for (size_t i = 0; i < wanted.count; i++)
        for (uint32_t page = wanted.items[i].start; page < end_of(wanted.items[i]); page++)
            extents_add(&copied, (struct extent){ page, 1, *place++ });
    update_index(&pack->index, &freed);
    update_index(&pack->index, &copied);
    return 0;
}

int pack_finish(const struct pack *pack, struct error *err)
{
    return layer_file_finish(pack->fd, pack->data_blocks, &pack->index, err);
}

int pack_changes(int fd, const struct memory_changes *changes, uint64_t size, struct error *err)
{
    struct pack pack = { .fd = fd, .size = size };
    int result = pack_add(&pack, changes, err) < 0 ? -1 : pack_finish(&pack, err);
    extents_free(&pack.index);
    return result;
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
