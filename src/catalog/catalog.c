/*
 * Each table is a list of columns, and each column names a field of a record, so one binder and one
 * reader serve every table. The file is marked with APPLICATION_ID, and its version is the number
 * of migrations that it has had.
 */
#include "catalog/catalog.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"
#include "base/thread.h"
#include "catalog/column.h"

#define APPLICATION_ID 0x52616d74 /* "Ramt" */
#define CHECKPOINT_SIZE (1 * MiB)

static const char *const migrations[] = {
    "CREATE TABLE sandboxes ("
    " id TEXT PRIMARY KEY, parent_id TEXT, template_id TEXT, alias TEXT, token TEXT, runtime TEXT,"
    " cpus INTEGER, memory INTEGER, disk INTEGER, metadata TEXT, env TEXT, internet INTEGER,"
    " allow_out TEXT, deny_out TEXT, private_ports INTEGER, host_mask TEXT,"
    " pause_on_timeout INTEGER, pause_disk_only INTEGER, auto_resume INTEGER,"
    " paused INTEGER, residency TEXT, started_at INTEGER, end_at INTEGER, timeout INTEGER,"
    " snapshot TEXT, disk_only INTEGER, output_stale INTEGER, flushed TEXT, machine TEXT,"
    " end_reason TEXT, end_detail TEXT) STRICT;"
    "CREATE INDEX ended_sandboxes ON sandboxes (end_at) WHERE residency = 'ended';"
    "CREATE TABLE templates ("
    " id TEXT, tag TEXT, name TEXT, snapshot TEXT, sandbox_id TEXT, recipe TEXT, env TEXT,"
    " created_at INTEGER, PRIMARY KEY (id, tag)) STRICT;",

    "ALTER TABLE sandboxes ADD defaults TEXT;"
    "ALTER TABLE sandboxes ADD displaced INTEGER;"
    "ALTER TABLE sandboxes ADD published TEXT;"
    "CREATE TABLE publications (key TEXT PRIMARY KEY, version TEXT, settled INTEGER) STRICT;"
    "ALTER TABLE templates ADD defaults TEXT;"
    "ALTER TABLE templates ADD build TEXT;"
    "CREATE TABLE builds ("
    " id TEXT PRIMARY KEY, template_id TEXT, name TEXT, tags TEXT, cpus INTEGER, memory INTEGER,"
    " free_disk INTEGER, state INTEGER, log TEXT, step TEXT, reason TEXT, updated_at INTEGER)"
    " STRICT;"
    "CREATE TABLE build_lines ("
    " log TEXT, number INTEGER, time INTEGER, level INTEGER, step TEXT, text TEXT,"
    " PRIMARY KEY (log, number)) STRICT;"
    "CREATE TABLE products ("
    " key TEXT PRIMARY KEY, used_at INTEGER, kind INTEGER, snapshot TEXT, facts TEXT) STRICT;",
};

#define SANDBOX(name, type, field) COLUMN(struct sandbox_record, name, type, field)
#define TEMPLATE(name, type, field) COLUMN(struct template_record, name, type, field)
#define BUILD(name, type, field) COLUMN(struct build_record, name, type, field)
#define LINE(name, type, field) COLUMN(struct build_line, name, type, field)
#define PRODUCT(name, type, field) COLUMN(struct product_record, name, type, field)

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
    SANDBOX("residency", RESIDENCY, residency),
    SANDBOX("displaced", BOOL, displaced),
    SANDBOX("started_at", INT64, started_at),
    SANDBOX("end_at", INT64, end_at),
    SANDBOX("timeout", INT64, timeout),
    SANDBOX("snapshot", CHARS, snapshot),
    SANDBOX("disk_only", BOOL, disk_only),
    SANDBOX("output_stale", BOOL, output_stale),
    SANDBOX("flushed", CHARS, flushed),
    SANDBOX("published", CHARS, published),
    SANDBOX("machine", JSON, machine),
    SANDBOX("end_reason", END_REASON, end_reason),
    SANDBOX("end_detail", STRING, end_detail),
    { NULL },
};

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
    { NULL },
};

static const struct column product_columns[] = {
    PRODUCT("key", CHARS, key),      PRODUCT("used_at", INT64, used_at),
    PRODUCT("kind", UNSIGNED, kind), PRODUCT("snapshot", CHARS, snapshot),
    PRODUCT("facts", JSON, facts),   { NULL },
};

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

