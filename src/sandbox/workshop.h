/*
 * A sandbox for making snapshots. No list shows it, no client can reach it, it never sleeps, and
 * it ends with the server. One thread at a time.
 */
#pragma once

#include "sandbox/fleet.h"
#include "sandbox/visit.h"

struct workshop;

/* Restores a snapshot, or boots it if it has no memory. The tenant's quotas are not asked. */
struct workshop *workshop_open(struct fleet *fleet, const char *tenant, struct snapshot *snapshot,
                               int64_t deadline, struct error *err);

/* Takes NULL. */
void workshop_close(struct workshop *workshop);

static inline void workshop_close_scoped(struct workshop **workshop)
{
    workshop_close(*workshop);
}

#define AUTO_WORKSHOP __attribute__((cleanup(workshop_close_scoped)))

/* A visit as root with these variables, which may be NULL. It lasts until the next, with no end. */
struct visit workshop_visit(struct workshop *workshop, json_t *env);

/*
 * Fails once the guest has died, the deadline has passed or the server is stopping. Nothing else
 * watches a workshop, so long work asks this often.
 */
int workshop_check(struct workshop *workshop, struct error *err);

/* Gives an image's disk what `base` has: the operator's authorities, and the default user. */
int workshop_furnish(struct workshop *workshop, bool with_user, struct error *err);

/* Both give a hold on a snapshot. After the first the guest runs on; the second has memory too. */
struct snapshot *workshop_capture_disk(struct workshop *workshop, struct error *err);
struct snapshot *workshop_finish(struct workshop *workshop, struct error *err);
