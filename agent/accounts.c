#include "accounts.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"

#define TABLE_SIZE_LIMIT (8 * MiB)
#define ID_LIMIT (UINT32_MAX - 1)

/* File times advance in ticks, so a file read within one of its last change may change unseen. */
#define TIMESTAMP_TICK (20 * MILLISECOND)

enum column {
    COLUMN_NAME = 0,
    COLUMN_ID = 2,
    COLUMN_USER_GID = 3,
    COLUMN_GROUP_MEMBERS = 3,
    COLUMN_USER_COMMENT = 4,
    COLUMN_USER_HOME = 5,
    COLUMN_COUNT = 7,
};

struct row {
    const char *columns[COLUMN_COUNT];
    uint32_t id;
};

struct table {
    const char *path;
    struct buffer text; /* cut into the rows' columns */
    struct row *rows;
    size_t count;
    struct stat loaded;
    bool trusted;
};

static struct table users = { .path = "/etc/passwd" };
static struct table groups = { .path = "/etc/group" };

static bool parse_id(const char *text, uint32_t *out)
{
    uint64_t id;
    if (!text_to_u64(text, ID_LIMIT, &id))
        return false;
    *out = (uint32_t)id;
    return true;
}

static void parse_rows(struct table *table)
{
    size_t capacity = 0;
    for (char *rest = (char *)table->text.data; rest;) {
        char *line = strsep(&rest, "\n");
        struct row row;
        for (size_t i = 0; i < COLUMN_COUNT; i++)
            row.columns[i] = line ? strsep(&line, ":") : "";
        if (row.columns[COLUMN_NAME][0] == '#' || !parse_id(row.columns[COLUMN_ID], &row.id))
            continue;
        if (table->count == capacity) {
            capacity = 2 * capacity + 32;
            table->rows = xreallocarray(table->rows, capacity, sizeof(row));
        }
        table->rows[table->count++] = row;
    }
}

static int64_t change_time(const struct stat *status)
{
    return status->st_ctim.tv_sec * SECOND + status->st_ctim.tv_nsec;
}

static void refresh(struct table *table)
{
    struct stat status;
    bool present = stat(table->path, &status) == 0 && S_ISREG(status.st_mode);
    if (present && table->trusted && status.st_ino == table->loaded.st_ino &&
        status.st_dev == table->loaded.st_dev && status.st_size == table->loaded.st_size &&
        change_time(&status) == change_time(&table->loaded))
        return;

    table->count = 0;
    table->trusted = false;
    buffer_clear(&table->text);
    int64_t now = clock_wall();
    struct error ignored;
    if (!present || file_read(AT_FDCWD, table->path, TABLE_SIZE_LIMIT, &table->text, &ignored) < 0)
        return;
    parse_rows(table);
    table->loaded = status;
    table->trusted = llabs(now - change_time(&status)) > TIMESTAMP_TICK;
}

static const struct row *row_with_id(const struct table *table, uint32_t id)
{
    for (size_t i = 0; i < table->count; i++) {
        if (table->rows[i].id == id)
            return &table->rows[i];
    }
    return NULL;
}

/* A number, and root, stand even without a row. */
static bool look_up(struct table *table, const char *text, uint32_t *id, const struct row **row)
{
    refresh(table);
    for (size_t i = 0; i < table->count; i++) {
        if (text_equal(table->rows[i].columns[COLUMN_NAME], text)) {
            *row = &table->rows[i];
            *id = (*row)->id;
            return true;
        }
    }
    *id = 0;
    if (!text_equal(text, "root") && !parse_id(text, id))
        return false;
    *row = row_with_id(table, *id);
    /* `USER 1000` means what it does in Docker, though an added account has taken that number. */
    if (*row && text_equal((*row)->columns[COLUMN_USER_COMMENT], ACCOUNT_ADDED))
        *row = NULL;
    return true;
}

int account_find(const char *who, struct account *out, struct error *err)
{
    AUTO_FREE char *user = xstrdup(who && *who ? who : "root");
    char *group = user;
    strsep(&group, ":");

    const struct row *row;
    *out = (struct account){ .home = "/", .group_chosen = group != NULL };
    if (!look_up(&users, user, &out->uid, &row))
        return error_set(err, ERROR_UNAUTHENTICATED, "invalid username: '%s'", user);
    if (row) {
        out->name = row->columns[COLUMN_NAME];
        if (row->columns[COLUMN_USER_HOME][0] == '/')
            out->home = row->columns[COLUMN_USER_HOME];
        if (!parse_id(row->columns[COLUMN_USER_GID], &out->gid))
            return error_set(err, ERROR_INVALID, "/etc/passwd gives '%s' no group", user);
    } else if (out->uid == 0) {
        out->name = "root";
        out->home = "/root";
    }
    if (group && !look_up(&groups, group, &out->gid, &row))
        return error_set(err, ERROR_UNAUTHENTICATED, "invalid group: '%s'", group);
    return 0;
}

static bool lists_member(const char *members, const char *name)
{
    for (const char *at = members; *at; at += *at == ',') {
        const char *after = text_after(at, name);
        if (after && (*after == ',' || *after == '\0'))
            return true;
        at = strchrnul(at, ',');
    }
    return false;
}

gid_t *account_groups(const struct account *account, size_t *count)
{
    size_t candidates = 0;
    if (account->name && !account->group_chosen) {
        refresh(&groups);
        candidates = groups.count;
    }
    gid_t *list = xcalloc(candidates + 1, sizeof(*list));
    *count = 0;
    list[(*count)++] = account->gid;
    for (size_t i = 0; i < candidates && *count < NGROUPS_MAX; i++) {
        const struct row *group = &groups.rows[i];
        if (group->id != account->gid &&
            lists_member(group->columns[COLUMN_GROUP_MEMBERS], account->name))
            list[(*count)++] = group->id;
    }
    return list;
}

void accounts_refresh(void)
{
    refresh(&users);
    refresh(&groups);
}

static const char *name_of(const struct table *table, uint32_t id)
{
    const struct row *row = row_with_id(table, id);
    return row ? row->columns[COLUMN_NAME] : NULL;
}

const char *accounts_user_name(uid_t uid)
{
    return name_of(&users, uid);
}

const char *accounts_group_name(gid_t gid)
{
    return name_of(&groups, gid);
}