static const struct column publication_columns[] = {
    COLUMN(struct publication_record, "key", CHARS, key),
    COLUMN(struct publication_record, "version", CHARS, version),
    COLUMN(struct publication_record, "settled", BOOL, settled),
    { NULL },
};

enum query {
    PUT_SANDBOX,
    GET_SANDBOX,
    LIVE_SANDBOXES,
    PRUNE_SANDBOXES,
    PUT_TEMPLATE,
    DELETE_TEMPLATE,
    ALL_TEMPLATES,
    PUT_PRODUCT,
    USE_PRODUCT,
    DELETE_PRODUCT,
    ALL_PRODUCTS,
    PUT_PUBLICATION,
    DELETE_PUBLICATION,
    ALL_PUBLICATIONS,
    PUT_BUILD,
    GET_BUILD,
    FAIL_BUILDS,
    PRUNE_BUILDS,
    PUT_LINE,
    GET_LINES,
    PRUNE_LINES,
    QUERY_COUNT,
};

/* In these, '*' stands for the names of the columns and '#' for one parameter for each. */
static const struct {
    const struct column *columns;
    const char *text;
} queries[QUERY_COUNT] = {
    [PUT_SANDBOX] = { sandbox_columns, "REPLACE INTO sandboxes (*) VALUES (#)" },
    [GET_SANDBOX] = { sandbox_columns, "SELECT * FROM sandboxes WHERE id = ?" },
    [LIVE_SANDBOXES] = { sandbox_columns,
                         "SELECT * FROM sandboxes WHERE residency != 'ended' ORDER BY started_at" },
    [PRUNE_SANDBOXES] = { sandbox_columns,
                          "DELETE FROM sandboxes WHERE residency = 'ended' AND end_at < ?" },
    [PUT_TEMPLATE] = { template_columns, "REPLACE INTO templates (*) VALUES (#)" },
    [DELETE_TEMPLATE] = { template_columns, "DELETE FROM templates WHERE id = ? AND tag = ?" },
    [ALL_TEMPLATES] = { template_columns, "SELECT * FROM templates" },
    [PUT_PRODUCT] = { product_columns, "REPLACE INTO products (*) VALUES (#)" },
    [USE_PRODUCT] = { product_columns, "UPDATE products SET used_at = ?2 WHERE key = ?1" },
    [DELETE_PRODUCT] = { product_columns, "DELETE FROM products WHERE key = ?" },
    [ALL_PRODUCTS] = { product_columns, "SELECT * FROM products" },
    [PUT_PUBLICATION] = { publication_columns, "REPLACE INTO publications (*) VALUES (#)" },
    [DELETE_PUBLICATION] = { publication_columns, "DELETE FROM publications WHERE key = ?" },
    [ALL_PUBLICATIONS] = { publication_columns, "SELECT * FROM publications" },
    [PUT_BUILD] = { build_columns, "REPLACE INTO builds (*) VALUES (#)" },
    [GET_BUILD] = { build_columns, "SELECT * FROM builds WHERE id = ?" },
    /* State 1 is BUILD_RUNNING, and 3 BUILD_FAILED. */
    [FAIL_BUILDS] = { build_columns, "UPDATE builds SET state = 3, reason = ? WHERE state = 1" },
    [PRUNE_BUILDS] = { build_columns, "DELETE FROM builds WHERE updated_at < ? AND state != 1" },
    [PUT_LINE] = { line_columns, "REPLACE INTO build_lines (*) VALUES (#)" },
    [GET_LINES] = { line_columns, "SELECT * FROM build_lines WHERE log = ? AND number >= ? ORDER "
                                  "BY number LIMIT ?" },
    [PRUNE_LINES] = { line_columns,
                      "DELETE FROM build_lines WHERE log IN (SELECT log FROM builds GROUP BY log"
                      " HAVING max(updated_at) < ? AND sum(state = 1) = 0)" },
};

struct catalog {
    pthread_mutex_t lock; /* db and the statements */
    sqlite3 *db;
    sqlite3_stmt *statements[QUERY_COUNT];

    /* Waits for the disk on a connection of its own, so that it holds up no write. */
    pthread_mutex_t sync_lock;
    sqlite3 *sync_db;
    int log; /* SQLite's write-ahead log, on which it takes no lock */
};

