#include "catalog/query.h"

#define SANDBOX(name, type, field) COLUMN(struct sandbox_record, name, type, field)

static const struct column sandbox_columns[] = {
    SANDBOX("id", CHARS, id),
    SANDBOX("parent_id", CHARS, parent_id),
    SANDBOX("template_id", CHARS, template_id),
    SANDBOX("alias", CHARS, alias),
    SANDBOX("token", CHARS, token),
    SANDBOX("runtime", CHARS, runtime),
    SANDBOX("cpus", UNSIGNED, shape.cpus),
    SANDBOX("memory", INT64, shape.memory),
    SANDBOX("disk", INT64, shape.disk),
    SANDBOX("metadata", JSON, options.metadata),
    SANDBOX("env", JSON, options.env),
    SANDBOX("defaults", JSON, options.defaults),
    SANDBOX("internet", BOOL, options.internet),
    SANDBOX("allow_out", JSON, options.allow_out),
    SANDBOX("deny_out", JSON, options.deny_out),
    SANDBOX("pause_on_timeout", BOOL, options.pause_on_timeout),
    SANDBOX("pause_disk_only", BOOL, options.pause_disk_only),
    SANDBOX("auto_resume", BOOL, options.auto_resume),
    SANDBOX("private_ports", BOOL, options.private_ports),
    SANDBOX("host_mask", CHARS, options.host_mask),
    SANDBOX("paused", BOOL, paused),
    SANDBOX("paused_at", INT64, paused_at),
    SANDBOX("residency", RESIDENCY, residency),
    SANDBOX("displaced", BOOL, displaced),
    SANDBOX("started_at", INT64, started_at),
    SANDBOX("end_at", INT64, end_at),
    SANDBOX("held_until", INT64, held_until),
    SANDBOX("timeout", INT64, timeout),
    SANDBOX("snapshot", CHARS, snapshot),
    SANDBOX("disk_only", BOOL, disk_only),
    SANDBOX("output_stale", BOOL, output_stale),
    SANDBOX("flushed", CHARS, flushed),
    SANDBOX("published", CHARS, published),
    SANDBOX("machine", JSON, machine),
    SANDBOX("end_reason", END_REASON, end_reason),
    SANDBOX("end_detail", STRING, end_detail),
    SANDBOX("tenant", TENANT, tenant),
    SANDBOX("tier", UNSIGNED, tier),
    { NULL },
};

int catalog_put_sandbox(struct catalog *catalog, const struct sandbox_record *record,
                        struct error *err)
{
    static const struct query query = { "REPLACE INTO sandboxes (*) VALUES (#)", sandbox_columns };
    return query_write(catalog, &query, record, err);
}

int catalog_get_sandbox(struct catalog *catalog, const char *id, struct sandbox_record *out,
                        struct error *err)
{
    static const struct query query = { "SELECT * FROM sandboxes WHERE id = ?", sandbox_columns };
    return query_get(catalog, &query, "sandbox", id, out, err);
}

int catalog_delete_sandbox(struct catalog *catalog, const char *id, struct error *err)
{
    static const struct query query = { "DELETE FROM sandboxes WHERE id = ?" };
    return query_run(catalog, &query, ARGUMENTS({ .text = id }), err);
}

int catalog_each_live_sandbox(struct catalog *catalog, catalog_sandbox_fn *visit, void *context,
                              struct error *err)
{
    static const struct query query = {
        "SELECT * FROM sandboxes WHERE residency != 'ended' ORDER BY started_at", sandbox_columns
    };
    AUTO_ROWS struct rows rows = rows_open(catalog, &query, NO_ARGUMENTS);
    for (;;) {
        AUTO_RECORD struct sandbox_record record = { 0 };
        int found = rows_next(&rows, &record, err);
        if (found <= 0)
            return found;
        visit(context, &record);
    }
}

int catalog_prune(struct catalog *catalog, int64_t before, struct error *err)
{
    static const struct query sandboxes = {
        "DELETE FROM sandboxes WHERE residency = 'ended' AND end_at < ?"
    };
    static const struct query loans = {
        "DELETE FROM loans WHERE NOT EXISTS"
        " (SELECT 1 FROM sandboxes WHERE id = sandbox_id AND residency != 'ended')"
    };
    if (query_run(catalog, &sandboxes, ARGUMENTS({ .number = before }), err) < 0)
        return -1;
    return query_run(catalog, &loans, NO_ARGUMENTS, err);
}

json_t *catalog_export_sandbox(const struct sandbox_record *record)
{
    return columns_export(sandbox_columns, record);
}

void catalog_import_sandbox(const json_t *object, struct sandbox_record *out)
{
    columns_import(sandbox_columns, object, out);
}
