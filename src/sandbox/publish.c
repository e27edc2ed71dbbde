/*
 * A sandbox in the remote: its capture, its record, and the folder of its commands' output. It is
 * published when it pauses, and when a snapshot of it has been. The entry stays while it runs on,
 * as the last state that would survive this node, and goes when it ends.
 */
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/file.h"
#include "base/memory.h"
#include "sandbox/internal.h"

#define SANDBOX_ENTRIES "sandboxes/"

/* The attachment is a run of these, each followed by its bytes. A file's holes are left out. */
struct piece {
    char name[64];
    uint64_t file_size;
    uint64_t offset;
    uint64_t len;
};

static char *key_of(const char *id)
{
    return xasprintf(SANDBOX_ENTRIES "%s", id);
}

static int pack_file(int dir, const char *name, struct buffer *out, struct error *err)
{
    AUTO_CLOSE int fd = openat(dir, name, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return error_system(err, errno, "open %s", name);
    struct piece piece = { .file_size = lseek(fd, 0, SEEK_END) };
    TEXT_COPY(piece.name, name);
    do {
        off_t start = lseek(fd, (off_t)(piece.offset + piece.len), SEEK_DATA);
        piece.offset = start < 0 ? piece.file_size : (uint64_t)start;
        piece.len = start < 0 ? 0 : lseek(fd, start, SEEK_HOLE) - start;
        buffer_append(out, &piece, sizeof(piece));
        if (pread_all(fd, buffer_reserve(out, piece.len), piece.len, piece.offset) < 0)
            return error_system(err, errno, "read %s", name);
        buffer_commit(out, piece.len);
    } while (piece.offset + piece.len < piece.file_size);
    return 0;
}

static int pack_output(const struct sandbox *sandbox, struct buffer *out, struct error *err)
{
    AUTO_FREE char *path = sandbox_folder(sandbox);
    AUTO_CLOSE int dir = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (dir < 0)
        return errno == ENOENT ? 0 : error_system(err, errno, "open %s", path);
    AUTO_STRINGS struct strings names = { 0 };
    int result = list_folder(dir, ".", &names, err);
    for (size_t i = 0; result == 0 && i < names.count; i++)
        result = pack_file(dir, names.items[i], out, err);
    return result;
}

static int unpack_output(const struct sandbox *sandbox, struct buffer *pieces, struct error *err)
{
    AUTO_FREE char *path = sandbox_folder(sandbox);
    AUTO_CLOSE int dir = remove_tree(path, err) < 0 ? -1 : open_folder(path, 0700, err);
    if (dir < 0)
        return -1;
    for (struct piece piece; pieces->len >= sizeof(piece); buffer_consume(pieces, piece.len)) {
        memcpy(&piece, pieces->data, sizeof(piece));
        buffer_consume(pieces, sizeof(piece));
        if (piece.len > pieces->len || piece.name[sizeof(piece.name) - 1] ||
            strchr(piece.name, '/'))
            return error_set(err, ERROR_INTERNAL, "its output in the remote is damaged");
        AUTO_CLOSE int fd = openat(dir, piece.name, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
        if (fd < 0 || ftruncate(fd, (off_t)piece.file_size) < 0 ||
            pwrite_all(fd, pieces->data, piece.len, piece.offset) < 0)
            return error_system(err, errno, "write %s/%s", path, piece.name);
    }
    return 0;
}

/* The record as another node would take it up. */
static json_t *describe(const struct sandbox *sandbox)
{
    struct sandbox_record record = sandbox->record;
    record.output_stale |= !record.paused; /* its folder has moved on since the capture */
    record.paused = true;
    record.paused_at = 0;
    record.residency = RESIDENCY_STORED;
    record.machine = NULL;
    *record.flushed = *record.published = '\0';
    return catalog_export_sandbox(&record);
}

static int mark_published(struct sandbox *sandbox, const struct snapshot *snapshot,
                          struct error *err)
{
    AUTO_TURN struct sandbox *turn = turn_take(sandbox, err);
    if (!turn)
        return -1;
    if (text_equal(sandbox->record.published, snapshot->id))
        return 0;
    {
        LOCK(&sandbox->lock);
        TEXT_COPY(sandbox->record.published, snapshot->id);
    }
    return lifecycle_save(sandbox, err);
}

static int publish(struct sandbox *sandbox, const char *key, struct error *err)
{
    struct publisher *publisher = sandbox->fleet->config.publisher;
    AUTO_TURN struct sandbox *turn = turn_take(sandbox, err);
    if (!turn)
        return -1;
    const struct sandbox_record *now = &sandbox->record;
    if (!sandbox->latest || (!now->paused && !text_equal(now->snapshot, sandbox->shared)))
        return 0;

    AUTO_SNAPSHOT struct snapshot *snapshot = snapshot_hold(sandbox->latest);
    AUTO_JSON json_t *record = describe(sandbox);
    char version[VERSION_SIZE];
    publisher_version_of(record, version);
    AUTO_BUFFER struct buffer output = { 0 };
    if (now->paused && !publisher_has(publisher, key, version) &&
        pack_output(sandbox, &output, err) < 0)
        return -1;
    turn_end(&turn);

    struct remote_order order = { key, NULL, version, record, snapshot->id, &output };
    return publisher_put(publisher, order, err) < 0 ? -1 : mark_published(sandbox, snapshot, err);
}

static int update(void *context, const char *key, struct error *err)
{
    struct fleet *fleet = context;
    AUTO_SANDBOX struct sandbox *sandbox = fleet_find(fleet, text_after(key, SANDBOX_ENTRIES));
    if (sandbox && publish(sandbox, key, err) == 0)
        return 0;
    if (sandbox && err->kind != ERROR_NOT_FOUND)
        return -1;
    if (sandbox) {
        LOCK(&sandbox->lock);
        if (sandbox->record.residency != RESIDENCY_ENDED)
            return -1;
    }
    return publisher_withdraw(fleet->config.publisher, key, false, err);
}

void publish_plan(struct fleet *fleet, const struct sandbox_record *record)
{
    struct publisher *publisher = fleet->config.publisher;
    if (!publisher)
        return;
    AUTO_FREE char *key = key_of(record->id);
    if (record->residency == RESIDENCY_ENDED ? publisher_knows(publisher, key) : record->paused)
        publisher_touch(publisher, key);
}

static void plan_one(void *fleet, struct sandbox *sandbox)
{
    LOCK(&sandbox->lock);
    publish_plan(fleet, &sandbox->record);
}

void publish_open(struct fleet *fleet)
{
    struct publisher *publisher = fleet->config.publisher;
    if (!publisher)
        return;
    publisher_set_owner(publisher, SANDBOX_ENTRIES, update, fleet);
    fleet_each(fleet, 1, plan_one, fleet);
    AUTO_STRINGS struct strings keys = { 0 };
    publisher_keys(publisher, SANDBOX_ENTRIES, &keys);
    for (size_t i = 0; i < keys.count; i++)
        publisher_touch(publisher, keys.items[i]);
}

struct publisher *fleet_publisher(struct fleet *fleet)
{
    return fleet->config.publisher;
}

void fleet_snapshot_published(struct fleet *fleet, const char *id, const struct snapshot *snapshot)
{
    struct error ignored; /* it has ended, or has better things to do */
    AUTO_SANDBOX struct sandbox *sandbox = fleet_find(fleet, id);
    AUTO_TURN struct sandbox *turn = sandbox ? turn_take(sandbox, &ignored) : NULL;
    if (!turn || sandbox->latest != snapshot)
        return;
    TEXT_COPY(sandbox->shared, snapshot->id);
    AUTO_FREE char *key = key_of(id);
    publisher_touch(fleet->config.publisher, key);
}

static int take_up(struct fleet *fleet, const char *id, const char *key, struct error *err)
{
    struct publisher *publisher = fleet->config.publisher;
    AUTO_SANDBOX struct sandbox *present = fleet_find(fleet, id);
    if (present || publisher_knows(publisher, key))
        return error_set(err, ERROR_CONFLICT, "sandbox \"%s\" is this node's already", id);
    AUTO_JSON json_t *entry = store_remote_get(fleet->config.store, key, err);
    if (!entry && (err->kind == ERROR_NOT_FOUND || err->kind == ERROR_INVALID))
        return error_set(err, ERROR_NOT_FOUND, "the remote has no sandbox \"%s\"", id);
    if (!entry)
        return -1;
    AUTO_RECORD struct sandbox_record record = { 0 };
    catalog_import_sandbox(json_object_get(entry, "record"), &record);
    if (!text_equal(record.id, id) || record.residency != RESIDENCY_STORED || !record.paused)
        return error_set(err, ERROR_INTERNAL, "the record of sandbox \"%s\" is damaged", id);

    AUTO_BUFFER struct buffer output = { 0 };
    AUTO_SANDBOX struct sandbox *sandbox = sandbox_new(fleet, &record);
    if (!(sandbox->latest = publisher_adopt(publisher, key, entry, &output, err)))
        return -1;
    TEXT_COPY(sandbox->record.snapshot, sandbox->latest->id);
    sandbox->record.paused_at = clock_wall();
    /* Now, and as this node's: the one that it came from must not be able to withdraw it. */
    AUTO_JSON json_t *ours = describe(sandbox);
    char version[VERSION_SIZE];
    publisher_version_of(ours, version);
    struct remote_order order = { key, NULL, version, ours, sandbox->latest->id, &output };
    TEXT_COPY(sandbox->record.published, sandbox->latest->id);
    if (store_remote_publish(fleet->config.store, &order, err) < 0 ||
        unpack_output(sandbox, &output, err) < 0 ||
        catalog_put_sandbox(fleet->config.catalog, &sandbox->record, err) < 0)
        return -1;
    events_enroll(sandbox, HAPPENED_FOUND);
    return publisher_note(publisher, key, version, err);
}

int fleet_recover(struct fleet *fleet, const char *id, struct error *err)
{
    struct publisher *publisher = fleet->config.publisher;
    if (!publisher)
        return error_set(err, ERROR_CONFLICT, "recovering a sandbox needs store.remote");
    AUTO_FREE char *key = key_of(id);
    if (publisher_claim(publisher, key, err) < 0)
        return -1;
    int result = take_up(fleet, id, key, err);
    publisher_release(publisher, key);
    return result;
}

json_t *fleet_store_status(struct fleet *fleet, struct error *err)
{
    json_t *status = store_cache_status(fleet->config.store, 50 * SECOND, err);
    struct publisher *publisher = fleet->config.publisher;
    if (status)
        json_object_set_new(status, "remote",
                            publisher ? publisher_report(publisher) : json_null());
    return status;
}
