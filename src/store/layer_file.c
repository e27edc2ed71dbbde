#include "store/layer_file.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <xxhash.h>

#include "base/file.h"
#include "base/memory.h"

#define LAYER_MAGIC "RAMETLYR"
#define LAYER_VERSION 1
#define BLOCK_LIMIT (LAYER_SIZE_LIMIT / LAYER_BLOCK)
#define CHECKSUM_BATCH 64

void extents_add(struct extents *list, struct extent extent)
{
    if (list->count > 0) {
        struct extent *last = &list->items[list->count - 1];
        if (last->start + last->count == extent.start &&
            place_after(last->place, last->count) == extent.place) {
            last->count += extent.count;
            return;
        }
    }
    if (list->count == list->capacity) {
        list->capacity = MAX(2 * list->capacity, 16);
        list->items = xreallocarray(list->items, list->capacity, sizeof(*list->items));
    }
    list->items[list->count++] = extent;
}

void extents_free(struct extents *list)
{
    free(list->items);
    *list = (struct extents){ 0 };
}

static uint64_t index_offset(const struct layer_header *header)
{
    return (PLACE_FIRST + (uint64_t)header->data_blocks) * LAYER_BLOCK;
}

static size_t index_size(const struct layer_header *header)
{
    return header->extent_count * sizeof(struct extent);
}

static uint64_t checksum_offset(const struct layer_header *header, uint32_t place)
{
    return index_offset(header) + index_size(header) + (place - PLACE_FIRST) * sizeof(uint64_t);
}

static uint64_t header_checksum(const struct layer_header *header)
{
    return XXH3_64bits(header, offsetof(struct layer_header, header_checksum));
}

static int write_header(int fd, struct layer_header header, struct error *err)
{
    header.header_checksum = header_checksum(&header);
    if (pwrite_all(fd, &header, sizeof(header), 0) < 0)
        return error_system(err, errno, "write a layer's header");
    return 0;
}

int layer_file_finish(int fd, uint32_t data_blocks, const struct extents *index, struct error *err)
{
    struct layer_header header = {
        .magic = LAYER_MAGIC,
        .version = LAYER_VERSION,
        .data_blocks = data_blocks,
        .extent_count = index->count,
    };
    header.index_checksum = XXH3_64bits(index->items, index_size(&header));
    if (pwrite_all(fd, index->items, index_size(&header), index_offset(&header)) < 0)
        return error_system(err, errno, "write a layer's index");
    return write_header(fd, header, err);
}

static int load_header(int fd, struct layer_header *header, struct error *err)
{
    struct stat status;
    if (fstat(fd, &status) < 0 || pread_all(fd, header, sizeof(*header), 0) < 0)
        return error_system(err, errno, "its header is damaged");
    if (memcmp(header->magic, LAYER_MAGIC, sizeof(header->magic)) != 0)
        return error_set(err, ERROR_INTERNAL, "its header is damaged");
    if (header->version != LAYER_VERSION)
        return error_set(err, ERROR_UNSUPPORTED, "it is damaged or of a newer format (version %u)",
                         header->version);
    if (header->header_checksum != header_checksum(header) || header->data_blocks > BLOCK_LIMIT)
        return error_set(err, ERROR_INTERNAL, "its header is damaged");

    uint32_t checksums = header->has_checksums ? header->data_blocks : 0;
    if ((uint64_t)status.st_size < checksum_offset(header, PLACE_FIRST + checksums))
        return error_set(err, ERROR_INTERNAL, "it is damaged: the file was cut short");
    return 0;
}

bool extents_are_sound(const struct extent *extents, size_t count, uint32_t data_blocks)
{
    uint64_t end = 0;
    for (size_t i = 0; i < count; i++) {
        struct extent extent = extents[i];
        if (extent.start < end || extent.count == 0 || extent.place == PLACE_NONE)
            return false;
        if (place_has_data(extent.place) &&
            (uint64_t)extent.place + extent.count > PLACE_FIRST + (uint64_t)data_blocks)
            return false;
        end = (uint64_t)extent.start + extent.count;
    }
    return end <= BLOCK_LIMIT;
}

