/* Layers are written here, by the process that can read their data, under ids the store holds. */
#include "store/client.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/failpoint.h"
#include "base/file.h"
#include "base/log.h"
#include "base/memory.h"
#include "store/client_internal.h"
#include "store/layer.h"
#include "store/layout.h"
#include "store/pack.h"
#include "store/parts.h"
#include "store/process.h"
#include "store/protocol.h"
#include "store/ublk_cache.h"

#define CALL_TIMEOUT (60 * SECOND)
#define FLUSH_TIMEOUT (1800 * SECOND)
#define RESTART_PATIENCE (20 * SECOND)
#define RESTART_POLL_INTERVAL (2 * MILLISECOND)
#define DELETE_TRIES 3

/* A layer of memory that is still being written, and the connection that has reserved it. */
struct draft {
    int connection;
    struct pack pack;
};

struct store *store_attach(const char *data_dir, const char *program, struct error *err)
{
    struct store *store = xmalloc(sizeof(*store));
    *store = (struct store){ .program = xstrdup(program),
                             .pidfd = -1,
                             .halted = eventfd(0, EFD_CLOEXEC) };
    store->dir = process_open_data_dir(data_dir, &store->path, err);
    if (store->dir >= 0)
        store->pidfd = process_ensure(store->dir, store->path, program, err);
    if (store->pidfd < 0) {
        store_detach(store);
        return NULL;
    }
    return store;
}

void store_detach(struct store *store)
{
    if (!store)
        return;
    if (store->pidfd >= 0)
        process_reap(store->pidfd);
    close_fd(&store->pidfd);
    close_fd(&store->halted);
    close_fd(&store->dir);
    free(store->path);
    free(store->program);
    buffer_free(&store->settings);
    free(store);
}

int store_exit_fd(struct store *store)
{
    return store->pidfd;
}

static int send_settings(struct store *store, struct error *err)
{
    struct request request = { .operation = OPERATION_CONFIGURE };
    AUTO_CLOSE int fd = protocol_connect(store->dir, err);
    if (fd < 0)
        return -1;
    return protocol_call(fd, &request, &store->settings, NULL, deadline_in(FLUSH_TIMEOUT), err);
}

int store_configure(struct store *store, const json_t *settings, struct error *err)
{
    buffer_clear(&store->settings);
    json_append(&store->settings, settings);
    return send_settings(store, err);
}

void store_set_watched(struct store *store, bool watched)
{
    store->care = watched ? STORE_WATCHED : STORE_UNWATCHED;
}

static int replace_process(struct store *store, struct error *err)
{
    process_reap(store->pidfd);
    AUTO_CLOSE int pidfd = process_ensure(store->dir, store->path, store->program, err);
    if (pidfd < 0)
        return -1;
    if (dup3(pidfd, store->pidfd, O_CLOEXEC) < 0)
        return error_system(err, errno, "watch the store");
    return store->settings.len ? send_settings(store, err) : 0;
}

int store_restart(struct store *store, struct error *err)
{
    enum store_care before = atomic_exchange(&store->care, STORE_RESTARTING);
    int result = replace_process(store, err);
    store->care = before;
    return result;
}

int store_connect(struct store *store, struct error *err)
{
    for (int64_t deadline = deadline_in(RESTART_PATIENCE);; clock_sleep(RESTART_POLL_INTERVAL)) {
        AUTO_CLOSE int fd = protocol_connect(store->dir, err);
        enum store_care care = store->care;
        if (fd >= 0 && care != STORE_RESTARTING)
            return take_fd(&fd);
        if (fd < 0 && (care == STORE_UNWATCHED || err->kind != ERROR_DISCONNECTED))
            return -1;
        if (clock_now() > deadline)
            return error_set(err, ERROR_TIMEOUT, "the store has died, and the next is not ready");
    }
}

/* Puts the names, of which either may be NULL, into the request, and gives a connection for it. */
static int begin(struct store *store, struct request *request, const char *slot,
                 const char *snapshot, struct error *err)
{
    if ((slot && protocol_check_name("slot", slot, err) < 0) ||
        (snapshot && protocol_check_name("snapshot", snapshot, err) < 0))
        return -1;
    TEXT_COPY(request->slot, slot ? slot : "");
    TEXT_COPY(request->snapshot, snapshot ? snapshot : "");
    return store_connect(store, err);
}

