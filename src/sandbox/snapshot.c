#include "sandbox/snapshot.h"

#include "base/log.h"
#include "base/map.h"
#include "base/memory.h"
#include "base/thread.h"
#include "sandbox/internal.h"
#include "store/parts.h"

struct snapshots {
    struct store *store;
    struct strings inherited;

    pthread_mutex_t lock; /* all below, and each snapshot's holds */
    struct map held;
    bool keep_all;
};

struct snapshots *snapshots_open(struct store *store, struct error *err)
{
    struct snapshots *all = xcalloc(1, sizeof(*all));
    all->store = store;
    int listed = store_list_snapshots(store, &all->inherited, err);
    size_t whole = all->inherited.count;
    if (listed < 0 || store_list_damaged(store, &all->inherited, err) < 0) {
        strings_free(&all->inherited);
        free(all);
        return NULL;
    }
    for (size_t i = 0; i < all->inherited.count; i++)
        snapshot_adopt(all, all->inherited.items[i])->damaged = i >= whole;
    return all;
}

void snapshots_sweep(struct snapshots *all)
{
    for (size_t i = 0; i < all->inherited.count; i++) {
        AUTO_SNAPSHOT struct snapshot *snapshot = snapshot_find_any(all, all->inherited.items[i]);
        snapshot_release(snapshot);
    }
    strings_free(&all->inherited);
}

void snapshots_keep_all(struct snapshots *all)
{
    LOCK(&all->lock);
    all->keep_all = true;
}

size_t snapshots_count(struct snapshots *snapshots)
{
    LOCK(&snapshots->lock);
    return snapshots->held.count;
}

void snapshots_close(struct snapshots *all)
{
    if (!all)
        return;
    snapshots_keep_all(all);
    snapshots_sweep(all);
    free(all);
}

struct snapshot *snapshot_find_any(struct snapshots *all, const char *id)
{
    LOCK(&all->lock);
    struct snapshot *snapshot = map_get(&all->held, id);
    if (snapshot)
        snapshot->holds++;
    return snapshot;
}

struct snapshot *snapshot_find(struct snapshots *all, const char *id)
{
    AUTO_SNAPSHOT struct snapshot *snapshot = snapshot_find_any(all, id);
    return snapshot && !snapshot->damaged ? take_pointer(&snapshot) : NULL;
}

struct snapshot *snapshot_adopt(struct snapshots *all, const char *id)
{
    struct snapshot *snapshot = xmalloc(sizeof(*snapshot));
    *snapshot = (struct snapshot){ .all = all, .holds = 1 };
    TEXT_COPY(snapshot->id, id);
    LOCK(&all->lock);
    map_put(&all->held, snapshot->id, snapshot);
    return snapshot;
}

struct snapshot *snapshot_import(struct snapshots *all, const char *disk_image,
                                 const char *tools_image, const struct shape *shape,
                                 struct error *err)
{
    char id[ID_SIZE];
    random_id(id);
    struct snapshot_parts parts = { 0 };
    snapshot_describe_machine(&parts.machine, shape, NULL);
    int result = store_import(all->store, id, disk_image, shape->disk, tools_image, &parts, err);
    snapshot_parts_free(&parts);
    return result < 0 ? NULL : snapshot_adopt(all, id);
}

static struct snapshot *derive(struct snapshots *all, const struct snapshot *disk_of,
                               const struct snapshot *tools_of, json_t *needs,
                               const struct shape *shape, struct error *err)
{
    char id[ID_SIZE];
    random_id(id);
    struct snapshot_parts parts = { 0 };
    snapshot_describe_machine(&parts.machine, shape, needs);
    int result = store_derive(all->store, id, disk_of ? disk_of->id : NULL, shape->disk,
                              tools_of ? tools_of->id : NULL, &parts, err);
    snapshot_parts_free(&parts);
    return result < 0 ? NULL : snapshot_adopt(all, id);
}

struct snapshot *snapshot_derive(struct snapshots *all, const struct snapshot *disk_of,
                                 const struct snapshot *tools_of, const struct shape *shape,
                                 struct error *err)
{
    return derive(all, disk_of, tools_of, NULL, shape, err);
}

struct snapshot *snapshot_of_root(struct snapshots *all, json_t *needs, const struct shape *shape,
                                  struct error *err)
{
    return derive(all, NULL, NULL, needs, shape, err);
}

