/* What can be learned of a sandbox from outside: without its agent, its turn or a wake. */
#pragma once

#include "sandbox/fleet.h"

struct operation {
    const char *name; /* NULL if nobody has the turn */
    const char *step; /* what it does now, or NULL */
    int64_t since;
};

struct diagnosis {
    struct operation operation;
    unsigned calls; /* of clients, that are in progress */
    bool has_machine;
    struct slot_health health;
    bool store_failed; /* to give that, for this reason: */
    struct error store_failure;
    struct machine_logs logs; /* over all the VMMs that it has had; the caller frees them */
};

/* Of a sandbox that is live or has lately ended. It waits 2 s at most, for the store. */
int fleet_diagnose(struct fleet *fleet, const char *id, struct diagnosis *out, struct error *err);
