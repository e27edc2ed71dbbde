/* A local folder as a stream of tar: files, folders and links, with their modes and times. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "base/error.h"

struct tree_sink {
    int (*write)(void *context, const void *data, size_t len, struct error *err);
    void *context;
};

struct tree_source {
    /* Points *data at the next bytes, until the next read, and gives their length: 0 at the end. */
    ssize_t (*read)(void *context, const void **data, struct error *err);
    void *context;
};

/*
 * In both, names are relative to the folder, and with_root says whether its own mode and time go
 * along. What is of another kind, such as a socket, is left out with a warning.
 */
int tree_pack(const char *folder, bool with_root, struct tree_sink sink, struct error *err);

/*
 * The stream is hostile. Nothing is written outside the folder or through a link, not even one
 * that was there before; no file becomes set-id, and none gets another owner.
 */
int tree_unpack(int folder, bool with_root, struct tree_source source, struct error *err);
