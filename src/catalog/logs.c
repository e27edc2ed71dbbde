#include "catalog/query.h"

static const struct column log_columns[] = {
    COLUMN(struct machine_logs, "console", STRING, console),
    COLUMN(struct machine_logs, "vmm", STRING, vmm),
    { NULL },
};

int catalog_put_logs(struct catalog *catalog, const char *sandbox_id,
                     const struct machine_logs *logs, struct error *err)
{
    static const struct query query = { "REPLACE INTO machine_logs VALUES (?, ?, ?)" };
    return query_run(catalog, &query, ARGUMENTS({ sandbox_id }, { logs->console }, { logs->vmm }),
                     err);
}

int catalog_get_logs(struct catalog *catalog, const char *sandbox_id, struct machine_logs *out,
                     struct error *err)
{
    static const struct query query = { "SELECT * FROM machine_logs WHERE sandbox_id = ?",
                                        log_columns };
    AUTO_ROWS struct rows rows = rows_open(catalog, &query, ARGUMENTS({ sandbox_id }));
    return rows_next(&rows, out, err) < 0 ? -1 : 0;
}
