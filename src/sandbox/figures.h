/* The fleet in Prometheus's text format. Neither function looks at a sandbox. */
#pragma once

#include "sandbox/fleet.h"

/* Its sandboxes, pools, queue, store and host. None of it names a tenant. */
void figures_of_node(struct fleet *fleet, struct buffer *out);

/* One tenant's sandboxes, or with NULL each tenant's. */
void figures_of_tenants(struct fleet *fleet, const char *tenant, struct buffer *out);
