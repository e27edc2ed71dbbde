#include "govern/audit/index.h"

#include <sqlite3.h>
#include <unistd.h>

#include "base/log.h"
#include "base/memory.h"
#include "base/thread.h"

#define APPLICATION_ID "1382900033" /* "RmaA" */
#define VERSION "1"
#define EXPIRY_BATCH "20000"

static const char schema[] =
    "BEGIN;"
    "CREATE TABLE records (sequence INTEGER PRIMARY KEY, time INTEGER, cause INTEGER,"
    "  segment INTEGER, offset INTEGER, shown INTEGER, length INTEGER,"
    "  tenant TEXT, sandbox TEXT, action TEXT, turn TEXT);"
    "CREATE INDEX by_tenant ON records (tenant);"
    "CREATE INDEX by_sandbox ON records (sandbox);"
    "CREATE INDEX by_cause ON records (cause) WHERE cause > 0;"
    "CREATE TABLE segments (first INTEGER PRIMARY KEY, last INTEGER, hash TEXT);"
    "PRAGMA application_id = " APPLICATION_ID "; PRAGMA user_version = " VERSION "; COMMIT";

enum narrowing {
    BY_NOTHING,
    BY_TENANT,
    BY_SANDBOX,
    BY_CAUSE,
    NARROWING_COUNT,
};

static const char *const conditions[NARROWING_COUNT] = {
    [BY_NOTHING] = "",
    [BY_TENANT] = "AND tenant = ?3",
    [BY_SANDBOX] = "AND sandbox = ?3",
    [BY_CAUSE] = "AND cause = ?3 AND cause > 0",
};

enum change {
    ADD_ROW,
    NOTE_SEGMENT,
    OLDEST_ROWS,
    FORGET_ROW,
    FORGET_SANDBOX,
    LIST_SEGMENTS,
    FORGET_SEGMENT,
    CHANGE_COUNT,
};

static const char *const changes[CHANGE_COUNT] = {
    [ADD_ROW] = "INSERT OR IGNORE INTO records VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
    [NOTE_SEGMENT] = "INSERT OR REPLACE INTO segments VALUES (?, ?, ?)",
    [OLDEST_ROWS] = "SELECT sequence, time, sandbox,"
                    "  sequence = (SELECT max(sequence) FROM records WHERE sandbox = r.sandbox)"
                    "  FROM records AS r WHERE sequence > ? ORDER BY sequence LIMIT " EXPIRY_BATCH,
    [FORGET_ROW] = "DELETE FROM records WHERE sequence = ?",
    [FORGET_SANDBOX] = "DELETE FROM records WHERE sandbox = ?",
    [LIST_SEGMENTS] = "SELECT first, last, hash,"
                      "  EXISTS (SELECT 1 FROM records WHERE sequence BETWEEN first AND last)"
                      "  FROM segments ORDER BY first",
    [FORGET_SEGMENT] = "DELETE FROM segments WHERE first = ?",
};

struct reader {
    pthread_mutex_t lock; /* the rest */
    sqlite3 *db;
    sqlite3_stmt *scans[NARROWING_COUNT][2];
};

struct index {
    sqlite3 *writer;
    sqlite3_stmt *changes[CHANGE_COUNT];
    uint64_t expired; /* what is left up to here belongs to sandboxes that have later records */
    struct reader readers[INDEX_QUEUE_COUNT];
};

static void reset_scoped(sqlite3_stmt **statement)
{
    sqlite3_reset(*statement);
}

#define AUTO_RESET __attribute__((cleanup(reset_scoped)))

/* Damage is ERROR_INVALID. */
static int failure(sqlite3 *db, struct error *err)
{
    int code = sqlite3_errcode(db);
    bool damaged = code == SQLITE_CORRUPT || code == SQLITE_NOTADB;
    return error_set(err, damaged ? ERROR_INVALID : ERROR_INTERNAL, "audit/index.db: %s%s",
                     sqlite3_errmsg(db),
                     damaged ? "; a server that starts without it makes another" : "");
}

static int execute(sqlite3 *db, const char *sql, struct error *err)
{
    return sqlite3_exec(db, sql, NULL, NULL, NULL) == SQLITE_OK ? 0 : failure(db, err);
}

static int prepare(sqlite3 *db, const char *sql, sqlite3_stmt **out, struct error *err)
{
    return sqlite3_prepare_v3(db, sql, -1, SQLITE_PREPARE_PERSISTENT, out, NULL) == SQLITE_OK
               ? 0
               : failure(db, err);
}

/* Gives 1 with a row, or 0 at the end. */
static int step(sqlite3_stmt *statement, struct error *err)
{
    int code = sqlite3_step(statement);
    if (code == SQLITE_ROW || code == SQLITE_DONE)
        return code == SQLITE_ROW;
    return failure(sqlite3_db_handle(statement), err);
}

static const char *text_at(sqlite3_stmt *statement, int column)
{
    return (const char *)sqlite3_column_text(statement, column) ?: "";
}

