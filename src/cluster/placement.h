/*
 * Chooses nodes for sandboxes, from figures that are always stale. It has no clock, lock or I/O, so
 * that bench/placement.c can run it as it is. A server uses it through members_pick().
 */
#pragma once

#include "cluster/load.h"

struct placement;

struct placement *placement_new(uint64_t seed);
void placement_free(struct placement *placement);

/* A node takes sandboxes, and has just told its load. */
void placement_report(struct placement *placement, const char *node, const struct load *load);

/* It takes none from now on. One that is unknown is fine. */
void placement_withdraw(struct placement *placement, const char *node);

/* How many are choosing at the same time, this one among them. */
void placement_set_choosers(struct placement *placement, size_t count);

struct placement_wish {
    uint64_t template; /* its warmth_key(), or 0 */
    /* Optional. Whether a node will do at all. */
    bool (*accepts)(void *context, const char *node);
    void *context;
};

/* Counts the pick. The id lasts until its node is withdrawn. NULL if no node will do. */
const char *placement_pick(struct placement *placement, const struct placement_wish *wish,
                           int64_t now);

/* It had no room, or did not answer. For a while it is picked only if no other will do. */
void placement_refused(struct placement *placement, const char *node, int64_t now);
