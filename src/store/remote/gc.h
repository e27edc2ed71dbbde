/* Removes from the remote what no entry and no node needs. Nodes may be running meanwhile. */
#pragma once

#include "store/remote/remote.h"

struct gc_order {
    bool dry_run;
    const char *forget_node; /* the id of a node that is gone for good, or NULL */
    int64_t forget_products; /* those published before this wall time; 0 for none */
    const atomic_bool *interrupted;
};

struct gc_tally {
    size_t objects;
    uint64_t bytes;
};

struct gc_report {
    struct gc_tally removed;
    struct gc_tally kept;
    json_t *nodes; /* a new object: each node's id, and the wall time when it was last seen */
};

/* Another collector at work is ERROR_CONFLICT. An object that cannot be read stops it. */
int gc_run(struct remote_store *remote, const struct gc_order *order, struct gc_report *out,
           struct error *err);