/* Binds the numbers and then the texts, which end with NULL, and runs it. */
static int change(struct index *index, enum change which, const uint64_t *numbers, int count,
                  const char *const *texts, struct error *err)
{
    AUTO_RESET sqlite3_stmt *statement = index->changes[which];
    for (int i = 0; i < count; i++)
        sqlite3_bind_int64(statement, i + 1, (int64_t)numbers[i]);
    for (int i = 0; texts && texts[i]; i++)
        sqlite3_bind_text(statement, count + i + 1, texts[i], -1, SQLITE_STATIC);
    return step(statement, err);
}

/* Opening */

static int connect_to(const char *path, sqlite3 **out, struct error *err)
{
    int flags = SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE | SQLITE_OPEN_NOMUTEX;
    if (sqlite3_open_v2(path, out, flags, NULL) != SQLITE_OK)
        return failure(*out, err);
    /* So that it can be opened again on a full disk. */
    sqlite3_file_control(*out, NULL, SQLITE_FCNTL_PERSIST_WAL, &(int){ 1 });
    return execute(*out,
                   "PRAGMA busy_timeout = 10000; PRAGMA journal_mode = WAL;"
                   "PRAGMA synchronous = NORMAL; PRAGMA journal_size_limit = 4194304",
                   err);
}

static int take_identity(void *out, int count, char **values, char **names)
{
    buffer_printf(out, "%s ", values[0]);
    return 0;
}

static int connect_reader(struct reader *reader, const char *path, struct error *err)
{
    if (connect_to(path, &reader->db, err) < 0)
        return -1;
    for (int i = 0; i < 2 * NARROWING_COUNT; i++) {
        AUTO_FREE char *sql = xasprintf("SELECT * FROM records WHERE sequence > ?1 AND "
                                        "sequence < ?2 %s ORDER BY sequence %s",
                                        conditions[i / 2], i % 2 ? "DESC" : "");
        if (prepare(reader->db, sql, &reader->scans[i / 2][i % 2], err) < 0)
            return -1;
    }
    return 0;
}

static int connect_all(struct index *index, const char *path, struct error *err)
{
    AUTO_BUFFER struct buffer identity = { 0 };
    if (connect_to(path, &index->writer, err) < 0)
        return -1;
    if (sqlite3_exec(index->writer, "PRAGMA application_id; PRAGMA user_version", take_identity,
                     &identity, NULL) != SQLITE_OK)
        return failure(index->writer, err);
    bool is_new = text_equal(buffer_text(&identity), "0 0 ");
    if (!is_new && !text_equal(buffer_text(&identity), APPLICATION_ID " " VERSION " "))
        return error_set(err, ERROR_INVALID, "audit/index.db is of another version");
    if (is_new && execute(index->writer, schema, err) < 0)
        return -1;

    for (int i = 0; i < CHANGE_COUNT; i++)
        if (prepare(index->writer, changes[i], &index->changes[i], err) < 0)
            return -1;
    for (int i = 0; i < INDEX_QUEUE_COUNT; i++)
        if (connect_reader(&index->readers[i], path, err) < 0)
            return -1;
    return 0;
}

static struct index *try_open(const char *path, struct error *err)
{
    struct index *index = xcalloc(1, sizeof(*index));
    if (connect_all(index, path, err) < 0)
        index_close(take_pointer(&index));
    return index;
}

struct index *index_open(const char *folder, struct error *err)
{
    AUTO_FREE char *path = xasprintf("%s/index.db", folder);
    struct index *index = try_open(path, err);
    if (index || err->kind != ERROR_INVALID)
        return index;
    log_warn("the audit trail is being indexed anew: %s", err->message);
    static const char *const suffixes[] = { "-wal", "-shm", "" };
    for (size_t i = 0; i < ARRAY_LEN(suffixes); i++) {
        AUTO_FREE char *part = xasprintf("%s%s", path, suffixes[i]);
        unlink(part);
    }
    return try_open(path, err);
}

void index_close(struct index *index)
{
    if (!index)
        return;
    for (int i = 0; i < CHANGE_COUNT; i++)
        sqlite3_finalize(index->changes[i]);
    for (int queue = 0; queue < INDEX_QUEUE_COUNT; queue++) {
        for (int i = 0; i < 2 * NARROWING_COUNT; i++)
            sqlite3_finalize(index->readers[queue].scans[i / 2][i % 2]);
        sqlite3_close(index->readers[queue].db);
    }
    sqlite3_close(index->writer);
    free(index);
}

/* Changing */

static int finish(struct index *index, int result, struct error *err)
{
    if (result >= 0 && execute(index->writer, "COMMIT", err) == 0)
        return result;
    sqlite3_exec(index->writer, "ROLLBACK", NULL, NULL, NULL);
    return -1;
}

