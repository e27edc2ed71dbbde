/* Makes the warm sandboxes of pool.h. They have no network until they are handed out. */
#pragma once

#include "sandbox/fleet.h"

enum template_kind {
    TEMPLATE_BUILT, /* its guest may run on a little, and run its profile scripts */
    TEMPLATE_TAKEN, /* a user's snapshot, which must start just as it was taken */
};

/*
 * Starts a template once, records its working set, and discards it. Gives 1 if it can be warmed, or
 * 0 if it was taken in the middle of work, which warming would advance.
 */
int warming_rehearse(struct fleet *fleet, struct snapshot *template, enum template_kind kind,
                     bool background, struct error *err);

/* A sandbox that is parked and not enrolled. */
struct sandbox *warming_make(struct fleet *fleet, struct snapshot *template,
                             enum template_kind kind, bool background, struct error *err);
