/*
 * Foreign layers: those whose data lies elsewhere. Such a layer is a small JSON object, its
 * description, whose "kind" says who can read it. The description is all that is published of the
 * layer, so it must mean the same on every node and hold no secret.
 *
 * To add a kind, fill in a struct foreign_kind and list it in foreign.c. Its reader wraps each blob
 * in a struct cache_file. What it needs from the operator goes into the settings that the server
 * gives store_configure(). The server makes a snapshot of such a layer with store_import_foreign().
 */
#pragma once

#include "store/layer_file.h"
#include "store/outside.h"

/* An open layer. A kind's own struct starts with this. */
struct foreign {
    const struct foreign_kind *kind;
};

struct foreign_kind {
    const char *name;

    /*
     * Checks the description, and adds the layer's extents to index: sorted, disjoint, and within
     * LAYER_SIZE_LIMIT. Their places are the kind's to choose; one that holds a whole disk gives
     * the single extent { 0, blocks, PLACE_FIRST }.
     */
    struct foreign *(*open)(struct outside *outside, const json_t *description,
                            struct extents *index, struct error *err);

    /* Reads blocks of one extent, from any thread. Fails as cache_file_read() does. */
    int (*read)(struct foreign *layer, uint32_t place, uint32_t count, void *out,
                struct error *err);

    /* Optional: a hint that those will be read soon, which must not wait for them. */
    void (*prefetch)(struct foreign *layer, uint32_t place, uint32_t count);

    void (*close)(struct foreign *layer);
};

/* An unknown kind is ERROR_UNSUPPORTED. The index is the caller's to free either way. */
struct foreign *foreign_open(struct outside *outside, const json_t *description,
                             struct extents *index, struct error *err);
