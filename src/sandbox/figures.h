/* The fleet in figures, mostly in Prometheus's text format. None of this looks at a sandbox. */
#pragma once

#include "sandbox/fleet.h"

/* Its sandboxes, pools, queue, store and host. None of it names a tenant. */
void figures_of_node(struct fleet *fleet, struct buffer *out);

/* One tenant's sandboxes, or with NULL each tenant's. */
void figures_of_tenants(struct fleet *fleet, const char *tenant, struct buffer *out);

/* What the other nodes of a cluster are told. */
struct fleet_vitals {
    int64_t memory_limit;
    int64_t memory_used; /* the limit, less what new guests could have */
    unsigned cpus;
    unsigned runnable; /* threads, but no more than there are guests to run them */
    unsigned sandboxes;
    unsigned running;
    unsigned starting;
};

struct fleet_vitals figures_vitals(struct fleet *fleet);
