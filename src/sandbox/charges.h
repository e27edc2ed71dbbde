/*
 * What each sandbox holds of its tenant's quotas. More is taken only by asking, before the work
 * begins. At the end of every turn the charge is made to fit the record, which gives back whatever
 * was paused, has ended or has failed, and counts what an earlier server left.
 */
#pragma once

#include "base/error.h"

struct sandbox;

#define ONE_MICROVM ((struct amounts){ { [QUOTA_MICROVMS] = 1 } })

enum __attribute__((packed)) charge {
    CHARGE_NONE,
    CHARGE_AT_REST,
    CHARGE_RUNNING, /* at rest, and to run */
};

/* With the turn of a sandbox that is paused. */
int charges_take_to_run(struct sandbox *sandbox, struct error *err);

/* With the turn of a sandbox of the cascade, before its microVM runs. */
int charges_take_microvm(struct sandbox *sandbox, struct error *err);

/* With the turn and the lock, before the sandbox's shape changes. The turn's end charges anew. */
void charges_cancel(struct sandbox *sandbox);

/* With the turn and the lock. */
void charges_settle(struct sandbox *sandbox);
