/* Going back to an older capture is for the owner to choose, so a host fault leaves a snapshot. */
#pragma once

#include "sandbox/fleet.h"

/* Keeps a snapshot that has no name, and fills in the record's id. */
typedef int heir_fn(void *context, struct template_record *record, struct snapshot *snapshot,
                    struct error *err);

/* Before the fleet starts. Until then such snapshots go into the catalog, for the heir to load. */
void bequest_set_heir(struct fleet *fleet, heir_fn *keep, void *context);

/* Has the heir keep one. */
int bequest_keep(struct fleet *fleet, struct template_record *record, struct snapshot *snapshot,
                 struct error *err);

/* With the turn: ends a sandbox with END_HOST_FAULT, and keeps its last capture if it has one. */
void bequest_end(struct sandbox *sandbox, const char *cause);