static int add_row(struct index *index, const struct index_row *row, bool ends_segment,
                   struct error *err)
{
    const struct chain_place *place = &row->place;
    const uint64_t numbers[] = { row->link.sequence, row->time,    row->cause,   place->segment,
                                 place->offset,      place->shown, place->length };
    const char *const texts[] = { row->tenant, row->sandbox_id, row->action, row->turn, NULL };
    if (change(index, ADD_ROW, numbers, ARRAY_LEN(numbers), texts, err) < 0)
        return -1;
    if (!ends_segment)
        return 0;
    return change(index, NOTE_SEGMENT, (uint64_t[]){ place->segment, row->link.sequence }, 2,
                  (const char *[]){ row->link.hash, NULL }, err);
}

int index_add(struct index *index, const struct index_row *rows, size_t count, struct error *err)
{
    int result = execute(index->writer, "BEGIN", err);
    for (size_t i = 0; result == 0 && i < count; i++)
        result = add_row(index, &rows[i],
                         i + 1 == count || rows[i + 1].place.segment != rows[i].place.segment, err);
    return finish(index, result, err);
}

static int expire_rows(struct index *index, int64_t before, audit_lives_fn *stays, void *context,
                       uint64_t *expired, struct error *err)
{
    AUTO_RESET sqlite3_stmt *oldest = index->changes[OLDEST_ROWS];
    sqlite3_bind_int64(oldest, 1, (int64_t)*expired);
    int count = 0, found;
    for (; (found = step(oldest, err)) > 0 && sqlite3_column_int64(oldest, 1) < before; count++) {
        char id[ID_SIZE];
        TEXT_COPY(id, text_at(oldest, 2));
        *expired = sqlite3_column_int64(oldest, 0);
        if (!*id && change(index, FORGET_ROW, expired, 1, NULL, err) < 0)
            return -1;
        if (*id && sqlite3_column_int(oldest, 3) && !stays(context, id) &&
            change(index, FORGET_SANDBOX, NULL, 0, (const char *[]){ id, NULL }, err) < 0)
            return -1;
    }
    return found < 0 ? -1 : count;
}

int index_expire(struct index *index, int64_t before, audit_lives_fn *stays, void *context,
                 struct error *err)
{
    uint64_t expired = index->expired;
    if (execute(index->writer, "BEGIN", err) < 0)
        return -1;
    int count = finish(index, expire_rows(index, before, stays, context, &expired, err), err);
    if (count >= 0)
        index->expired = expired;
    return count;
}

int index_segments(struct index *index, struct buffer *out, struct error *err)
{
    AUTO_RESET sqlite3_stmt *list = index->changes[LIST_SEGMENTS];
    int found;
    while ((found = step(list, err)) > 0) {
        struct index_segment segment = { .first = sqlite3_column_int64(list, 0),
                                         .last.sequence = sqlite3_column_int64(list, 1),
                                         .in_use = sqlite3_column_int(list, 3) };
        TEXT_COPY(segment.last.hash, text_at(list, 2));
        buffer_append(out, &segment, sizeof(segment));
    }
    return found;
}

int index_forget_segment(struct index *index, uint64_t first, struct error *err)
{
    return change(index, FORGET_SEGMENT, &first, 1, NULL, err);
}

/* Scanning */

static void read_row(sqlite3_stmt *scan, struct index_row *row)
{
    row->link.sequence = sqlite3_column_int64(scan, 0);
    row->time = sqlite3_column_int64(scan, 1);
    row->cause = sqlite3_column_int64(scan, 2);
    row->place = (struct chain_place){ sqlite3_column_int64(scan, 3), sqlite3_column_int64(scan, 4),
                                       sqlite3_column_int(scan, 5), sqlite3_column_int(scan, 6) };
    TEXT_COPY(row->tenant, text_at(scan, 7));
    TEXT_COPY(row->sandbox_id, text_at(scan, 8));
    TEXT_COPY(row->action, text_at(scan, 9));
    TEXT_COPY(row->turn, text_at(scan, 10));
}

int index_scan(struct index *index, enum index_queue queue, const struct audit_query *query,
               bool (*visit)(void *context, const struct index_row *row), void *context,
               struct error *err)
{
    enum narrowing by = query->cause        ? BY_CAUSE
                        : query->sandbox_id ? BY_SANDBOX
                        : query->tenant     ? BY_TENANT
                                            : BY_NOTHING;
    struct reader *reader = &index->readers[queue];
    LOCK(&reader->lock);
    AUTO_RESET sqlite3_stmt *scan = reader->scans[by][query->newest_first];
    sqlite3_bind_int64(scan, 1, (int64_t)query->after);
    sqlite3_bind_int64(scan, 2, (int64_t)query->before ?: INT64_MAX);
    if (by == BY_CAUSE)
        sqlite3_bind_int64(scan, 3, (int64_t)query->cause);
    else if (by != BY_NOTHING)
        sqlite3_bind_text(scan, 3, query->sandbox_id ?: query->tenant, -1, SQLITE_STATIC);

    struct index_row row = { 0 };
    int found;
    while ((found = step(scan, err)) > 0) {
        read_row(scan, &row);
        if (!visit(context, &row))
            return 0;
    }
    if (found < 0)
        err->kind = ERROR_INTERNAL;
    return found;
}
