/* Writes a layer from pages or an image, in the calling process. */
#pragma once

#include "store/client.h"
#include "store/layer_file.h"

/* A layer in the making. Fill in the first two members, zero the rest, and free the index. */
struct pack {
    int fd;        /* of an empty file */
    uint64_t size; /* of what the pages belong to */
    uint32_t data_blocks;
    struct extents index;
};

/* Copies the ranges and notes the freed pages. A page that it has already is rewritten in place. */
int pack_add(struct pack *pack, const struct memory_changes *changes, struct error *err);
int pack_finish(const struct pack *pack, struct error *err);

/* Fills an empty file with the given pages of something that is size bytes long. */
int pack_changes(int fd, const struct memory_changes *changes, uint64_t size, struct error *err);

/* Fills an empty file with a sparse image. One longer than size is ERROR_TOO_LARGE. */
int pack_image(int fd, const char *path, uint64_t size, struct error *err);
