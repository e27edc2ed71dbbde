/*
 * Finding a template costs one request for its own key, however many the remote has. The list of
 * them all is kept by a thread, which reads only the entries that have changed. It serves listings,
 * and tells which local tags to look at again.
 */
#include "template/mirror.h"

#include <inttypes.h>

#include "base/agenda.h"
#include "base/clock.h"
#include "base/memory.h"
#include "base/thread.h"
#include "template/notices.h"

#define ID_ENTRIES "template-ids/"
#define LIST_INTERVAL (5 * SECOND)
#define LIST_INTERVAL_PER_ENTRY (5 * MILLISECOND)
#define LIST_PATIENCE (5 * SECOND)
#define JOIN_PATIENCE (30 * SECOND)
#define LIST_THREADS 16
#define PUBLISH_PATIENCE (50 * SECOND)
#define PUBLISH_POLL (100 * MILLISECOND)
#define MISS_LIMIT 100000

struct mirror {
    struct templates *templates;
    struct fleet *fleet;
    struct publisher *publisher;
    struct store *store;
    struct agenda *agenda;
    struct notices *notices; /* NULL unless it is in a cluster */

    pthread_mutex_t lock; /* all below */
    pthread_cond_t listed;
    bool started;
    json_t *entries; /* by key, each with its "stamp"; replaced and never changed */
    json_t *names;   /* in their keys */
    json_t *misses;  /* keys that were asked for in vain */
    unsigned rounds_begun;
    unsigned rounds_ended;
    bool out_of_reach;
};

static char *key_for(const char *tenant, const char *name, const char *tag)
{
    AUTO_FREE char *whole = tenant_qualify(tenant, name);
    return xasprintf(TEMPLATE_ENTRIES "%s/@%s", whole, tag);
}

static char *key_of(const struct template_record *record)
{
    return key_for(record->tenant, *record->name ? record->name : record->id, record->tag);
}

/* The local tag that has the key "FOLDER/[TENANT.]NAME/@TAG". */
static struct snapshot *find_local(struct mirror *mirror, const char *key,
                                   struct template_record *out, struct error *err)
{
    const char *name = strchr(key, '/') + 1, *dot = memchr(name, '.', strcspn(name, "/"));
    AUTO_FREE char *tenant = dot ? xstrndup(name, dot - name) : xstrdup(DEFAULT_TENANT);
    name = dot ? dot + 1 : name;
    AUTO_FREE char *reference = xasprintf("%.*s:%s", (int)strcspn(name, "/"), name,
                                          strchrnul(name, '@') + !!strchr(name, '@'));
    return templates_find_local(mirror->templates, tenant, reference, out, err);
}

/* The time of a tag is the same on every node that has it. */
static char *version_of(const struct template_record *record)
{
    return xasprintf("%" PRId64, record->created_at);
}

static const char *entry_version(const json_t *entry)
{
    return json_get_text(entry, "version", "");
}

static void read_record(const json_t *entry, struct template_record *out)
{
    catalog_import_template(json_object_get(json_object_get(entry, "record"), "template"), out);
    *out->recipe = '\0';
}

static json_t *listed_entries(struct mirror *mirror)
{
    LOCK(&mirror->lock);
    return json_incref(mirror->entries);
}

/* The listed entry, or the notice if that is newer. A new reference, or NULL. */
static json_t *latest_entry(struct mirror *mirror, const char *key)
{
    AUTO_JSON json_t *entries = listed_entries(mirror);
    json_t *entry = json_object_get(entries, key);
    return notices_supersede(mirror->notices, key, notice_version(entry))
               ? notices_find(mirror->notices, key)
               : json_incref(entry);
}

static bool is_local(struct mirror *mirror, const char *key)
{
    struct error err;
    AUTO_TEMPLATE struct template_record record = { 0 };
    AUTO_SNAPSHOT struct snapshot *snapshot = find_local(mirror, key, &record, &err);
    return snapshot || err.kind != ERROR_NOT_FOUND;
}

/* It was deleted here, and the remote has yet to hear of that. */
static bool is_withdrawn(struct mirror *mirror, const char *key, const json_t *entry)
{
    return !is_local(mirror, key) && publisher_has(mirror->publisher, key, entry_version(entry));
}

static void unlist(struct mirror *mirror, const char *key)
{
    LOCK(&mirror->lock);
    AUTO_JSON json_t *old = mirror->entries;
    mirror->entries = json_copy(old);
    json_object_del(mirror->entries, key);
}

