/*
 * A layer as the remote keeps it. Its data is cut into blocks of the cache's size, which are
 * compressed one by one and strung into packs. Its table has its index, and each block's digest
 * and place. The blocks' places in the layer stay as they were, so an open layer can change over.
 */
#pragma once

#include "store/remote/holds.h"

#define TABLE_MAGIC "RAMETTBL"

extern const struct foreign_kind packed_kind;

/* A table's body is the layer's extents, and then one of these for each block. */
struct packed_block {
    struct digest digest; /* before compression */
    uint32_t pack;
    uint32_t offset;
    uint32_t len;
};

/* Whether a description is of this kind, and if so its table. */
bool packed_table_of(const json_t *description, struct object_key *out);

/* Who uploads, where to, and for how long. */
struct upload {
    struct holds *holds;
    struct remote_store *remote;
    struct cache *cache;
    int caller; /* a connection; once it has ended, so does the upload */
};

int upload_check_wanted(const struct upload *upload, struct error *err);

/*
 * Sees to it that a layer is in the remote and has a description. Unless it is to stay local, its
 * data then lies in the cache, and no longer in a file of its own.
 */
int packed_publish(const struct upload *upload, struct layer *layer, bool stays_local,
                   struct error *err);