static int failed(sqlite3 *db, struct error *err)
{
    return error_set(err, sqlite3_errcode(db) == SQLITE_FULL ? ERROR_NO_SPACE : ERROR_INTERNAL,
                     "the catalog: %s", sqlite3_errmsg(db));
}

static int execute(sqlite3 *db, const char *text, struct error *err)
{
    return sqlite3_exec(db, text, NULL, NULL, NULL) == SQLITE_OK ? 0 : failed(db, err);
}

/* Takes one step, with the lock held. Gives 1 and fills the record for a row, and 0 at the end. */
static int step(struct catalog *catalog, enum query query, void *record, struct error *err)
{
    sqlite3_stmt *statement = catalog->statements[query];
    int status = sqlite3_step(statement);
    if (status == SQLITE_ROW) {
        const struct column *columns = queries[query].columns;
        for (int i = 0; columns[i].name; i++)
            column_read(statement, i, &columns[i], (char *)record + columns[i].offset);
        return 1;
    }
    int result = status == SQLITE_DONE ? 0 : failed(catalog->db, err);
    sqlite3_reset(statement);
    return result;
}

/* Runs a statement whose parameters are the leading columns of a record. */
static int write_record(struct catalog *catalog, enum query query, const void *record,
                        struct error *err)
{
    LOCK(&catalog->lock);
    sqlite3_stmt *statement = catalog->statements[query];
    const struct column *columns = queries[query].columns;
    for (int i = 0; i < sqlite3_bind_parameter_count(statement); i++)
        column_bind(statement, i + 1, columns[i].type, (const char *)record + columns[i].offset);
    return step(catalog, query, NULL, err);
}

int catalog_put_sandbox(struct catalog *catalog, const struct sandbox_record *record,
                        struct error *err)
{
    return write_record(catalog, PUT_SANDBOX, record, err);
}

static int get(struct catalog *catalog, enum query query, const char *noun, const char *id,
               void *out, struct error *err)
{
    LOCK(&catalog->lock);
    column_bind(catalog->statements[query], 1, CHARS, id);
    int found = step(catalog, query, out, err);
    sqlite3_reset(catalog->statements[query]);
    if (found == 0)
        return error_set(err, ERROR_NOT_FOUND, "%s \"%s\" was not found", noun, id);
    return found < 0 ? -1 : 0;
}

int catalog_get_sandbox(struct catalog *catalog, const char *id, struct sandbox_record *out,
                        struct error *err)
{
    return get(catalog, GET_SANDBOX, "sandbox", id, out, err);
}

int catalog_each_live_sandbox(struct catalog *catalog, catalog_sandbox_fn *visit, void *context,
                              struct error *err)
{
    LOCK(&catalog->lock);
    for (;;) {
        AUTO_RECORD struct sandbox_record record = { 0 };
        int found = step(catalog, LIVE_SANDBOXES, &record, err);
        if (found <= 0)
            return found;
        visit(context, &record);
    }
}

static int prune(struct catalog *catalog, enum query query, int64_t before, struct error *err)
{
    LOCK(&catalog->lock);
    column_bind(catalog->statements[query], 1, INT64, &before);
    return step(catalog, query, NULL, err);
}

int catalog_prune(struct catalog *catalog, int64_t before, struct error *err)
{
    return prune(catalog, PRUNE_SANDBOXES, before, err);
}

int catalog_put_template(struct catalog *catalog, const struct template_record *record,
                         struct error *err)
{
    return write_record(catalog, PUT_TEMPLATE, record, err);
}

int catalog_delete_template(struct catalog *catalog, const struct template_record *record,
                            struct error *err)
{
    return write_record(catalog, DELETE_TEMPLATE, record, err);
}

int catalog_each_template(struct catalog *catalog, catalog_template_fn *visit, void *context,
                          struct error *err)
{
    LOCK(&catalog->lock);
    for (;;) {
        AUTO_TEMPLATE struct template_record record = { 0 };
        int found = step(catalog, ALL_TEMPLATES, &record, err);
        if (found <= 0)
            return found;
        visit(context, &record);
    }
}

int catalog_put_product(struct catalog *catalog, const struct product_record *record,
                        struct error *err)
{
    return write_record(catalog, PUT_PRODUCT, record, err);
}