static char *alias_of(const struct template_record *record)
{
    return *record->name ? xasprintf(ID_ENTRIES "%s/@%s", record->id, record->tag) : NULL;
}

static json_t *describe(const struct template_record *record, struct snapshot *snapshot,
                        struct error *err)
{
    struct shape shape;
    if (snapshot_shape(snapshot, &shape, err) < 0)
        return NULL;
    return json_pack("{so si sI sI}", "template", catalog_export_template(record), "cpus",
                     (int)shape.cpus, "memory", (json_int_t)shape.memory, "disk",
                     (json_int_t)shape.disk);
}

static int publish(struct mirror *mirror, const char *key, const struct template_record *record,
                   struct snapshot *snapshot, struct error *err)
{
    AUTO_JSON json_t *described = describe(record, snapshot, err);
    if (!described)
        return -1;
    AUTO_FREE char *alias = alias_of(record);
    AUTO_FREE char *version = version_of(record);
    if (publisher_put(mirror->publisher,
                      (struct remote_order){ key, alias, version, described, snapshot->id },
                      err) < 0)
        return -1;
    fleet_snapshot_published(mirror->fleet, record->sandbox_id, snapshot);
    return 0;
}

static bool is_older(const json_t *entry, const struct template_record *record)
{
    return notice_version(entry) && notice_version(entry) < record->created_at;
}

static int follow(struct mirror *mirror, const char *key, const struct template_record *record,
                  struct snapshot *snapshot, struct error *err)
{
    /* Another remote than the one that had it would lack it too. */
    char node[ID_SIZE];
    if (store_remote_join(mirror->store, node, deadline_in(JOIN_PATIENCE), err) < 0)
        return -1;
    AUTO_JSON json_t *entry = store_remote_get(mirror->store, key, err);
    if (!entry && err->kind != ERROR_NOT_FOUND)
        return -1;
    if (publisher_has(mirror->publisher, key, entry_version(entry)))
        return 0;
    if (is_older(entry, record)) /* two nodes wrote at once, and the earlier arrived last */
        return publisher_note(mirror->publisher, key, NULL, err) < 0
                   ? -1
                   : publish(mirror, key, record, snapshot, err);
    if (templates_drop(mirror->templates, record, err) < 0)
        return -1;
    return publisher_note(mirror->publisher, key, NULL, err);
}

static int update(void *context, const char *key, struct error *err)
{
    struct mirror *mirror = context;
    AUTO_TEMPLATE struct template_record record = { 0 };
    AUTO_SNAPSHOT struct snapshot *snapshot = find_local(mirror, key, &record, err);
    if (!snapshot && err->kind != ERROR_NOT_FOUND)
        return 0; /* it is torn, and its next use will fetch it if it can */
    if (!snapshot) {
        if (publisher_withdraw(mirror->publisher, key, true, err) < 0)
            return -1;
        unlist(mirror, key);
        return 0;
    }
    AUTO_FREE char *version = version_of(&record);
    return publisher_has(mirror->publisher, key, version)
               ? follow(mirror, key, &record, snapshot, err)
               : publish(mirror, key, &record, snapshot, err);
}

void mirror_touch(struct mirror *mirror, const struct template_record *record)
{
    if (!mirror || *record->recipe) /* every node makes its own of what is built in */
        return;
    AUTO_FREE char *key = key_of(record);
    publisher_touch(mirror->publisher, key);
}

/* A new snapshot with no name replaces nothing, and a node that misses it asks etcd. */
void mirror_announce(struct mirror *mirror, const struct template_record *record,
                     struct snapshot *snapshot)
{
    if (!mirror || !mirror->notices || *record->recipe)
        return;
    AUTO_FREE char *key = key_of(record), *alias = alias_of(record), *version = version_of(record);
    json_t *described = snapshot ? describe(record, snapshot, &(struct error){ 0 }) : NULL;
    if (snapshot && !described)
        return;
    if (snapshot && alias)
        publisher_hurry(mirror->publisher, key);
    notices_post(mirror->notices, (struct remote_order){ key, alias, version, described },
                 record->automatic    ? NOTICE_LATER
                 : snapshot && !alias ? NOTICE_POSTED
                                      : NOTICE_AWAITED);
}

