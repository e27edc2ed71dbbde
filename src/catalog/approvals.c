#include "catalog/approvals.h"

#include "base/memory.h"
#include "catalog/query.h"

#define APPROVAL(name, type, field) COLUMN(struct approval_record, name, type, field)

static const struct column policy_columns[] = {
    COLUMN(struct policy_record, "tenant", CHARS, tenant),
    COLUMN(struct policy_record, "rules", JSON, rules),
    { NULL },
};

static const struct column approval_columns[] = {
    APPROVAL("id", CHARS, id),
    APPROVAL("tenant", CHARS, tenant),
    APPROVAL("sandbox_id", CHARS, sandbox_id),
    APPROVAL("key_id", CHARS, key_id),
    APPROVAL("action", UNSIGNED, action),
    APPROVAL("detail", STRING, detail),
    APPROVAL("context", JSON, context),
    APPROVAL("rule", UNSIGNED, rule),
    APPROVAL("digest", CHARS, digest),
    APPROVAL("state", UNSIGNED, state),
    APPROVAL("open", BOOL, open),
    APPROVAL("reason", CHARS, reason),
    APPROVAL("decided_by", CHARS, decided_by),
    APPROVAL("snapshot", CHARS, snapshot),
    APPROVAL("created_at", INT64, created_at),
    APPROVAL("expires_at", INT64, expires_at),
    APPROVAL("decided_at", INT64, decided_at),
    APPROVAL("used_at", INT64, used_at),
    { NULL },
};

int catalog_put_policy(struct catalog *catalog, const struct policy_record *record,
                       struct error *err)
{
    static const struct query query = { "REPLACE INTO policies (*) VALUES (#)", policy_columns };
    return query_write(catalog, &query, record, err);
}

int catalog_each_policy(struct catalog *catalog, catalog_policy_fn *visit, void *context,
                        struct error *err)
{
    static const struct query query = { "SELECT * FROM policies", policy_columns };
    AUTO_ROWS struct rows rows = rows_open(catalog, &query, NO_ARGUMENTS);
    for (;;) {
        struct policy_record record = { 0 };
        int found = rows_next(&rows, &record, err);
        if (found <= 0)
            return found;
        visit(context, &record);
        json_decref(record.rules);
    }
}

void approval_record_copy(struct approval_record *to, const struct approval_record *from)
{
    *to = *from;
    to->detail = xstrdup(from->detail ?: "");
    json_incref(to->context);
}

void approval_record_free(struct approval_record *record)
{
    free(take_pointer(&record->detail));
    json_decref(take_pointer(&record->context));
}

int catalog_put_approval(struct catalog *catalog, const struct approval_record *record,
                         struct error *err)
{
    static const struct query query = { "REPLACE INTO approvals (*) VALUES (#)", approval_columns };
    return query_write(catalog, &query, record, err);
}

int catalog_get_approval(struct catalog *catalog, const char *id, struct approval_record *out,
                         struct error *err)
{
    static const struct query query = { "SELECT * FROM approvals WHERE id = ?", approval_columns };
    return query_get(catalog, &query, "approval", id, out, err);
}

static int each_row(struct catalog *catalog, const struct query *query,
                    const struct argument *arguments, catalog_approval_fn *visit, void *context,
                    struct error *err)
{
    AUTO_ROWS struct rows rows = rows_open(catalog, query, arguments);
    for (;;) {
        AUTO_APPROVAL struct approval_record record = { 0 };
        int found = rows_next(&rows, &record, err);
        if (found <= 0)
            return found;
        visit(context, &record);
    }
}

#define PAGE                                                                        \
    "(created_at, id) > (?1, ?2) AND ?3 IN ('', tenant) AND ?4 IN ('', sandbox_id)" \
    " ORDER BY created_at, id LIMIT ?5"

int catalog_each_approval(struct catalog *catalog, const struct approval_query *wanted,
                          catalog_approval_fn *visit, void *context, struct error *err)
{
    /* Two, so that each has its index. */
    static const struct query all = { "SELECT * FROM approvals WHERE " PAGE, approval_columns };
    static const struct query some = { "SELECT * FROM approvals WHERE state = ?6 AND " PAGE,
                                       approval_columns };
    return each_row(catalog, wanted->state == APPROVAL_ANY ? &all : &some,
                    ARGUMENTS({ .number = wanted->after_time }, { wanted->after_id ?: "" },
                              { wanted->tenant ?: "" }, { wanted->sandbox_id ?: "" },
                              { .number = (int64_t)wanted->limit }, { .number = wanted->state }),
                    visit, context, err);
}

int catalog_each_open_approval(struct catalog *catalog, catalog_approval_fn *visit, void *context,
                               struct error *err)
{
    static const struct query query = { "SELECT * FROM approvals WHERE open", approval_columns };
    return each_row(catalog, &query, NO_ARGUMENTS, visit, context, err);
}

int catalog_prune_approvals(struct catalog *catalog, int64_t before, struct error *err)
{
    static const struct query query = { "DELETE FROM approvals WHERE created_at < ? AND NOT open" };
    return query_run(catalog, &query, ARGUMENTS({ .number = before }), err);
}
