/* Inside this folder: the children of one fork. */
#pragma once

#include "sandbox/sandbox.h"
#include "service/deed.h"
#include "service/sandboxes.h"

struct brood {
    const struct deed *deed;
    const struct sandbox_record *parent;
    struct snapshot *snapshot;
    json_t *input; /* of each child's record */
    int64_t timeout;
    struct fork_result *results;
    size_t count;
};

/* In a cluster, those for which this node has no room start on others. */
void brood_start(const struct brood *brood);