/* One that is replaced is first struck from the ledger, so that the remote keeps it meanwhile. */
static void drop_if_superseded(void *context, const char *key)
{
    struct mirror *mirror = context;
    struct error err;
    AUTO_TEMPLATE struct template_record record = { 0 };
    AUTO_SNAPSHOT struct snapshot *snapshot = find_local(mirror, key, &record, &err);
    if (!snapshot || *record.recipe || !notices_supersede(mirror->notices, key, record.created_at))
        return;
    if ((notices_promise(mirror->notices, key) &&
         publisher_note(mirror->publisher, key, NULL, &err) < 0) ||
        templates_drop(mirror->templates, &record, &err) < 0)
        log_warn("%s is out of date: %s", key, err.message);
}

int mirror_share(struct mirror *mirror, struct commons *commons, struct error *err)
{
    mirror->notices = notices_open(commons, mirror->publisher, drop_if_superseded, mirror, err);
    return mirror->notices ? 0 : -1;
}

int64_t mirror_version(struct mirror *mirror, const struct template_record *record)
{
    AUTO_FREE char *key = key_of(record);
    AUTO_JSON json_t *entry = mirror ? latest_entry(mirror, key) : NULL;
    return notice_version(entry);
}

static void touch_if_unpublished(void *context, const struct template_record *record)
{
    struct mirror *mirror = context;
    AUTO_FREE char *key = key_of(record);
    AUTO_FREE char *version = version_of(record);
    if (!publisher_has(mirror->publisher, key, version))
        mirror_touch(mirror, record);
}

struct round {
    struct mirror *mirror;
    struct strings keys; /* of the entries to read */
    json_t **entries;
};

static void read_entry(void *context, size_t index)
{
    struct round *round = context;
    struct error ignored; /* one that is damaged must not hide the others */
    round->entries[index] =
        store_remote_get(round->mirror->store, round->keys.items[index], &ignored);
}

static json_t *read_entries(struct mirror *mirror, json_t *stamps)
{
    AUTO_JSON json_t *old = listed_entries(mirror);
    json_t *entries = json_object(), *stamp;
    struct round round = { mirror };
    const char *key;
    json_object_foreach (stamps, key, stamp) {
        json_t *known = json_object_get(old, key);
        if (json_equal(json_object_get(known, "stamp"), stamp))
            json_object_set(entries, key, known);
        else
            strings_add(&round.keys, key);
    }
    AUTO_FREE json_t **read = round.entries = xcalloc(round.keys.count, sizeof(json_t *));
    thread_for_each(round.keys.count, LIST_THREADS, read_entry, &round);
    for (size_t i = 0; i < round.keys.count; i++) {
        json_object_set(read[i], "stamp", json_object_get(stamps, round.keys.items[i]));
        json_object_set_new(entries, round.keys.items[i], read[i]);
    }
    strings_free(&round.keys);
    return entries;
}

static void touch_what_differs(struct mirror *mirror, const json_t *entries)
{
    AUTO_STRINGS struct strings keys = { 0 };
    publisher_keys(mirror->publisher, TEMPLATE_ENTRIES, &keys);
    for (size_t i = 0; i < keys.count; i++) {
        const char *key = keys.items[i];
        if (!publisher_has(mirror->publisher, key, entry_version(json_object_get(entries, key))) ||
            !is_local(mirror, key))
            publisher_touch(mirror->publisher, key);
    }
}

static json_t *names_in(json_t *entries)
{
    json_t *names = json_object(), *entry;
    const char *key;
    json_object_foreach (entries, key, entry) {
        const char *name = key + strlen(TEMPLATE_ENTRIES);
        json_object_setn_new(names, name, strcspn(name, "/"), json_true());
    }
    return names;
}

static void list(void *context, const char *name)
{
    struct mirror *mirror = context;
    {
        LOCK(&mirror->lock);
        mirror->rounds_begun++;
    }
    struct error ignored; /* the publisher tells of an outage */
    AUTO_JSON json_t *stamps = store_remote_list(mirror->store, TEMPLATE_ENTRIES, &ignored);
    AUTO_JSON json_t *entries = stamps ? read_entries(mirror, stamps) : NULL;
    if (entries)
        touch_what_differs(mirror, entries);
    int64_t count = (int64_t)json_object_size(entries);
    agenda_add(mirror->agenda, name, list,
               deadline_in(LIST_INTERVAL + count * LIST_INTERVAL_PER_ENTRY));

    LOCK(&mirror->lock);
    mirror->out_of_reach = !entries;
    if (entries) {
        json_decref(mirror->names);
        mirror->names = names_in(entries);
        json_decref(mirror->entries);
        mirror->entries = take_pointer(&entries);
    }
    mirror->rounds_ended++;
    pthread_cond_broadcast(&mirror->listed);
}

