/*
 * The one format for memory and disk layers. docs/storage.md has the fields.
 *
 *   block 0    the header
 *   blocks 1.. data, in any order
 *   then       the index: sorted, disjoint extents
 *   then       a checksum for each block of data, once the layer has been flushed
 *
 * A block's number in the file is its `place`. The index comes last so that a file which was
 * written a block at a time becomes a layer without any data moving.
 */
#pragma once

#include <stdbool.h>

#include "base/error.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the stored formats are little-endian");

#define LAYER_BLOCK ((size_t)4096)
#define LAYER_SIZE_LIMIT (4096 * GiB)

#define PLACE_NONE 0 /* not held here; never stored */
#define PLACE_FIRST 1
#define PLACE_ZEROS UINT32_MAX /* held, as zeros that take no space */

/* The blocks from start on, and where the first of them lies. */
struct extent {
    uint32_t start;
    uint32_t count;
    uint32_t place;
};

static inline bool place_has_data(uint32_t place)
{
    return place != PLACE_NONE && place != PLACE_ZEROS;
}

static inline uint32_t place_after(uint32_t place, uint32_t blocks)
{
    return place_has_data(place) ? place + blocks : place;
}

/* Zeroed means empty. */
struct extents {
    struct extent *items;
    size_t count;
    size_t capacity;
};

/* Appends, or lengthens the last extent if the new one continues it. */
void extents_add(struct extents *list, struct extent extent);
void extents_free(struct extents *list);

#define AUTO_EXTENTS __attribute__((cleanup(extents_free)))

/* Whether they are sorted and disjoint, and their places lie within this many blocks of data. */
bool extents_are_sound(const struct extent *extents, size_t count, uint32_t data_blocks);

struct layer_header {
    char magic[8];
    uint32_t version;
    uint32_t has_checksums;
    uint32_t data_blocks;
    uint32_t extent_count;
    uint64_t index_checksum;
    uint64_t header_checksum; /* of the fields above */
};

/* Turns a file that holds data_blocks of data into a layer. */
int layer_file_finish(int fd, uint32_t data_blocks, const struct extents *index, struct error *err);

/* Reads and checks the header and the index. */
int layer_file_load(int fd, struct layer_header *header, struct extents *index, struct error *err);

/* Reads all the data, appends its checksums and says so in the header. Does not sync. */
int layer_file_add_checksums(int fd, const struct layer_header *header, struct error *err);

/* Compares blocks that were read from a place with their checksums. */
int layer_file_verify(int fd, const struct layer_header *header, uint32_t place, uint32_t count,
                      const void *data, struct error *err);

/* Checks all that has a checksum, and adds the bytes of such data to a count. */
int layer_file_check(int fd, uint64_t *verified, struct error *err);
