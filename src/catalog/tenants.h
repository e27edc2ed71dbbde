/* What the catalog keeps of tenants: their settings, and what they have used. */
#pragma once

#include "catalog/catalog.h"

/* The JSON is shared and never changed. */
struct tenant_record {
    char name[TENANT_SIZE];
    json_t *quotas;        /* a number for each that is limited, by its name; or NULL */
    json_t *allow_private; /* an array of strings, as net/exceptions.h takes them; or NULL */
    bool node_logins;      /* its images are pulled with the node's logins to registries */
    enum tier min_tier;    /* for its cells; TIER_NONE means TIER_WASM */
    bool spill;            /* its sandboxes may run on Lambda */
};

void tenant_record_copy(struct tenant_record *to, const struct tenant_record *from);
void tenant_record_free(struct tenant_record *record);

#define AUTO_TENANT __attribute__((cleanup(tenant_record_free)))

typedef void catalog_tenant_fn(void *context, const struct tenant_record *record);

int catalog_put_tenant(struct catalog *catalog, const struct tenant_record *record,
                       struct error *err);
int catalog_each_tenant(struct catalog *catalog, catalog_tenant_fn *visit, void *context,
                        struct error *err);

/* A record as a new object, and back. */
json_t *catalog_export_tenant(const struct tenant_record *record);
void catalog_import_tenant(const json_t *object, struct tenant_record *out);

/* Running totals, in milliseconds. See sandbox/meter.h. */
struct meter_record {
    char tenant[TENANT_SIZE];
    int64_t since; /* these two are wall times */
    int64_t until;
    int64_t resided[RESIDENCY_ENDED];
    int64_t cpu;
    json_t *machines; /* how much of each live machine's CPU is in that, by its name */
};

typedef void catalog_meter_fn(void *context, const struct meter_record *record);

int catalog_put_meter(struct catalog *catalog, const struct meter_record *record,
                      struct error *err);
int catalog_each_meter(struct catalog *catalog, catalog_meter_fn *visit, void *context,
                       struct error *err);
