#include "catalog/tenants.h"

#include "base/memory.h"
#include "catalog/query.h"

#define METER(name, type, field) COLUMN(struct meter_record, name, type, field)

static const struct column tenant_columns[] = {
    COLUMN(struct tenant_record, "name", CHARS, name),
    COLUMN(struct tenant_record, "quotas", JSON, quotas),
    COLUMN(struct tenant_record, "allow_private", JSON, allow_private),
    COLUMN(struct tenant_record, "node_logins", BOOL, node_logins),
    COLUMN(struct tenant_record, "min_tier", UNSIGNED, min_tier),
    COLUMN(struct tenant_record, "spill", BOOL, spill),
    { NULL },
};

static const struct column meter_columns[] = {
    METER("tenant", CHARS, tenant),
    METER("since", INT64, since),
    METER("until", INT64, until),
    METER("running", INT64, resided[RESIDENCY_RUNNING]),
    METER("parked", INT64, resided[RESIDENCY_PARKED]),
    METER("stored", INT64, resided[RESIDENCY_STORED]),
    METER("cpu", INT64, cpu),
    METER("machines", JSON, machines),
    { NULL },
};

void tenant_record_copy(struct tenant_record *to, const struct tenant_record *from)
{
    *to = *from;
    json_incref(to->quotas);
    json_incref(to->allow_private);
}

void tenant_record_free(struct tenant_record *record)
{
    json_decref(take_pointer(&record->quotas));
    json_decref(take_pointer(&record->allow_private));
}

int catalog_put_tenant(struct catalog *catalog, const struct tenant_record *record,
                       struct error *err)
{
    static const struct query query = { "REPLACE INTO tenants (*) VALUES (#)", tenant_columns };
    return query_write(catalog, &query, record, err);
}

int catalog_each_tenant(struct catalog *catalog, catalog_tenant_fn *visit, void *context,
                        struct error *err)
{
    static const struct query query = { "SELECT * FROM tenants", tenant_columns };
    AUTO_ROWS struct rows rows = rows_open(catalog, &query, NO_ARGUMENTS);
    for (;;) {
        AUTO_TENANT struct tenant_record record = { 0 };
        int found = rows_next(&rows, &record, err);
        if (found <= 0)
            return found;
        visit(context, &record);
    }
}

json_t *catalog_export_tenant(const struct tenant_record *record)
{
    return columns_export(tenant_columns, record);
}

void catalog_import_tenant(const json_t *object, struct tenant_record *out)
{
    columns_import(tenant_columns, object, out);
}

int catalog_put_meter(struct catalog *catalog, const struct meter_record *record, struct error *err)
{
    static const struct query query = { "REPLACE INTO meters (*) VALUES (#)", meter_columns };
    return query_write(catalog, &query, record, err);
}

int catalog_each_meter(struct catalog *catalog, catalog_meter_fn *visit, void *context,
                       struct error *err)
{
    static const struct query query = { "SELECT * FROM meters", meter_columns };
    AUTO_ROWS struct rows rows = rows_open(catalog, &query, NO_ARGUMENTS);
    struct meter_record record;
    int found;
    while ((found = rows_next(&rows, &record, err)) > 0) {
        visit(context, &record);
        json_decref(record.machines);
    }
    return found;
}
