#include "catalog/query.h"

#define BUILD(name, type, field) COLUMN(struct build_record, name, type, field)
#define LINE(name, type, field) COLUMN(struct build_line, name, type, field)

static const struct column build_columns[] = {
    BUILD("id", CHARS, id),
    BUILD("template_id", CHARS, template_id),
    BUILD("name", CHARS, name),
    BUILD("tags", JSON, tags),
    BUILD("cpus", UNSIGNED, size.cpus),
    BUILD("memory", INT64, size.memory),
    BUILD("free_disk", INT64, size.free_disk),
    BUILD("state", UNSIGNED, state),
    BUILD("log", CHARS, log),
    BUILD("step", CHARS, step),
    BUILD("reason", STRING, reason),
    BUILD("updated_at", INT64, updated_at),
    BUILD("tenant", TENANT, tenant),
    { NULL },
};

static const struct column line_columns[] = {
    LINE("log", CHARS, log),
    LINE("number", INT64, number),
    LINE("time", INT64, time),
    LINE("level", UNSIGNED, level),
    LINE("step", CHARS, step),
    LINE("text", STRING, text),
    { NULL },
};

int catalog_put_build(struct catalog *catalog, const struct build_record *record, struct error *err)
{
    static const struct query query = { "REPLACE INTO builds (*) VALUES (#)", build_columns };
    return query_write(catalog, &query, record, err);
}

int catalog_get_build(struct catalog *catalog, const char *id, struct build_record *out,
                      struct error *err)
{
    static const struct query query = { "SELECT * FROM builds WHERE id = ?", build_columns };
    return query_get(catalog, &query, "build", id, out, err);
}

int catalog_fail_builds(struct catalog *catalog, const char *reason, struct error *err)
{
    static const struct query query = { "UPDATE builds SET state = ?, reason = ? WHERE state = ?" };
    return query_run(catalog, &query,
                     ARGUMENTS({ .number = BUILD_FAILED }, { reason }, { .number = BUILD_RUNNING }),
                     err);
}

int catalog_prune_builds(struct catalog *catalog, int64_t before, struct error *err)
{
    static const struct query lines = {
        "DELETE FROM build_lines WHERE log IN (SELECT log FROM builds GROUP BY log"
        " HAVING max(updated_at) < ? AND sum(state = ?) = 0)"
    };
    static const struct query builds = { "DELETE FROM builds WHERE updated_at < ? AND state != ?" };
    const struct argument arguments[] = { { .number = before }, { .number = BUILD_RUNNING } };
    if (query_run(catalog, &lines, arguments, err) < 0)
        return -1;
    return query_run(catalog, &builds, arguments, err);
}

int catalog_put_line(struct catalog *catalog, const struct build_line *line, struct error *err)
{
    static const struct query query = { "REPLACE INTO build_lines (*) VALUES (#)", line_columns };
    return query_write(catalog, &query, line, err);
}

int catalog_each_line(struct catalog *catalog, const char *log, int64_t first, int64_t limit,
                      catalog_line_fn *visit, void *context, struct error *err)
{
    static const struct query query = {
        "SELECT * FROM build_lines WHERE log = ? AND number >= ? ORDER BY number LIMIT ?",
        line_columns
    };
    AUTO_ROWS struct rows rows =
        rows_open(catalog, &query, ARGUMENTS({ log }, { .number = first }, { .number = limit }));
    for (;;) {
        struct build_line record = { 0 };
        int found = rows_next(&rows, &record, err);
        if (found <= 0)
            return found;
        visit(context, &record);
        free(record.text);
    }
}
