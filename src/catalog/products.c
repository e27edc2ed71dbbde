#include "catalog/query.h"

#define PRODUCT(name, type, field) COLUMN(struct product_record, name, type, field)

static const struct column product_columns[] = {
    PRODUCT("key", CHARS, key),      PRODUCT("used_at", INT64, used_at),
    PRODUCT("kind", UNSIGNED, kind), PRODUCT("snapshot", CHARS, snapshot),
    PRODUCT("facts", JSON, facts),   { NULL },
};

int catalog_put_product(struct catalog *catalog, const struct product_record *record,
                        struct error *err)
{
    static const struct query query = { "REPLACE INTO products (*) VALUES (#)", product_columns };
    return query_write(catalog, &query, record, err);
}

int catalog_use_product(struct catalog *catalog, const struct product_record *record,
                        struct error *err)
{
    static const struct query query = { "UPDATE products SET used_at = ? WHERE key = ?" };
    return query_run(catalog, &query, ARGUMENTS({ .number = record->used_at }, { record->key }),
                     err);
}

int catalog_delete_product(struct catalog *catalog, const char *key, struct error *err)
{
    static const struct query query = { "DELETE FROM products WHERE key = ?" };
    return query_run(catalog, &query, ARGUMENTS({ key }), err);
}

int catalog_each_product(struct catalog *catalog, catalog_product_fn *visit, void *context,
                         struct error *err)
{
    static const struct query query = { "SELECT * FROM products", product_columns };
    AUTO_ROWS struct rows rows = rows_open(catalog, &query, NO_ARGUMENTS);
    for (;;) {
        struct product_record record = { 0 };
        int found = rows_next(&rows, &record, err);
        if (found <= 0)
            return found;
        visit(context, &record);
        json_decref(record.facts);
    }
}
