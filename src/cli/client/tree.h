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

/* A file or a folder here, under another name; or with no path, an entry that is made up. */
struct tree_part {
    const char *name;
    const char *path;
    bool without_root; /* of a folder, only what is in it */
    mode_t mode;       /* of one that is made up, with its type */
    const char *text;
};

enum tree_verdict {
    TREE_TAKE,
    TREE_SEARCH, /* it is left out, but what is in it is judged too */
    TREE_SKIP,
};

/* Either function may be NULL. */
struct tree_options {
    enum tree_verdict (*judge)(const void *context, const char *path);
    const void *judge_context;
    /* Is shown all that is packed but the times, in an order that does not vary. */
    void (*witness)(void *context, const void *data, size_t len);
    void *witness_context;
    bool is_exact; /* it keeps set-id and sticky bits, and the hard links within each part */
};

int tree_pack_parts(const struct tree_part *parts, size_t count, const struct tree_options *options,
                    struct tree_sink sink, struct error *err);

/*
 * The stream is hostile. Nothing is written outside the folder or through a link, not even one
 * that was there before; no file becomes set-id, and none gets another owner.
 */
int tree_unpack(int folder, bool with_root, struct tree_source source, struct error *err);
