#include <errno.h>
#include <inttypes.h>

#include "base/clock.h"
#include "base/memory.h"
#include "govern/audit/internal.h"

/* What one page may cost: rows that are looked at, and bytes of records. */
#define SCAN_LIMIT 10000
#define PAGE_SIZE_LIMIT (4 * MiB)

struct selection {
    const struct audit_query *query;
    enum index_queue queue;
    struct buffer rows; /* of struct index_row */
    size_t count;
    size_t size;
    size_t scanned;
    uint64_t reached; /* the last row that was looked at */
    bool is_cut;      /* more may follow */
};

static void selection_free(struct selection *selection)
{
    buffer_free(&selection->rows);
}

#define AUTO_SELECTION __attribute__((cleanup(selection_free)))

static bool is_asked_for(const char *wanted, const char *text)
{
    return !wanted || text_equal(wanted, text);
}

static bool is_in_scope(const struct audit_query *query, const struct index_row *row)
{
    uint64_t sequence = row->link.sequence;
    return sequence > query->after && (!query->before || sequence < query->before) &&
           (!query->cause || row->cause == query->cause) &&
           is_asked_for(query->sandbox_id, row->sandbox_id) &&
           is_asked_for(query->tenant, row->tenant);
}

static bool consider(void *context, const struct index_row *row)
{
    struct selection *selection = context;
    const struct audit_query *query = selection->query;
    if (selection->count == query->limit || selection->size > PAGE_SIZE_LIMIT ||
        selection->scanned++ == SCAN_LIMIT) {
        selection->is_cut = true;
        return false;
    }
    selection->reached = row->link.sequence;
    if (is_in_scope(query, row) && is_asked_for(query->action, row->action) &&
        is_asked_for(query->turn, row->turn) && !(query->uncaused && row->cause)) {
        buffer_append(&selection->rows, row, sizeof(*row));
        selection->count++;
        selection->size += row->place.shown;
    }
    return true;
}

/* Copies the recent rows that are in scope, and gives the number of the first that is not indexed.
 */
static uint64_t copy_recent(struct audit *audit, const struct audit_query *query,
                            struct buffer *out)
{
    LOCK(&audit->lock);
    BUFFER_FOREACH (const struct index_row, row, &audit->recent)
        if (is_in_scope(query, row))
            buffer_append(out, row, sizeof(*row));
    const struct index_row *first = (const void *)audit->recent.data;
    return audit->recent.len ? first->link.sequence : audit->chain.last.sequence + 1;
}

static void consider_recent(struct selection *selection, const struct buffer *recent)
{
    const struct index_row *rows = (const void *)recent->data;
    size_t count = recent->len / sizeof(*rows);
    for (size_t i = 0; i < count && !selection->is_cut; i++)
        consider(selection, &rows[selection->query->newest_first ? count - 1 - i : i]);
}

static int select_rows(struct audit *audit, struct selection *selection, struct error *err)
{
    const struct audit_query *query = selection->query;
    AUTO_BUFFER struct buffer recent = { 0 };
    struct audit_query older = *query;
    uint64_t boundary = copy_recent(audit, query, &recent);
    older.before = MIN(query->before ?: boundary, boundary);

    if (query->newest_first)
        consider_recent(selection, &recent);
    if (!selection->is_cut && older.after + 1 < older.before &&
        index_scan(audit->index, selection->queue, &older, consider, selection, err) < 0)
        return -1;
    if (!query->newest_first)
        consider_recent(selection, &recent);
    return 0;
}

static json_t *read_record(struct audit *audit, const struct index_row *row, struct buffer *secret,
                           struct error *err)
{
    const struct chain_place *place = &row->place;
    AUTO_BUFFER struct buffer line = { 0 };
    size_t len = secret ? place->length - 1 : place->shown;
    if (chain_read(audit->chain.folder, place, len, &line, err) < 0 && err->errnum != ENOENT &&
        err->errnum != ENODATA)
        return NULL;
    AUTO_JSON json_t *record = line.len ? chain_parse(buffer_text(&line), place->shown, err) : NULL;
    if (audit_number(record, "sequence") != row->link.sequence) {
        error_set(err, ERROR_CONFLICT, "it is not where it was written: run `ramet audit verify`");
        return NULL;
    }
    if (len > place->shown && cipher_unseal(audit->cipher, row->tenant,
                                            buffer_text(&line) + place->shown + 1, secret, err) < 0)
        return NULL;
    return take_pointer(&record);
}

