/* Writes a whole layer at once, in the calling process. */
#pragma once

#include "store/client.h"

/* Fills an empty file with the given pages of something that is size bytes long. */
int pack_changes(int fd, const struct memory_changes *changes, uint64_t size, struct error *err);

/* Fills an empty file with a sparse image. One longer than size is ERROR_TOO_LARGE. */
int pack_image(int fd, const char *path, uint64_t size, struct error *err);
