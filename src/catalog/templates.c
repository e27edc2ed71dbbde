#include "catalog/query.h"

#define TEMPLATE(name, type, field) COLUMN(struct template_record, name, type, field)

static const struct column template_columns[] = {
    TEMPLATE("id", CHARS, id),
    TEMPLATE("tag", CHARS, tag),
    TEMPLATE("name", CHARS, name),
    TEMPLATE("snapshot", CHARS, snapshot),
    TEMPLATE("sandbox_id", CHARS, sandbox_id),
    TEMPLATE("recipe", CHARS, recipe),
    TEMPLATE("build", CHARS, build),
    TEMPLATE("env", JSON, env),
    TEMPLATE("defaults", JSON, defaults),
    TEMPLATE("created_at", INT64, created_at),
    TEMPLATE("automatic", BOOL, automatic),
    TEMPLATE("tenant", TENANT, tenant),
    TEMPLATE("disk", INT64, disk),
    { NULL },
};

int catalog_put_template(struct catalog *catalog, const struct template_record *record,
                         struct error *err)
{
    static const struct query query = { "REPLACE INTO templates (*) VALUES (#)", template_columns };
    return query_write(catalog, &query, record, err);
}

int catalog_delete_template(struct catalog *catalog, const struct template_record *record,
                            struct error *err)
{
    static const struct query query = { "DELETE FROM templates WHERE id = ? AND tag = ?" };
    return query_run(catalog, &query, ARGUMENTS({ record->id }, { record->tag }), err);
}

int catalog_each_template(struct catalog *catalog, catalog_template_fn *visit, void *context,
                          struct error *err)
{
    static const struct query query = { "SELECT * FROM templates", template_columns };
    AUTO_ROWS struct rows rows = rows_open(catalog, &query, NO_ARGUMENTS);
    for (;;) {
        AUTO_TEMPLATE struct template_record record = { 0 };
        int found = rows_next(&rows, &record, err);
        if (found <= 0)
            return found;
        visit(context, &record);
    }
}

json_t *catalog_export_template(const struct template_record *record)
{
    return columns_export(template_columns, record);
}

void catalog_import_template(const json_t *object, struct template_record *out)
{
    columns_import(template_columns, object, out);
}
