#include "catalog/keys.h"

#include "catalog/query.h"

#define KEY(name, type, field) COLUMN(struct key_record, name, type, field)

static const struct column key_columns[] = {
    KEY("id", CHARS, id),
    KEY("tenant", CHARS, tenant),
    KEY("role", UNSIGNED, role),
    KEY("name", CHARS, name),
    KEY("digest", CHARS, digest),
    KEY("created_at", INT64, created_at),
    KEY("expires_at", INT64, expires_at),
    KEY("revoked_at", INT64, revoked_at),
    { NULL },
};

static const struct column loan_columns[] = {
    COLUMN(struct loan_record, "sandbox_id", CHARS, sandbox_id),
    COLUMN(struct loan_record, "key_id", CHARS, key_id),
    { NULL },
};

int catalog_put_key(struct catalog *catalog, const struct key_record *record, struct error *err)
{
    static const struct query query = { "REPLACE INTO keys (*) VALUES (#)", key_columns };
    return query_write(catalog, &query, record, err);
}

int catalog_delete_key(struct catalog *catalog, const char *id, struct error *err)
{
    static const struct query query = { "DELETE FROM keys WHERE id = ?" };
    return query_run(catalog, &query, ARGUMENTS({ id }), err);
}

#define PAGE "(created_at, id) > (?1, ?2) ORDER BY created_at, id LIMIT ?3"

int catalog_each_key(struct catalog *catalog, const char *tenant, struct list_cursor after,
                     int64_t limit, catalog_key_fn *visit, void *context, struct error *err)
{
    static const struct query all = { "SELECT * FROM keys WHERE " PAGE, key_columns };
    static const struct query own = { "SELECT * FROM keys WHERE tenant = ?4 AND " PAGE,
                                      key_columns };
    AUTO_ROWS struct rows rows = rows_open(
        catalog, tenant ? &own : &all,
        ARGUMENTS({ .number = after.time }, { after.id }, { .number = limit }, { tenant }));
    struct key_record record;
    int found;
    while ((found = rows_next(&rows, &record, err)) > 0)
        visit(context, &record);
    return found;
}

json_t *catalog_export_key(const struct key_record *record)
{
    return columns_export(key_columns, record);
}

void catalog_import_key(const json_t *object, struct key_record *out)
{
    columns_import(key_columns, object, out);
}

int catalog_put_loan(struct catalog *catalog, const struct loan_record *record, struct error *err)
{
    static const struct query query = { "INSERT OR IGNORE INTO loans (*) VALUES (#)",
                                        loan_columns };
    return query_write(catalog, &query, record, err);
}

int catalog_read_loans(struct catalog *catalog, struct loan_record after, struct loan_record *out,
                       int limit, struct error *err)
{
    static const struct query query = { "SELECT * FROM loans WHERE (*) > (#) ORDER BY *",
                                        loan_columns };
    AUTO_ROWS struct rows rows =
        rows_open(catalog, &query, ARGUMENTS({ after.sandbox_id }, { after.key_id }));
    int count = 0, found = 0;
    while (count < limit && (found = rows_next(&rows, &out[count], err)) > 0)
        count++;
    return found < 0 ? -1 : count;
}