int catalog_use_product(struct catalog *catalog, const struct product_record *record,
                        struct error *err)
{
    return write_record(catalog, USE_PRODUCT, record, err);
}

int catalog_delete_product(struct catalog *catalog, const char *key, struct error *err)
{
    LOCK(&catalog->lock);
    column_bind(catalog->statements[DELETE_PRODUCT], 1, CHARS, key);
    return step(catalog, DELETE_PRODUCT, NULL, err);
}

int catalog_each_product(struct catalog *catalog, catalog_product_fn *visit, void *context,
                         struct error *err)
{
    LOCK(&catalog->lock);
    for (;;) {
        struct product_record record = { 0 };
        int found = step(catalog, ALL_PRODUCTS, &record, err);
        if (found <= 0)
            return found;
        visit(context, &record);
        json_decref(record.facts);
    }
}

int catalog_put_build(struct catalog *catalog, const struct build_record *record, struct error *err)
{
    return write_record(catalog, PUT_BUILD, record, err);
}

int catalog_get_build(struct catalog *catalog, const char *id, struct build_record *out,
                      struct error *err)
{
    return get(catalog, GET_BUILD, "build", id, out, err);
}

int catalog_fail_builds(struct catalog *catalog, const char *reason, struct error *err)
{
    LOCK(&catalog->lock);
    column_bind(catalog->statements[FAIL_BUILDS], 1, CHARS, reason);
    return step(catalog, FAIL_BUILDS, NULL, err);
}

int catalog_prune_builds(struct catalog *catalog, int64_t before, struct error *err)
{
    if (prune(catalog, PRUNE_LINES, before, err) < 0)
        return -1;
    return prune(catalog, PRUNE_BUILDS, before, err);
}

int catalog_put_line(struct catalog *catalog, const struct build_line *line, struct error *err)
{
    return write_record(catalog, PUT_LINE, line, err);
}

int catalog_each_line(struct catalog *catalog, const char *log, int64_t first, int64_t limit,
                      catalog_line_fn *visit, void *context, struct error *err)
{
    LOCK(&catalog->lock);
    column_bind(catalog->statements[GET_LINES], 1, CHARS, log);
    column_bind(catalog->statements[GET_LINES], 2, INT64, &first);
    column_bind(catalog->statements[GET_LINES], 3, INT64, &limit);
    for (;;) {
        struct build_line line = { 0 };
        int found = step(catalog, GET_LINES, &line, err);
        if (found <= 0)
            return found;
        visit(context, &line);
        free(line.text);
    }
}

int catalog_put_publication(struct catalog *catalog, const struct publication_record *record,
                            struct error *err)
{
    return write_record(catalog, PUT_PUBLICATION, record, err);
}

int catalog_delete_publication(struct catalog *catalog, const struct publication_record *record,
                               struct error *err)
{
    return write_record(catalog, DELETE_PUBLICATION, record, err);
}

int catalog_each_publication(struct catalog *catalog, catalog_publication_fn *visit, void *context,
                             struct error *err)
{
    LOCK(&catalog->lock);
    struct publication_record record;
    int found;
    while ((found = step(catalog, ALL_PUBLICATIONS, &record, err)) > 0)
        visit(context, &record);
    return found;
}

json_t *catalog_export_sandbox(const struct sandbox_record *record)
{
    return columns_export(sandbox_columns, record);
}

void catalog_import_sandbox(const json_t *object, struct sandbox_record *out)
{
    columns_import(sandbox_columns, object, out);
}

json_t *catalog_export_template(const struct template_record *record)
{
    return columns_export(template_columns, record);
}

void catalog_import_template(const json_t *object, struct template_record *out)
{
    columns_import(template_columns, object, out);
}

int catalog_sync(struct catalog *catalog, struct error *err)
{
    LOCK(&catalog->sync_lock);
    struct stat log;
    if (fdatasync(catalog->log) < 0 || fstat(catalog->log, &log) < 0)
        return error_system(err, errno, "sync the catalog");
    /* Seldom, because the first write after a checkpoint starts a new log and waits for the disk.
     */
    if ((uint64_t)log.st_size < CHECKPOINT_SIZE)
        return 0;
    if (sqlite3_wal_checkpoint_v2(catalog->sync_db, NULL, SQLITE_CHECKPOINT_PASSIVE, NULL, NULL) !=
        SQLITE_OK)
        return failed(catalog->sync_db, err);
    return 0;
}

