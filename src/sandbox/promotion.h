/*
 * A sandbox of the cascade has one machine at most: none at first, then perhaps gVisor, then
 * perhaps a microVM. It is promoted when a visitor needs more than it has, and takes its files
 * along. It never goes back, as no lower machine would have what was installed in this one.
 */
#pragma once

#include "sandbox/sandbox.h"

/* Gives a hold on the snapshot to start a tier's machine from. It may raise the tier. */
typedef struct snapshot *machine_finder_fn(void *context, struct sandbox *sandbox, enum tier *tier,
                                           struct error *err);

/* Before fleet_start(). */
void promotion_set_finder(struct fleet *fleet, machine_finder_fn *find, void *context);

/* Sees to it that a sandbox of the cascade has a machine of this tier or a higher. */
int sandbox_promote(struct sandbox *sandbox, enum tier tier, struct error *err);