static int call(struct store *store, struct request request, const char *slot, const char *snapshot,
                struct buffer *answer, struct error *err)
{
    AUTO_CLOSE int fd = begin(store, &request, slot, snapshot, err);
    int64_t timeout = request.operation == OPERATION_FLUSH ? FLUSH_TIMEOUT : CALL_TIMEOUT;
    return fd < 0 ? -1 : protocol_call(fd, &request, NULL, answer, deadline_in(timeout), err);
}

/* A request with no body, on a connection that has more of them. */
static int ask(int connection, struct request request, enum operation operation,
               struct buffer *answer, struct error *err)
{
    request.operation = operation;
    return protocol_call(connection, &request, NULL, answer, deadline_in(CALL_TIMEOUT), err);
}

/* Gives the empty file of a layer that the store removes unless this connection commits it. */
static int reserve_layer(struct store *store, int connection, struct error *err)
{
    AUTO_BUFFER struct buffer id = { 0 };
    if (ask(connection, (struct request){ 0 }, OPERATION_RESERVE_LAYER, &id, err) < 0)
        return -1;
    AUTO_FREE char *file = xasprintf(LAYERS_FOLDER "/%s", buffer_text(&id));
    return layer_create_file(store->dir, file, err);
}

/* Waits until the reserved layers are gone: on a full disk the next call needs their space. */
static int abandon(int connection)
{
    struct error ignored;
    ask(connection, (struct request){ 0 }, OPERATION_PING, NULL, &ignored);
    return -1;
}

/* A store that died may have made the snapshot first, and nobody would ever delete it. */
static int make_snapshot(struct store *store, int connection, const struct request *request,
                         const struct buffer *body, struct error *err)
{
    if (protocol_call(connection, request, body, NULL, deadline_in(CALL_TIMEOUT), err) == 0)
        return 0;
    if (err->kind == ERROR_DISCONNECTED)
        store_delete(store, request->snapshot, &(struct error){ 0 });
    return -1;
}

static int commit(struct store *store, int connection, const struct request *request,
                  const struct snapshot_parts *parts, struct error *err)
{
    AUTO_BUFFER struct buffer body = { 0 };
    parts_encode(parts, &body);
    return make_snapshot(store, connection, request, &body, err);
}

static int write_image(struct store *store, int connection, const char *image, uint64_t size,
                       struct error *err)
{
    AUTO_CLOSE int layer = reserve_layer(store, connection, err);
    return layer < 0 ? -1 : pack_image(layer, image, size, err);
}

int store_import(struct store *store, const char *snapshot, const char *disk_image,
                 uint64_t disk_size, const char *tools_image, const struct snapshot_parts *parts,
                 struct error *err)
{
    if (protocol_check_size("disk", disk_size, err) < 0)
        return -1;
    struct request request = { .operation = OPERATION_IMPORT, .size = disk_size };
    AUTO_CLOSE int connection = begin(store, &request, NULL, snapshot, err);
    if (connection < 0)
        return -1;
    if (write_image(store, connection, disk_image, disk_size, err) < 0 ||
        write_image(store, connection, tools_image, STORE_TOOLS_SIZE, err) < 0)
        return abandon(connection);
    return commit(store, connection, &request, parts, err);
}

int store_derive(struct store *store, const char *snapshot, const char *disk_of, uint64_t disk_size,
                 const char *tools_of, const struct snapshot_parts *parts, struct error *err)
{
    struct request request = { .operation = OPERATION_DERIVE, .size = disk_size };
    TEXT_COPY(request.disk_of, disk_of ?: "");
    TEXT_COPY(request.tools_of, tools_of ?: "");
    AUTO_CLOSE int connection = begin(store, &request, NULL, snapshot, err);
    return connection < 0 ? -1 : commit(store, connection, &request, parts, err);
}

int store_amend(struct store *store, const char *snapshot, const char *original,
                const struct snapshot_parts *parts, struct error *err)
{
    struct request request = { .operation = OPERATION_AMEND };
    TEXT_COPY(request.disk_of, original);
    AUTO_CLOSE int connection = begin(store, &request, NULL, snapshot, err);
    return connection < 0 ? -1 : commit(store, connection, &request, parts, err);
}