int layer_file_load(int fd, struct layer_header *header, struct extents *index, struct error *err)
{
    if (load_header(fd, header, err) < 0)
        return -1;
    AUTO_FREE struct extent *extents = xmalloc(index_size(header));
    if (pread_all(fd, extents, index_size(header), index_offset(header)) < 0)
        return error_system(err, errno, "read its index");
    if (XXH3_64bits(extents, index_size(header)) != header->index_checksum ||
        !extents_are_sound(extents, header->extent_count, header->data_blocks))
        return error_set(err, ERROR_INTERNAL, "its index is damaged");
    *index = (struct extents){ take_pointer(&extents), header->extent_count, header->extent_count };
    return 0;
}

static uint64_t block_checksum(const void *blocks, size_t index)
{
    return XXH3_64bits((const uint8_t *)blocks + index * LAYER_BLOCK, LAYER_BLOCK);
}

int layer_file_add_checksums(int fd, const struct layer_header *header, struct error *err)
{
    AUTO_FREE void *data = xmalloc(CHECKSUM_BATCH * LAYER_BLOCK);
    for (uint32_t done = 0; done < header->data_blocks; done += CHECKSUM_BATCH) {
        uint32_t place = PLACE_FIRST + done;
        uint32_t count = MIN(header->data_blocks - done, CHECKSUM_BATCH);
        if (pread_all(fd, data, count * LAYER_BLOCK, place * LAYER_BLOCK) < 0)
            return error_system(err, errno, "read its data");
        uint64_t sums[CHECKSUM_BATCH];
        for (uint32_t i = 0; i < count; i++)
            sums[i] = block_checksum(data, i);
        if (pwrite_all(fd, sums, count * sizeof(*sums), checksum_offset(header, place)) < 0)
            return error_system(err, errno, "write its checksums");
    }
    struct layer_header changed = *header;
    changed.has_checksums = true;
    return write_header(fd, changed, err);
}

int layer_file_verify(int fd, const struct layer_header *header, uint32_t place, uint32_t count,
                      const void *data, struct error *err)
{
    for (uint32_t done = 0; done < count; done += CHECKSUM_BATCH) {
        uint64_t sums[CHECKSUM_BATCH];
        uint32_t batch = MIN(count - done, CHECKSUM_BATCH);
        if (pread_all(fd, sums, batch * sizeof(*sums), checksum_offset(header, place + done)) < 0)
            return error_system(err, errno, "read its checksums");
        for (uint32_t i = 0; i < batch; i++)
            if (sums[i] != block_checksum(data, done + i))
                return error_set(err, ERROR_INTERNAL, "block %u is damaged", place + done + i);
    }
    return 0;
}

int layer_file_check(int fd, uint64_t *verified, struct error *err)
{
    struct layer_header header;
    AUTO_EXTENTS struct extents index = { 0 };
    if (layer_file_load(fd, &header, &index, err) < 0)
        return -1;
    AUTO_FREE void *data = xmalloc(CHECKSUM_BATCH * LAYER_BLOCK);
    for (uint32_t done = 0; header.has_checksums && done < header.data_blocks;
         done += CHECKSUM_BATCH) {
        uint32_t place = PLACE_FIRST + done;
        uint32_t count = MIN(header.data_blocks - done, CHECKSUM_BATCH);
        if (pread_all(fd, data, count * LAYER_BLOCK, place * LAYER_BLOCK) < 0)
            return error_system(err, errno, "read block %u", place);
        if (layer_file_verify(fd, &header, place, count, data, err) < 0)
            return -1;
        *verified += count * LAYER_BLOCK;
    }
    return 0;
}