void mirror_refresh(struct mirror *mirror)
{
    if (!mirror)
        return;
    int64_t deadline = deadline_in(LIST_PATIENCE);
    LOCK(&mirror->lock);
    unsigned wanted = mirror->rounds_begun + 1;
    agenda_add(mirror->agenda, "list", list, 0);
    while (mirror->started && !mirror->out_of_reach && mirror->rounds_ended < wanted &&
           condition_wait(&mirror->listed, &mirror->lock, deadline))
        continue;
}

struct mirror *mirror_open(struct templates *templates, struct fleet *fleet)
{
    struct publisher *publisher = fleet_publisher(fleet);
    if (!publisher)
        return NULL;
    struct mirror *mirror = xmalloc(sizeof(*mirror));
    *mirror = (struct mirror){ templates,
                               fleet,
                               publisher,
                               publisher_store(publisher),
                               agenda_new(mirror),
                               .entries = json_object(),
                               .misses = json_object() };
    publisher_set_owner(publisher, TEMPLATE_ENTRIES, update, mirror);
    templates_each_local(templates, NULL, touch_if_unpublished, mirror);
    return mirror;
}

int mirror_start(struct mirror *mirror, struct error *err)
{
    if (!mirror)
        return 0;
    mirror->started = true;
    agenda_add(mirror->agenda, "list", list, 0);
    return agenda_start(mirror->agenda, "mirror", 1, err);
}

void mirror_close(struct mirror *mirror)
{
    if (!mirror)
        return;
    agenda_free(mirror->agenda);
    notices_close(mirror->notices);
    json_decref(mirror->entries);
    json_decref(mirror->names);
    json_decref(mirror->misses);
    free(mirror);
}

/*
 * "python:3.12" is looked for among the templates each time that the image starts, so once it has
 * been missed only the list can bring it back.
 */
static bool is_worth_asking(struct mirror *mirror, const char *key)
{
    bool is_promised = notices_promise(mirror->notices, key);
    LOCK(&mirror->lock);
    return mirror->started && (is_promised || json_object_get(mirror->entries, key) ||
                               (!json_object_get(mirror->misses, key) && !mirror->out_of_reach));
}

/* Gives 0 for a miss, and -1 if the remote is known to have the key. */
static int missed(struct mirror *mirror, const char *key, bool may_be_image,
                  const struct error *err)
{
    LOCK(&mirror->lock);
    if (json_object_size(mirror->misses) >= MISS_LIMIT)
        json_object_clear(mirror->misses);
    if (may_be_image)
        json_object_set_new(mirror->misses, key, json_true());
    bool absent = err->kind == ERROR_NOT_FOUND || err->kind == ERROR_INVALID;
    return absent || (err->kind == ERROR_DISCONNECTED && !json_object_get(mirror->entries, key))
               ? 0
               : -1;
}

static int install(struct mirror *mirror, const char *key, json_t *entry,
                   struct template_record *record, struct error *err)
{
    AUTO_TEMPLATE struct template_record present = { 0 };
    AUTO_SNAPSHOT struct snapshot *snapshot = find_local(mirror, key, &present, err);
    if (snapshot)
        return 1;
    if (is_withdrawn(mirror, key, entry))
        return 0;
    if (!(snapshot = publisher_adopt(mirror->publisher, key, entry, NULL, err)) ||
        templates_install(mirror->templates, record, snapshot, err) < 0 ||
        publisher_note(mirror->publisher, key, entry_version(entry), err) < 0)
        return err->kind == ERROR_NOT_FOUND ? 0 : -1;
    drop_if_superseded(mirror, key);
    return 1;
}

/* As store_remote_get(), but never one that is superseded: it waits for what is on its way. */
static json_t *get_current(struct mirror *mirror, const char *key, struct error *err)
{
    for (int64_t deadline = deadline_in(PUBLISH_PATIENCE);; clock_sleep(PUBLISH_POLL)) {
        AUTO_JSON json_t *entry = store_remote_get(mirror->store, key, err);
        if ((!entry && err->kind != ERROR_NOT_FOUND) ||
            !notices_supersede(mirror->notices, key, notice_version(entry)))
            return take_pointer(&entry);
        if (!notices_promise(mirror->notices, key)) {
            error_fill(err, ERROR_NOT_FOUND, "%s is deleted", key);
            return NULL;
        }
        if (clock_now() > deadline) {
            error_fill(err, ERROR_UNAVAILABLE, "the node that made it is still publishing it");
            return NULL;
        }
    }
}

