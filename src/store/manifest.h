/* A snapshot's file: which layers make each of its stacks, and its parts. See docs/storage.md. */
#pragma once

#include "store/chain.h"
#include "store/client.h"

enum role {
    ROLE_MEMORY, /* of size 0 in a snapshot that has none */
    ROLE_DISK,
    ROLE_TOOLS,
    ROLE_COUNT,
};

/* Who made a snapshot, which tells the layers that merging may copy. Zeroed means nobody. */
struct authorship {
    char author[ID_SIZE];
    uint32_t inherited[ROLE_COUNT]; /* how many layers of each chain it started from */
};

#define BOOT_ID_SIZE 37

/* What ends the name of a manifest that is not flushed, and was written since the host booted. */
int manifest_boot_id(char out[BOOT_ID_SIZE], struct error *err);

/* Readers see all of it or no file. Does not sync. */
int manifest_write(int dir, const char *file, const struct chain chains[ROLE_COUNT],
                   const struct authorship *by, const struct snapshot_parts *parts,
                   struct error *err);

/* A manifest less its parts. Zeroed means empty. */
struct outline {
    uint64_t sizes[ROLE_COUNT];
    struct strings layers[ROLE_COUNT]; /* their ids */
    struct authorship by;
};

void outline_free(struct outline *outline);

#define AUTO_OUTLINE __attribute__((cleanup(outline_free)))

/* Both check the whole file. */
int manifest_read_outline(int dir, const char *file, struct outline *out, struct error *err);
int manifest_read_parts(int dir, const char *file, struct snapshot_parts *out, struct error *err);
