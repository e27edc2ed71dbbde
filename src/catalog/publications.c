#include "catalog/query.h"

static const struct column publication_columns[] = {
    COLUMN(struct publication_record, "key", CHARS, key),
    COLUMN(struct publication_record, "version", CHARS, version),
    COLUMN(struct publication_record, "settled", BOOL, settled),
    { NULL },
};

int catalog_put_publication(struct catalog *catalog, const struct publication_record *record,
                            struct error *err)
{
    static const struct query query = { "REPLACE INTO publications (*) VALUES (#)",
                                        publication_columns };
    return query_write(catalog, &query, record, err);
}

int catalog_delete_publication(struct catalog *catalog, const struct publication_record *record,
                               struct error *err)
{
    static const struct query query = { "DELETE FROM publications WHERE key = ?" };
    return query_run(catalog, &query, ARGUMENTS({ record->key }), err);
}

int catalog_each_publication(struct catalog *catalog, catalog_publication_fn *visit, void *context,
                             struct error *err)
{
    static const struct query query = { "SELECT * FROM publications", publication_columns };
    AUTO_ROWS struct rows rows = rows_open(catalog, &query, NO_ARGUMENTS);
    for (;;) {
        struct publication_record record = { 0 };
        int found = rows_next(&rows, &record, err);
        if (found <= 0)
            return found;
        visit(context, &record);
    }
}
