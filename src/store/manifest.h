/* A snapshot's file: which layers make each of its stacks, and its parts. See docs/storage.md. */
#pragma once

#include "store/client.h"
#include "store/layer.h"

enum role {
    ROLE_MEMORY, /* of size 0 in a snapshot that has none */
    ROLE_DISK,
    ROLE_TOOLS,
    ROLE_COUNT,
};

/* Readers see all of it or no file. Does not sync. */
int manifest_write(int dir, const char *file, const struct chain chains[ROLE_COUNT],
                   const struct snapshot_parts *parts, struct error *err);

/* Both check the whole file. This one holds the layers that it names. */
int manifest_read_chains(int dir, const char *file, struct layers *layers,
                         struct chain chains[ROLE_COUNT], struct error *err);
int manifest_read_parts(int dir, const char *file, struct snapshot_parts *out, struct error *err);