/* What the index knows of a record whose line has been tampered with. */
static json_t *describe_damaged(const struct index_row *row)
{
    char time[RFC3339_SIZE];
    return json_pack("{sI ss so so so ss}", "sequence", (json_int_t)row->link.sequence, "time",
                     clock_format(row->time, time), "tenant", json_text(row->tenant), "sandboxID",
                     json_text(row->sandbox_id), "action", json_text(row->action), "outcome",
                     "damaged");
}

json_t *audit_list(struct audit *audit, const struct audit_query *query, uint64_t *next,
                   struct error *err)
{
    AUTO_SELECTION struct selection selection = { query, INDEX_SEARCHES };
    if (select_rows(audit, &selection, err) < 0)
        return NULL;
    AUTO_JSON json_t *records = json_array();
    BUFFER_FOREACH (const struct index_row, row, &selection.rows) {
        json_t *record = read_record(audit, row, NULL, err);
        if (!record && err->kind != ERROR_CONFLICT)
            return NULL;
        json_array_append_new(records, record ?: describe_damaged(row));
    }
    *next = selection.is_cut ? selection.reached : 0;
    return take_pointer(&records);
}

static json_t *find(struct audit *audit, struct audit_query query, struct buffer *secret,
                    struct error *err)
{
    for (query.limit = 1;;) {
        AUTO_SELECTION struct selection selection = { &query, query.action || query.turn
                                                                  ? INDEX_SEARCHES
                                                                  : INDEX_LOOKUPS };
        if (select_rows(audit, &selection, err) < 0)
            return NULL;
        const struct index_row *row = (const void *)selection.rows.data;
        json_t *record = row ? read_record(audit, row, secret, err) : NULL;
        if (row && !record)
            error_prefix(err, "audit record %" PRIu64, row->link.sequence);
        if (!row && !selection.is_cut)
            error_set(err, ERROR_NOT_FOUND, "the audit trail has no such record");
        if (row || !selection.is_cut)
            return record;
        *(query.newest_first ? &query.before : &query.after) = selection.reached;
    }
}

json_t *audit_find(struct audit *audit, const struct audit_query *query, struct error *err)
{
    return find(audit, *query, NULL, err);
}

json_t *audit_read(struct audit *audit, uint64_t sequence, struct buffer *secret, struct error *err)
{
    return find(audit, (struct audit_query){ .after = sequence - 1, .before = sequence + 1 },
                secret, err);
}

struct audit_mark audit_record_mark(const json_t *record)
{
    struct audit_mark mark = { 0 };
    TEXT_COPY(mark.turn, json_get_text(record, "turn", ""));
    TEXT_COPY(mark.role, json_get_text(record, "role", ""));
    return mark;
}

/* With `found`, that goes into the slot unless a newer mark has come meanwhile. */
static bool recall_mark(struct audit *audit, const char *sandbox_id, const struct audit_mark *found,
                        struct audit_mark *out)
{
    LOCK(&audit->lock);
    struct mark_slot *slot = audit_mark_slot(audit, sandbox_id);
    if (!text_equal(slot->sandbox_id, sandbox_id)) {
        if (!found)
            return false;
        TEXT_COPY(slot->sandbox_id, sandbox_id);
        slot->mark = *found;
    }
    *out = slot->mark;
    return true;
}

int audit_mark_of(struct audit *audit, const char *sandbox_id, struct audit_mark *out,
                  struct error *err)
{
    if (recall_mark(audit, sandbox_id, NULL, out))
        return 0;
    struct audit_query query = { .sandbox_id = sandbox_id, .uncaused = true, .newest_first = true };
    AUTO_JSON json_t *newest = audit_find(audit, &query, err);
    if (!newest && err->kind == ERROR_INTERNAL)
        return -1;
    bool is_over = text_equal(json_get_text(newest, "action", ""), AUDIT_TURN_END);
    struct audit_mark mark = audit_record_mark(is_over ? NULL : newest);
    recall_mark(audit, sandbox_id, &mark, out);
    return 0;
}
