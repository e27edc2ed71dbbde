#include "entry.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "accounts.h"
#include "base/clock.h"
#include "base/memory.h"
#include "base/text.h"

#define METADATA_PREFIX "user.e2b."
#define METADATA_VALUE_LIMIT (4 * KiB)

/* So many of the largest pairs still fit a message. */
#define METADATA_COUNT_LIMIT 512

static char attribute_names[XATTR_LIST_MAX];

static void add_name(struct message_writer writer, uint8_t tag, const char *name, uint32_t id)
{
    char number[sizeof("4294967295")];
    if (!name)
        snprintf(number, sizeof(number), "%u", id);
    message_add_text(writer, tag, name ? name : number);
}

static void add_link(struct message_writer writer, const char *path)
{
    char target[PATH_MAX];
    if (!realpath(path, target)) {
        ssize_t len = readlink(path, target, sizeof(target) - 1);
        target[MAX(len, 0)] = '\0';
    }
    message_add_text(writer, FIELD_LINK_TARGET, target);

    struct stat status;
    if (stat(path, &status) == 0)
        message_add_number(writer, FIELD_TARGET_MODE, status.st_mode);
}

/* The names of the metadata among the first len bytes of attribute_names, one by one. */
static const char *next_metadata_name(ssize_t len, ssize_t *cursor)
{
    while (*cursor < len) {
        const char *name = attribute_names + *cursor;
        *cursor += (ssize_t)strlen(name) + 1;
        if (text_after(name, METADATA_PREFIX))
            return name;
    }
    return NULL;
}

/* Leaves out what key=value text cannot carry, which only the guest's own programs can set. */
static void add_metadata(struct message_writer writer, const char *path)
{
    ssize_t len = llistxattr(path, attribute_names, sizeof(attribute_names));
    ssize_t cursor = 0;
    const char *name;
    for (int i = 0; i < METADATA_COUNT_LIMIT && (name = next_metadata_name(len, &cursor)); i++) {
        char pair[XATTR_NAME_MAX + METADATA_VALUE_LIMIT + sizeof("=")];
        char *value = stpcpy(stpcpy(pair, text_after(name, METADATA_PREFIX)), "=");
        ssize_t value_len = lgetxattr(path, name, value, METADATA_VALUE_LIMIT);
        if (value_len < 0 || strchr(name, '=') || memchr(value, '\0', value_len))
            continue;
        value[value_len] = '\0';
        message_add_text(writer, FIELD_METADATA, pair);
    }
}

void entry_add_modified(struct message_writer writer, const struct stat *status)
{
    int64_t limit = INT64_MAX / SECOND - 1;
    int64_t seconds = MAX(MIN(status->st_mtim.tv_sec, limit), -limit);
    message_add_number(writer, FIELD_MODIFIED, seconds * SECOND + status->st_mtim.tv_nsec);
}

int entry_add(struct message_writer writer, const char *path)
{
    struct stat status;
    if (lstat(path, &status) < 0)
        return -1;
    message_add_text(writer, FIELD_PATH, path);
    message_add_number(writer, FIELD_MODE, status.st_mode);
    message_add_number(writer, FIELD_SIZE, status.st_size);
    entry_add_modified(writer, &status);
    add_name(writer, FIELD_OWNER, accounts_user_name(status.st_uid), status.st_uid);
    add_name(writer, FIELD_GROUP, accounts_group_name(status.st_gid), status.st_gid);
    if (S_ISLNK(status.st_mode))
        add_link(writer, path);
    else
        add_metadata(writer, path);
    return 0;
}

int entry_reply(struct request *request, const char *path, struct error *err)
{
    accounts_refresh();
    struct message_writer reply = reply_begin(REPLY_ENTRY);
    if (entry_add(reply, path) < 0)
        return error_system(err, errno == ENOTDIR ? ENOENT : errno, "%s", path);
    reply_send(request, reply);
    return PROGRESS_DONE;
}

int entry_replace_metadata(int fd, const struct message *message, struct error *err)
{
    ssize_t len = flistxattr(fd, attribute_names, sizeof(attribute_names));
    ssize_t old = 0;
    for (const char *name; (name = next_metadata_name(len, &old));) {
        if (fremovexattr(fd, name) < 0 && errno != ENODATA)
            return error_system(err, errno, "remove the attribute %s", name);
    }

    size_t cursor = 0;
    for (const char *pair; (pair = message_next_text(message, FIELD_METADATA, &cursor));) {
        const char *equals = strchrnul(pair, '=');
        const char *value = *equals ? equals + 1 : "";
        AUTO_FREE char *name = xasprintf(METADATA_PREFIX "%.*s", (int)(equals - pair), pair);
        if (fsetxattr(fd, name, value, strlen(value), 0) < 0)
            return error_system(err, errno, "set the attribute %s", name);
    }
    return 0;
}