static int read_number(sqlite3 *db, const char *text, int *out, struct error *err)
{
    sqlite3_stmt *statement = NULL;
    bool read = sqlite3_prepare_v2(db, text, -1, &statement, NULL) == SQLITE_OK &&
                sqlite3_step(statement) == SQLITE_ROW;
    int result = read ? 0 : failed(db, err);
    *out = sqlite3_column_int(statement, 0);
    sqlite3_finalize(statement);
    return result;
}

static int migrate(sqlite3 *db, struct error *err)
{
    int application, version;
    if (read_number(db, "PRAGMA application_id", &application, err) < 0 ||
        read_number(db, "PRAGMA user_version", &version, err) < 0)
        return -1;
    if (application != (version ? APPLICATION_ID : 0) || version < 0)
        return error_set(err, ERROR_INVALID, "it is another program's database");
    if (version > (int)ARRAY_LEN(migrations))
        return error_set(err, ERROR_UNSUPPORTED,
                         "it has version %d, from a newer Ramet; this one reads up to %zu", version,
                         ARRAY_LEN(migrations));

    for (; version < (int)ARRAY_LEN(migrations); version++) {
        AUTO_FREE char *text =
            xasprintf("BEGIN; %s PRAGMA application_id = %d; PRAGMA user_version = %d; COMMIT",
                      migrations[version], APPLICATION_ID, version + 1);
        if (execute(db, text, err) < 0)
            return -1;
    }
    return 0;
}

static int prepare(struct catalog *catalog, enum query query, struct error *err)
{
    const struct column *columns = queries[query].columns;
    AUTO_BUFFER struct buffer text = { 0 };
    for (const char *c = queries[query].text; *c; c++) {
        if (*c != '*' && *c != '#') {
            buffer_append(&text, c, 1);
            continue;
        }
        for (size_t i = 0; columns[i].name; i++)
            buffer_printf(&text, "%s%s", i ? ", " : "", *c == '*' ? columns[i].name : "?");
    }
    if (sqlite3_prepare_v3(catalog->db, buffer_text(&text), -1, SQLITE_PREPARE_PERSISTENT,
                           &catalog->statements[query], NULL) != SQLITE_OK)
        return failed(catalog->db, err);
    return 0;
}

static int connect_to(const char *path, sqlite3 **db, struct error *err)
{
    if (sqlite3_open_v2(path, db, SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE | SQLITE_OPEN_NOMUTEX,
                        NULL) != SQLITE_OK)
        return failed(*db, err);
    /* catalog_sync() makes the checkpoints; SQLite's own, which stalls a write, is a backstop. */
    return execute(*db,
                   "PRAGMA busy_timeout = 10000; PRAGMA journal_mode = WAL;"
                   "PRAGMA synchronous = NORMAL; PRAGMA wal_autocheckpoint = 50000;"
                   "PRAGMA journal_size_limit = 262144; PRAGMA secure_delete = FAST",
                   err);
}

static int set_up(struct catalog *catalog, const char *path, struct error *err)
{
    if (connect_to(path, &catalog->db, err) < 0 || migrate(catalog->db, err) < 0)
        return -1;
    for (enum query query = 0; query < QUERY_COUNT; query++) {
        if (prepare(catalog, query, err) < 0)
            return -1;
    }
    AUTO_FREE char *log = xasprintf("%s-wal", path);
    if ((catalog->log = open(log, O_RDONLY | O_CLOEXEC)) < 0)
        return error_system(err, errno, "open its log");
    return connect_to(path, &catalog->sync_db, err);
}

struct catalog *catalog_open(const char *data_dir, struct error *err)
{
    AUTO_FREE char *path = xasprintf("%s/catalog.db", data_dir);
    struct catalog *catalog = xcalloc(1, sizeof(*catalog));
    catalog->log = -1;
    if (set_up(catalog, path, err) < 0) {
        error_wrap(err, "open %s", path);
        catalog_close(catalog);
        return NULL;
    }
    return catalog;
}

void catalog_close(struct catalog *catalog)
{
    if (!catalog)
        return;
    for (enum query query = 0; query < QUERY_COUNT; query++)
        sqlite3_finalize(catalog->statements[query]);
    close_fd(&catalog->log);
    sqlite3_close(catalog->sync_db);
    sqlite3_close(catalog->db);
    free(catalog);
}