int mirror_fetch(struct mirror *mirror, const char *tenant, const char *reference,
                 struct error *err)
{
    const char *colon = strchrnul(reference, ':');
    int len = (int)(colon - reference);
    const char *tag = *colon ? colon + 1 : DEFAULT_TAG;
    AUTO_FREE char *name = xstrndup(reference, len);
    AUTO_FREE char *by_name = key_for(tenant, name, tag);
    AUTO_FREE char *by_id = xasprintf(ID_ENTRIES "%s/@%s", name, tag);
    if (!mirror || len == 0 || strlen(by_name) >= REMOTE_KEY_SIZE || strchr(reference, '/') ||
        !is_worth_asking(mirror, by_name))
        return 0;
    if (len == ID_SIZE - 1 && !notices_promise(mirror->notices, by_name))
        notices_refresh(mirror->notices, by_name);
    AUTO_JSON json_t *entry = get_current(mirror, by_name, err);
    if (!entry && err->kind == ERROR_NOT_FOUND && len == ID_SIZE - 1)
        entry = get_current(mirror, by_id, err);
    if (!entry)
        return missed(mirror, by_name,
                      *colon && len != ID_SIZE - 1 && !text_equal(tag, DEFAULT_TAG), err);

    AUTO_TEMPLATE struct template_record record = { 0 };
    read_record(entry, &record);
    if (!text_equal(record.tenant, tenant) || !template_matches(&record, reference))
        return 0;
    AUTO_FREE char *key = key_of(&record);
    if (publisher_claim(mirror->publisher, key, err) < 0)
        return -1;
    int result = install(mirror, key, entry, &record, err);
    publisher_release(mirror->publisher, key);
    return result;
}

size_t mirror_each(struct mirror *mirror, const char *tenant, const char *reference,
                   catalog_template_fn *visit, void *context)
{
    if (!mirror)
        return 0;
    AUTO_JSON json_t *listed = listed_entries(mirror);
    AUTO_JSON json_t *entries = mirror->notices ? json_copy(listed) : json_incref(listed);
    notices_amend(mirror->notices, entries);
    size_t count = 0;
    const char *key;
    json_t *entry;
    json_object_foreach (entries, key, entry) {
        AUTO_TEMPLATE struct template_record record = { 0 };
        read_record(entry, &record);
        if (!text_equal(record.tenant, tenant) ||
            (reference && !template_matches(&record, reference)) || is_local(mirror, key) ||
            is_withdrawn(mirror, key, entry))
            continue;
        visit(context, &record);
        count++;
    }
    return count;
}

struct deletion {
    struct mirror *mirror;
    int result;
    struct error *err;
};

/* A key that the ledger has and this node has not is one to withdraw. */
static void delete_one(void *context, const struct template_record *record)
{
    struct deletion *deletion = context;
    AUTO_FREE char *key = key_of(record);
    AUTO_FREE char *version = version_of(record);
    if (publisher_note(deletion->mirror->publisher, key, version, deletion->err) < 0)
        deletion->result = -1;
    mirror_touch(deletion->mirror, record);
    mirror_announce(deletion->mirror, record, NULL);
}

int mirror_delete(struct mirror *mirror, const char *tenant, const char *reference,
                  struct error *err)
{
    struct deletion deletion = { mirror, 0, err };
    size_t count = mirror_each(mirror, tenant, reference, delete_one, &deletion);
    return deletion.result < 0 ? -1 : (int)count;
}

bool mirror_has_name(struct mirror *mirror, const char *tenant, const char *reference)
{
    if (!mirror)
        return false;
    AUTO_FREE char *name = xstrndup(reference, strcspn(reference, ":"));
    AUTO_FREE char *whole = tenant_qualify(tenant, name);
    AUTO_FREE char *folder = xasprintf(TEMPLATE_ENTRIES "%s/", whole);
    bool is_noticed = notices_have_name(mirror->notices, folder);
    LOCK(&mirror->lock);
    return is_noticed || json_object_get(mirror->names, whole);
}

bool mirror_shape(struct mirror *mirror, const struct template_record *record, struct shape *out)
{
    if (!mirror)
        return false;
    AUTO_FREE char *key = key_of(record);
    AUTO_JSON json_t *entry = latest_entry(mirror, key);
    int cpus;
    json_int_t memory, disk;
    if (json_unpack(json_object_get(entry, "record"), "{si sI sI}", "cpus", &cpus, "memory",
                    &memory, "disk", &disk) < 0)
        return false;
    *out = (struct shape){ cpus, memory, disk };
    return true;
}