int store_import_foreign(struct store *store, const char *snapshot, const json_t *description,
                         uint64_t disk_size, const struct snapshot_parts *parts, struct error *err)
{
    struct request request = { .operation = OPERATION_IMPORT_FOREIGN, .size = disk_size };
    AUTO_CLOSE int connection = begin(store, &request, NULL, snapshot, err);
    if (connection < 0)
        return -1;
    AUTO_BUFFER struct buffer body = { 0 };
    json_append(&body, description);
    buffer_append(&body, "", 1);
    parts_encode(parts, &body);
    return make_snapshot(store, connection, &request, &body, err);
}

int store_read_parts(struct store *store, const char *snapshot, struct snapshot_parts *out,
                     struct error *err)
{
    AUTO_BUFFER struct buffer answer = { 0 };
    if (call(store, (struct request){ OPERATION_READ_PARTS }, NULL, snapshot, &answer, err) < 0)
        return -1;
    if (!parts_decode(answer.data, answer.len, out))
        return error_set(err, ERROR_INTERNAL, "the store sent malformed parts of %s", snapshot);
    return 0;
}

int store_flush(struct store *store, const char *snapshot, struct error *err)
{
    return call(store, (struct request){ OPERATION_FLUSH }, NULL, snapshot, NULL, err);
}

int store_delete(struct store *store, const char *snapshot, struct error *err)
{
    for (int tries = 1;; tries++) {
        if (call(store, (struct request){ OPERATION_DELETE }, NULL, snapshot, NULL, err) == 0)
            return 0;
        if (err->kind != ERROR_DISCONNECTED || tries == DELETE_TRIES)
            return -1;
    }
}

/* A call that answers with names, and may be given some. */
static int exchange(struct store *store, enum operation operation, const struct buffer *body,
                    struct buffer *answer, struct error *err)
{
    AUTO_CLOSE int fd = protocol_connect(store->dir, err);
    if (fd < 0)
        return -1;
    return protocol_call(fd, &(struct request){ operation }, body, answer,
                         deadline_in(CALL_TIMEOUT), err);
}

static int list(struct store *store, enum operation operation, const struct strings *given,
                struct strings *out, struct error *err)
{
    AUTO_BUFFER struct buffer body = { 0 };
    AUTO_BUFFER struct buffer answer = { 0 };
    if (given)
        protocol_encode_list(given, &body);
    if (exchange(store, operation, &body, &answer, err) < 0)
        return -1;
    protocol_decode_list(&answer, out);
    return 0;
}

int store_find_unshared(struct store *store, const struct strings *names, struct strings *out,
                        struct error *err)
{
    return list(store, OPERATION_FIND_UNSHARED, names, out, err);
}

int store_measure(struct store *store, const struct store_holdings *holdings, uint64_t *out,
                  struct error *err)
{
    AUTO_JSON json_t *order = json_pack("{sO sO sO}", "snapshots", holdings->snapshots, "slots",
                                        holdings->slots, "shared", holdings->shared);
    AUTO_BUFFER struct buffer body = { 0 };
    AUTO_BUFFER struct buffer answer = { 0 };
    json_append(&body, order);
    if (exchange(store, OPERATION_MEASURE, &body, &answer, err) < 0)
        return -1;
    if (answer.len != sizeof(*out))
        return error_set(err, ERROR_INTERNAL, "the store's answer is malformed");
    memcpy(out, answer.data, sizeof(*out));
    return 0;
}

int store_list_snapshots(struct store *store, struct strings *out, struct error *err)
{
    return list(store, OPERATION_LIST_SNAPSHOTS, NULL, out, err);
}

int store_list_damaged(struct store *store, struct strings *out, struct error *err)
{
    return list(store, OPERATION_LIST_DAMAGED, NULL, out, err);
}

int store_list_slots(struct store *store, struct strings *out, struct error *err)
{
    return list(store, OPERATION_LIST_SLOTS, NULL, out, err);
}

static char *slot_folder(const struct store *store, const char *slot)
{
    return xasprintf("%s/" MOUNT_FOLDER "/%s", store->path, slot);
}

