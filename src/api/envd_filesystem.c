/* envd's filesystem.Filesystem service. */
#include <limits.h>
#include <sys/stat.h>

#include "api/envd_call.h"
#include "base/memory.h"
#include "service/files.h"

#define PATH_FIELD(field_name)                     \
    {                                              \
        field_name, KIND_TEXT, .max = PATH_MAX - 1 \
    }

const struct field path_fields[] = { PATH_FIELD("path"), { 0 } };
const struct field move_fields[] = {
    { "source", KIND_TEXT, .max = PATH_MAX - 1, .required = true },
    { "destination", KIND_TEXT, .max = PATH_MAX - 1, .required = true },
    { 0 },
};
const struct field list_dir_fields[] = {
    PATH_FIELD("path"),
    { "depth", KIND_INTEGER, .max = UINT32_MAX },
    { 0 },
};
const struct field watch_fields[] = {
    PATH_FIELD("path"),
    { "recursive", KIND_FLAG },
    { "includeEntry", KIND_FLAG },
    { "allowNetworkMounts", KIND_FLAG }, /* no kind of mount is ever refused */
    { 0 },
};
const struct field watcher_fields[] = { { "watcherId", KIND_TEXT, .max = NAME_MAX }, { 0 } };

#define PERMISSIONS_SIZE sizeof("drwxr-xr-x")

/* As ls shows a mode. */
static const char *format_permissions(uint32_t mode, char out[PERMISSIONS_SIZE])
{
    out[0] = "?pc?d?b?-?l?s???"[(mode & S_IFMT) >> 12];
    for (int bit = 0; bit < 9; bit++)
        out[1 + bit] = "-rwx"[mode & (S_IRUSR >> bit) ? 1 + bit % 3 : 0];
    if (mode & S_ISUID)
        out[3] = "Ss"[out[3] == 'x'];
    if (mode & S_ISGID)
        out[6] = "Ss"[out[6] == 'x'];
    if (mode & S_ISVTX)
        out[9] = "Tt"[out[9] == 'x'];
    out[10] = '\0';
    return out;
}

/* SDKs hide an entry that has no type, so a pipe or a device counts as a file. */
static const char *type_name(uint32_t mode)
{
    if (S_ISDIR(mode))
        return "FILE_TYPE_DIRECTORY";
    return S_ISLNK(mode) ? "FILE_TYPE_SYMLINK" : "FILE_TYPE_FILE";
}

static json_t *entry_view(const struct file_entry *entry)
{
    uint32_t mode = entry->link_target && entry->target_mode ? entry->target_mode : entry->mode;
    char permissions[PERMISSIONS_SIZE];
    char modified[RFC3339_SIZE];
    json_t *view =
        json_pack("{so so ss so si ss so so ss}", "name", json_text(envd_file_name(entry->path)),
                  "path", json_text(entry->path), "type", type_name(mode), "size",
                  json_sprintf("%ju", (uintmax_t)entry->size), "mode", (int)(mode & ACCESSPERMS),
                  "permissions", format_permissions(entry->mode, permissions), "owner",
                  json_text(entry->owner), "group", json_text(entry->group), "modifiedTime",
                  clock_format(entry->modified, modified));
    if (entry->metadata.count)
        json_object_set_new(view, "metadata", envd_pairs(&entry->metadata));
    if (entry->link_target) {
        json_object_set_new(view, "isSymlink", json_true());
        json_object_set_new(view, "symlinkTarget", json_text(entry->link_target));
    }
    return view;
}

static void reply_with_entry(void *call, const struct file_entry *entry)
{
    envd_reply(call, json_pack("{so}", "entry", entry_view(entry)));
}

static struct entry_receiver as_reply(struct envd_call *call)
{
    return (struct entry_receiver){ reply_with_entry, call };
}

static const char *text_of(const struct envd_call *call, const char *name)
{
    return json_get_text(call->message, name, "");
}

int envd_stat(struct envd_call *call, struct error *err)
{
    return service_stat(call->service, &call->visitor, text_of(call, "path"), as_reply(call), err);
}

int envd_make_dir(struct envd_call *call, struct error *err)
{
    return service_make_folder(call->service, &call->visitor, text_of(call, "path"), as_reply(call),
                               err);
}

