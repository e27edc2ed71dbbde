/*
 * The tenants and their settings, which this puts into force. DEFAULT_TENANT is always there. Safe
 * from any thread.
 */
#pragma once

#include "catalog/tenants.h"
#include "govern/quotas.h"
#include "net/network.h"

struct commons;
struct tenants;

/* All of it is borrowed. */
struct tenants_config {
    struct catalog *catalog;
    struct quotas *quotas;
    struct network *network;   /* NULL if no guest will run */
    const char *allow_private; /* DEFAULT_TENANT's exceptions beside its own; may be NULL */
};

struct tenants *tenants_open(const struct tenants_config *config, struct error *err);
void tenants_close(struct tenants *tenants);

/* Makes them the cluster's, before the commons start. */
void tenants_share(struct tenants *tenants, struct commons *commons);

/* Copies a record. One that is not there is ERROR_NOT_FOUND. */
int tenants_get(struct tenants *tenants, const char *name, struct tenant_record *out,
                struct error *err);

/* In the order of their names. The callback runs under a lock, and must be quick. */
void tenants_each(struct tenants *tenants, catalog_tenant_fn *visit, void *context);

/* What is NULL stays as it is. */
struct tenant_change {
    const json_t *quotas;  /* by name: a number, or null for no limit */
    json_t *allow_private; /* an array of strings */
    const json_t *node_logins;
    const json_t *min_tier;
    const json_t *spill;
    bool may_loosen; /* else a change that gives the tenant more is ERROR_FORBIDDEN */

    /* Called once the change is known to be good, and before it is made. It may stop it. */
    int (*announce)(void *context, struct error *err);
    void *context;
};

/* Makes the tenant if it is new. The change survives power loss once this returns. */
int tenants_change(struct tenants *tenants, const char *name, const struct tenant_change *change,
                   struct error *err);