struct snapshot *snapshot_amend(struct snapshots *all, const struct snapshot *original,
                                const struct shape *shape, const struct buffer *satchel,
                                struct error *err)
{
    AUTO_PARTS struct snapshot_parts parts = { 0 };
    if (!original)
        snapshot_describe_machine(&parts.machine, shape, NULL);
    else if (store_read_parts(all->store, original->id, &parts, err) < 0)
        return NULL;
    struct snapshot_parts amended = parts;
    amended.satchel = *satchel;
    char id[ID_SIZE];
    random_id(id);
    int result = original ? store_amend(all->store, id, original->id, &amended, err)
                          : store_derive(all->store, id, NULL, shape->disk, NULL, &amended, err);
    return result < 0 ? NULL : snapshot_adopt(all, id);
}

struct snapshot *snapshot_hold(struct snapshot *snapshot)
{
    if (snapshot) {
        LOCK(&snapshot->all->lock);
        snapshot->holds++;
    }
    return snapshot;
}

void snapshot_release(struct snapshot *snapshot)
{
    if (!snapshot)
        return;
    struct snapshots *all = snapshot->all;
    bool keep;
    {
        LOCK(&all->lock);
        if (--snapshot->holds > 0)
            return;
        map_remove(&all->held, snapshot->id);
        keep = all->keep_all;
    }
    struct error err;
    if (!keep && store_delete(all->store, snapshot->id, &err) < 0)
        log_warn("snapshot %s stays until the next start: %s", snapshot->id, err.message);
    free(snapshot);
}

static size_t count_holds(struct snapshots *all, const char *id)
{
    LOCK(&all->lock);
    const struct snapshot *snapshot = map_get(&all->held, id);
    return snapshot ? snapshot->holds : 0;
}

struct offer {
    size_t holds;
    bool unused;
};

int snapshots_find_used(struct snapshots *all, const struct strings *ids, bool *used,
                        struct error *err)
{
    AUTO_FREE struct offer *offers = xcalloc(ids->count, sizeof(*offers));
    struct map by_id = { 0 };
    AUTO_STRINGS struct strings unheld = { 0 };
    for (size_t i = 0; i < ids->count; i++) {
        const char *id = ids->items[i];
        if (!map_get(&by_id, id))
            map_put(&by_id, id, &offers[i]);
        struct offer *offer = map_get(&by_id, id);
        if (++offer->holds == count_holds(all, id))
            strings_add(&unheld, id);
    }

    AUTO_STRINGS struct strings unshared = { 0 };
    int result = unheld.count ? store_find_unshared(all->store, &unheld, &unshared, err) : 0;
    for (size_t i = 0; i < unshared.count; i++)
        ((struct offer *)map_get(&by_id, unshared.items[i]))->unused = true;
    for (size_t i = 0; i < ids->count; i++)
        used[i] = *ids->items[i] && !((struct offer *)map_get(&by_id, ids->items[i]))->unused;
    map_free(&by_id);
    return result;
}

void snapshot_describe_machine(struct buffer *out, const struct shape *shape, json_t *needs)
{
    AUTO_JSON json_t *machine =
        json_pack("{si sI sI sO*}", "cpus", (int)shape->cpus, "memory", (json_int_t)shape->memory,
                  "disk", (json_int_t)shape->disk, "needs", needs);
    json_append(out, machine);
}

int snapshot_read(const struct snapshot *snapshot, struct snapshot_contents *out, struct error *err)
{
    if (store_read_parts(snapshot->all->store, snapshot->id, &out->parts, err) < 0)
        return -1;
    AUTO_JSON json_t *machine =
        json_parse_object(out->parts.machine.data, out->parts.machine.len, err);
    int cpus;
    json_int_t memory, disk;
    if (json_unpack(machine, "{si sI sI}", "cpus", &cpus, "memory", &memory, "disk", &disk) < 0)
        return error_set(err, ERROR_INTERNAL, "snapshot %s does not describe its machine",
                         snapshot->id);
    out->shape = (struct shape){ .cpus = cpus, .memory = memory, .disk = disk };
    out->needs = json_incref(json_object_get(machine, "needs"));
    return satchel_tier_of(&out->parts.satchel, &out->tier, err);
}

void snapshot_contents_free(struct snapshot_contents *contents)
{
    snapshot_parts_free(&contents->parts);
    json_decref(contents->needs);
}

int snapshot_shape(struct snapshot *snapshot, struct shape *out, struct error *err)
{
    {
        LOCK(&snapshot->all->lock);
        *out = snapshot->shape;
    }
    if (out->disk)
        return 0;
    AUTO_CONTENTS struct snapshot_contents contents = { 0 };
    if (snapshot_read(snapshot, &contents, err) < 0)
        return -1;
    LOCK(&snapshot->all->lock);
    *out = snapshot->shape = contents.shape;
    snapshot->tier = contents.tier;
    return 0;
}

enum tier snapshot_tier(struct snapshot *snapshot)
{
    LOCK(&snapshot->all->lock);
    return snapshot->tier;
}
