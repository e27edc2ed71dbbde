/* What steward.c, rescue.c and moves.c share. */
#pragma once

#include <stdatomic.h>

#include "base/agenda.h"
#include "base/map.h"
#include "base/thread.h"
#include "cluster/steward.h"
#include "cluster/titles.h"

/* Only another node's write can spoil one, so this many in a row is no mere race. */
#define TITLE_ATTEMPTS 5

struct steward {
    struct steward_config config;
    const char *own_id;
    struct titles *titles;
    struct agenda *errands; /* by a sandbox's id */
    struct agenda *rescues; /* by a lost node's */
    struct etcd_follower *notices;
    atomic_bool reviewed; /* its sandboxes have been compared with their titles since it started */
    atomic_bool stopped;
    _Atomic int64_t term;
    _Atomic int64_t judges_from; /* when those that are still lost have had their time to return */

    pthread_mutex_t lock;
    struct map unsettled; /* of struct errand */
};

/* steward.c. Has a sandbox and its title brought into step soon. */
void steward_settle(struct steward *steward, const char *id);

/* rescue.c */

/* Has a lost node's sandboxes taken up or ended. */
void rescue_plan(struct steward *steward, const char *node);

/*
 * Takes up the sandbox of a released title. A title that has changed meanwhile is ERROR_CONFLICT.
 * Of the arrival only the flags count.
 */
int rescue_take(struct steward *steward, const struct title *title, struct arrival arrival,
                struct error *err);

/* Takes up the sandbox of a title whose keeper does not have it any more, or else ends it. */
int rescue_sandbox(struct steward *steward, const struct title *title, struct error *err);