int store_slot_open(struct store *store, const char *slot, uint64_t disk_size, char **folder,
                    struct error *err)
{
    struct request request = { .operation = OPERATION_SLOT_OPEN, .size = disk_size };
    if (call(store, request, slot, NULL, NULL, err) < 0)
        return -1;
    *folder = slot_folder(store, slot);
    return 0;
}

static int attach_device(struct store *store, const char *slot, struct buffer *device,
                         struct error *err)
{
    return call(store, (struct request){ OPERATION_DEVICE_ATTACH }, slot, NULL, device, err);
}

static int try_ublk(struct store *store, struct error *err)
{
    char slot[ID_SIZE];
    random_id(slot);
    AUTO_FREE char *folder = NULL;
    if (store_slot_open(store, slot, STORE_PAGE_SIZE, &folder, err) < 0)
        return -1;
    int result = attach_device(store, slot, NULL, err);
    struct error ignored;
    call(store, (struct request){ OPERATION_SLOT_CLOSE }, slot, NULL, NULL, &ignored);
    return result;
}

int store_choose_block(struct store *store, enum store_block block, struct error *err)
{
    if (block != STORE_BLOCK_FUSE && try_ublk(store, err) < 0) {
        if (block == STORE_BLOCK_UBLK)
            return error_wrap(err, "store.block is ublk");
        log_info("guests' disks are FUSE files: %s", err->message);
        block = STORE_BLOCK_FUSE;
    }
    if (block != STORE_BLOCK_FUSE)
        log_info("guests' disks are ublk devices");
    store->block = block;
    return 0;
}

int store_slot_disk(struct store *store, const char *slot, char **path, struct error *err)
{
    AUTO_BUFFER struct buffer device = { 0 };
    if (store->block != STORE_BLOCK_FUSE && attach_device(store, slot, &device, err) < 0) {
        if (store->block == STORE_BLOCK_UBLK || err->kind != ERROR_EXHAUSTED)
            return -1;
        log_warn("the disk of slot %s is a FUSE file: %s", slot, err->message);
    }
    AUTO_FREE char *folder = slot_folder(store, slot);
    *path = device.len ? xstrdup(buffer_text(&device)) : xasprintf("%s/disk", folder);
    return 0;
}

int store_slot_bind(struct store *store, const char *slot, const char *snapshot, bool with_memory,
                    struct error *err)
{
    struct request request = { .operation = OPERATION_SLOT_BIND, .with_memory = with_memory };
    AUTO_BUFFER struct buffer device = { 0 };
    if (call(store, request, slot, snapshot, &device, err) < 0)
        return -1;
    return device.len ? ublk_cache_drop(buffer_text(&device), err) : 0;
}

/* Takes the connection, which must carry no other request until the draft is committed. */
static struct draft *draft_on(struct store *store, int connection, uint64_t memory_size,
                              const struct memory_changes *changes, struct error *err)
{
    AUTO_DRAFT struct draft *draft = xmalloc(sizeof(*draft));
    *draft = (struct draft){ connection, { reserve_layer(store, connection, err), memory_size } };
    if (draft->pack.fd < 0 || pack_add(&draft->pack, changes, err) < 0)
        return NULL;
    return take_pointer(&draft);
}

struct draft *store_draft_begin(struct store *store, uint64_t memory_size,
                                const struct memory_changes *changes, struct error *err)
{
    int connection = store_connect(store, err);
    return connection < 0 ? NULL : draft_on(store, connection, memory_size, changes, err);
}

void store_draft_end(struct draft *draft)
{
    if (!draft)
        return;
    close_fd(&draft->pack.fd);
    if (draft->connection >= 0)
        abandon(draft->connection);
    close_fd(&draft->connection);
    extents_free(&draft->pack.index);
    free(draft);
}

static int commit_draft(struct store *store, struct draft *draft, const struct request *request,
                        const struct snapshot_parts *parts, struct error *err)
{
    if (pack_finish(&draft->pack, err) < 0)
        return -1;
    FAILPOINT("capture.written");
    AUTO_CLOSE int connection = take_fd(&draft->connection);
    return commit(store, connection, request, parts, err);
}

