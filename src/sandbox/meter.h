/*
 * What each tenant has used: time in each residency, and the host's CPU. The totals only grow. They
 * go on across restarts, and take in the time for which no server ran. Safe from any thread.
 */
#pragma once

#include "catalog/tenants.h"
#include "sandbox/fleet.h"

struct meter;

struct meter *meter_open(struct catalog *catalog, struct error *err);

/* Before fleet_start(). */
int meter_watch(struct meter *meter, struct fleet *fleet, struct error *err);

/* After fleet_halt(). It writes the totals. */
void meter_close(struct meter *meter);

/* For a guest of which the fleet tells nothing: adds all that its machine has used. */
void meter_add_machine(struct meter *meter, const char *tenant, const json_t *machine);

struct meter_reading {
    struct meter_record totals;     /* without its machines */
    int64_t count[RESIDENCY_ENDED]; /* of the sandboxes there now */
};

struct meter_reading meter_read(struct meter *meter, const char *tenant);