int envd_move(struct envd_call *call, struct error *err)
{
    return service_move(call->service, &call->visitor, text_of(call, "source"),
                        text_of(call, "destination"), as_reply(call), err);
}

int envd_remove(struct envd_call *call, struct error *err)
{
    /* An empty path means the home, which nobody removes on purpose that way. */
    if (!*text_of(call, "path"))
        return error_set(err, ERROR_INVALID, "\"path\" is required");
    if (service_remove(call->service, &call->visitor, text_of(call, "path"), err) < 0)
        return -1;
    return envd_reply(call, json_object());
}

static void add_entry(void *list, const struct file_entry *entry)
{
    envd_list_add(list, entry_view(entry));
}

int envd_list_dir(struct envd_call *call, struct error *err)
{
    AUTO_BUFFER struct buffer list = { 0 };
    if (service_list_folder(call->service, &call->visitor, text_of(call, "path"),
                            field_integer(call->message, "depth", 0),
                            (struct entry_receiver){ add_entry, &list }, err) < 0)
        return -1;
    return envd_reply_list(call, "entries", &list, err);
}

/* Watches */

static struct watch_spec read_watch_spec(const struct envd_call *call)
{
    return (struct watch_spec){
        .path = text_of(call, "path"),
        .recursive = field_flag(call->message, "recursive", false),
        .with_entries = field_flag(call->message, "includeEntry", false),
    };
}

static json_t *change_view(enum file_change change, const char *name,
                           const struct file_entry *entry)
{
    static const char *const types[] = {
        [CHANGE_CREATE] = "EVENT_TYPE_CREATE", [CHANGE_WRITE] = "EVENT_TYPE_WRITE",
        [CHANGE_REMOVE] = "EVENT_TYPE_REMOVE", [CHANGE_RENAME] = "EVENT_TYPE_RENAME",
        [CHANGE_CHMOD] = "EVENT_TYPE_CHMOD",
    };
    return json_pack("{so ss so*}", "name", json_text(name), "type", types[change], "entry",
                     entry ? entry_view(entry) : NULL);
}

static void stream_change(void *stream, enum file_change change, const char *name,
                          const struct file_entry *entry)
{
    connect_add(stream, json_pack("{so}", "filesystem", change_view(change, name, entry)));
}

int envd_watch_dir(struct envd_call *call, struct error *err)
{
    struct connect_stream *stream = &call->stream;
    struct watch_spec spec = read_watch_spec(call);
    AUTO_TRANSFER struct transfer watch = { 0 };
    if (service_watch(call->service, &call->visitor, &spec, &watch, err) < 0)
        return -1;

    connect_add(stream, json_pack("{s{}}", "start"));
    struct change_receiver receiver = { stream_change, stream };
    while (connect_check_deadline(stream, err) == 0 && connect_flush(stream, err) == 0) {
        if (files_watch_next(&watch.errand, connect_wait_until(stream), receiver, err) == 0)
            continue;
        if (err->kind != ERROR_TIMEOUT)
            break;
        connect_add(stream, json_pack("{s{}}", "keepalive"));
    }
    return -1;
}

int envd_create_watcher(struct envd_call *call, struct error *err)
{
    struct watch_spec spec = read_watch_spec(call);
    AUTO_FREE char *id = service_create_watcher(call->service, &call->visitor, &spec, err);
    return id ? envd_reply(call, json_pack("{so}", "watcherId", json_text(id))) : -1;
}

static void list_change(void *list, enum file_change change, const char *name,
                        const struct file_entry *entry)
{
    envd_list_add(list, change_view(change, name, entry));
}

int envd_get_watcher_events(struct envd_call *call, struct error *err)
{
    AUTO_BUFFER struct buffer list = { 0 };
    if (service_poll_watcher(call->service, &call->visitor, text_of(call, "watcherId"),
                             (struct change_receiver){ list_change, &list }, err) < 0)
        return -1;
    return envd_reply_list(call, "events", &list, err);
}

int envd_remove_watcher(struct envd_call *call, struct error *err)
{
    if (service_remove_watcher(call->service, &call->visitor, text_of(call, "watcherId"), err) < 0)
        return -1;
    return envd_reply(call, json_object());
}