static int catch_up(const struct memory_changes *changes, struct error *err)
{
    struct memory_changes rest = *changes;
    rest.ranges = ranges_items(&changes->recent);
    rest.count = ranges_count(&changes->recent);
    return pack_add(&changes->draft->pack, &rest, err);
}

/* Asked of the store, because the slot may be from a server with another choice of block. */
static int flush_device(int connection, const struct request *capture, struct error *err)
{
    AUTO_BUFFER struct buffer device = { 0 };
    if (ask(connection, *capture, OPERATION_DEVICE_FIND, &device, err) < 0)
        return -1;
    int cached = device.len ? ublk_cache_flush(buffer_text(&device), err) : 0;
    /* A direct writer hears of a write that fails. One behind the cache believes that it is done.
     */
    return cached > 0 ? ask(connection, *capture, OPERATION_DEVICE_CHECK, NULL, err) : cached;
}

int store_slot_check_writes(struct store *store, const char *slot, struct error *err)
{
    return call(store, (struct request){ OPERATION_DEVICE_CHECK }, slot, NULL, NULL, err);
}

int store_slot_capture(struct store *store, const char *slot, const char *snapshot,
                       uint64_t memory_size, const struct memory_changes *changes,
                       const struct snapshot_parts *parts, struct error *err)
{
    if (changes && changes->whole)
        memory_size = changes->whole;
    if (changes && protocol_check_size("memory", memory_size, err) < 0)
        return -1;
    struct request request = {
        .operation = OPERATION_SLOT_CAPTURE,
        .with_memory = changes != NULL,
        .basis = !changes              ? BASIS_CAPTURE
                 : changes->whole      ? BASIS_NOTHING
                 : changes->since_bind ? BASIS_BIND
                                       : BASIS_CAPTURE,
        .size = memory_size,
    };
    text_copy(request.author, ID_SIZE, parts->author ?: "");
    AUTO_CLOSE int connection = begin(store, &request, slot, snapshot, err);
    if (connection < 0 || flush_device(connection, &request, err) < 0)
        return -1;
    if (changes && changes->draft)
        return catch_up(changes, err) < 0
                   ? -1
                   : commit_draft(store, changes->draft, &request, parts, err);
    if (!changes || (changes->count == 0 && changes->freed.len == 0))
        return commit(store, connection, &request, parts, err);
    AUTO_DRAFT struct draft *draft =
        draft_on(store, take_fd(&connection), memory_size, changes, err);
    return draft ? commit_draft(store, draft, &request, parts, err) : -1;
}

int store_slot_health(struct store *store, const char *slot, int64_t deadline,
                      struct slot_health *out, struct error *err)
{
    struct request request = { .operation = OPERATION_SLOT_HEALTH };
    AUTO_BUFFER struct buffer answer = { 0 };
    TEXT_COPY(request.slot, slot);
    /* The next store would not know the slot, so none is waited for. */
    AUTO_CLOSE int connection = protocol_connect(store->dir, err);
    if (connection < 0 || protocol_call(connection, &request, NULL, &answer, deadline, err) < 0)
        return -1;
    if (answer.len != sizeof(*out))
        return error_set(err, ERROR_INVALID, "the store sent a malformed report of %s", slot);
    memcpy(out, answer.data, sizeof(*out));
    return 0;
}

int store_slot_close(struct store *store, const char *slot, struct error *err)
{
    struct request request = { 0 };
    AUTO_BUFFER struct buffer device = { 0 };
    AUTO_CLOSE int connection = begin(store, &request, slot, NULL, err);
    if (connection < 0 || ask(connection, request, OPERATION_SLOT_CLOSE, &device, err) < 0)
        return -1;
    /* Whoever still had it open would see the next guest's disk. */
    if (device.len && ublk_cache_is_abandoned(buffer_text(&device)) &&
        ask(connection, request, OPERATION_DEVICE_RECYCLE, NULL, err) < 0)
        return -1;
    /*
     * A failed look-up makes the kernel drop the folder's cached names and inodes. The store could
     * ask for that itself, but would wait for a lock that a caller of its own may hold, and if it
     * were killed then it could never exit.
     */
    AUTO_FREE char *folder = slot_folder(store, slot);
    (void)access(folder, F_OK);
    return 0;
}
