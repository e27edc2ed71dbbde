/*
 * One layer of an image, from tar into the ext4 file system that its parents left. An unprivileged
 * child does the work, and mounts nothing.
 */
#pragma once

#include <stdbool.h>

#include "base/error.h"

/* What a conversion's disk must be able to hold. The file system takes only what it needs. */
#define CONVERT_DISK_SIZE (1024 * GiB)

/* Goes up whenever the same tar would give a guest something else, so that it is converted anew. */
#define CONVERT_VERSION 1

struct conversion {
    const char *program; /* this program, which is also the child */
    int blob;            /* a file or a pipe: the tar, plain, gzip or zstd. It is read to its end */
    int disk;            /* CONVERT_DISK_SIZE long: zeros for the first layer, else the parents' */
    bool first;
    const char *diff_id; /* "sha256:..." of the plain tar, which is verified */
    uint64_t limit;      /* a layer that inflates past this is ERROR_TOO_LARGE */
};

struct converted {
    uint64_t size; /* of the file system, which a guest grows to fill its disk */
    uint64_t used; /* how much of that is taken */
};

/* Both descriptors stay the caller's. After a failure the disk is of no use. */
int convert_layer(const struct conversion *conversion, struct converted *out, struct error *err);
