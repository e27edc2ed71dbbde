#include "store/remote/entries.h"

#include <zstd.h>

#include "base/failpoint.h"
#include "base/memory.h"
#include "store/parts.h"
#include "store/protocol.h"

#define ENTRY_MAGIC "RAMETENT"
#define MANIFEST_MAGIC "RAMETMAN"
#define UPLOAD_THREADS 4
#define BEST_COMPRESSION (ZSTD_BLOCKSIZE_MAX / 4) /* a block of one repeated byte takes four */

static const char *const role_names[ROLE_COUNT] = { "memory", "disk", "tools" };

static json_t *get_one(struct remote_store *remote, const char *key, struct error *err)
{
    AUTO_FREE char *path = xasprintf(REMOTE_ENTRIES "%s", key);
    AUTO_BUFFER struct buffer bytes = { 0 };
    AUTO_DOCUMENT struct document entry = { 0 };
    if (remote_get(remote, path, ENTRY_LIMIT, &bytes, err) < 0)
        return NULL;
    if (document_decode(ENTRY_MAGIC, &bytes, &entry, err) < 0)
        error_prefix(err, "%s/%s", remote->url, path);
    return take_pointer(&entry.head);
}

json_t *entry_get(struct remote_store *remote, const char *key, struct error *err)
{
    AUTO_JSON json_t *entry = get_one(remote, key, err);
    const char *link = json_get_text(entry, "link", NULL);
    return link ? get_one(remote, link, err) : take_pointer(&entry);
}

/* With entry NULL it removes one. */
static int set_entry(struct remote_store *remote, const char *key, const json_t *entry,
                     struct error *err)
{
    AUTO_FREE char *path = xasprintf(REMOTE_ENTRIES "%s", key);
    if (!entry)
        return remote_remove(remote, path, err);
    AUTO_BUFFER struct buffer bytes = { 0 };
    document_encode(ENTRY_MAGIC, entry, NULL, &bytes);
    if (bytes.len > ENTRY_LIMIT)
        return error_set(err, ERROR_TOO_LARGE, "its record is too large");
    return remote_put(remote, path, &bytes, err);
}

json_t *stacks_of(struct root *snapshot, struct error *err)
{
    AUTO_JSON json_t *stacks = json_object();
    for (enum role role = 0; role < ROLE_COUNT; role++) {
        const struct chain *chain = root_chain(snapshot, role);
        json_t *layers = json_array();
        json_object_set_new(
            stacks, role_names[role],
            json_pack("{sI so}", "size", (json_int_t)chain->size, "layers", layers));
        for (size_t i = 0; i < chain->count; i++)
            if (json_array_append_new(layers, layer_description(chain->layers[i], err)) < 0)
                return NULL;
    }
    return take_pointer(&stacks);
}

struct object_key trace_key(const json_t *stacks)
{
    AUTO_FREE char *text = json_dumps(stacks, JSON_COMPACT | JSON_SORT_KEYS);
    struct digest digest = digest_of(text, strlen(text));
    return object_key(REMOTE_TRACES, &digest);
}

/* All of a snapshot's layers, to be published or adopted side by side. */
struct batch {
    const struct upload *upload;
    struct chain layers;
    struct root *local; /* whose layers keep their files, or NULL */
};

static bool has_layer(struct root *snapshot, const struct layer *layer)
{
    for (enum role role = 0; snapshot && role < ROLE_COUNT; role++)
        for (size_t i = 0; i < root_chain(snapshot, role)->count; i++)
            if (root_chain(snapshot, role)->layers[i] == layer)
                return true;
    return false;
}

static int publish_layer(void *context, size_t index, struct error *err)
{
    const struct batch *batch = context;
    struct layer *layer = batch->layers.layers[index];
    return packed_publish(batch->upload, layer, has_layer(batch->local, layer), err);
}

static int publish_layers(const struct upload *upload, struct root *snapshot, struct root *local,
                          struct error *err)
{
    AUTO_CHAIN struct chain all = { 0 };
    for (enum role role = 0; role < ROLE_COUNT; role++)
        for (size_t i = 0; i < root_chain(snapshot, role)->count; i++)
            chain_push(&all, layer_hold(root_chain(snapshot, role)->layers[i]));
    FAILPOINT("publish.begun");
    struct batch batch = { upload, all, local };
    return thread_try_each(all.count, UPLOAD_THREADS, publish_layer, &batch, err);
}

static int encode_manifest(struct root *snapshot, const struct buffer *attachment,
                           struct buffer *out, struct error *err)
{
    FAILPOINT("publish.layers_sent");
    AUTO_JSON json_t *stacks = stacks_of(snapshot, err);
    AUTO_PARTS struct snapshot_parts parts = { 0 };
    if (!stacks || root_read_parts(snapshot, &parts, err) < 0)
        return -1;
    AUTO_BUFFER struct buffer plain = { 0 };
    parts_encode(&parts, &plain);
    AUTO_JSON json_t *head = json_pack("{sO sI}", "stacks", stacks, "parts", (json_int_t)plain.len);
    buffer_append(&plain, attachment->data, attachment->len);

    AUTO_BUFFER struct buffer body = { 0 };
    size_t room = ZSTD_compressBound(plain.len);
    size_t len = ZSTD_compress(buffer_reserve(&body, room), room, plain.data, plain.len, 0);
    if (ZSTD_isError(len))
        return error_set(err, ERROR_INTERNAL, "compress: %s", ZSTD_getErrorName(len));
    buffer_commit(&body, len);
    document_encode(MANIFEST_MAGIC, head, &body, out);
    return 0;
}

/* Adds the snapshot and its manifest to an entry. The owner holds the manifest meanwhile. */
static int publish_snapshot(const struct upload *upload, struct roots *snapshots,
                            const json_t *order, const struct buffer *attachment,
                            struct layer *owner, json_t *entry, struct error *err)
{
    const char *name = json_get_text(order, "snapshot", "");
    AUTO_ROOT struct root *local = root_get(snapshots, json_get_text(order, "local", ""), err);
    AUTO_ROOT struct root *snapshot = root_get(snapshots, name, err);
    AUTO_BUFFER struct buffer manifest = { 0 };
    struct digest digest;
    if (!snapshot || root_flush(snapshot, err) < 0 ||
        publish_layers(upload, snapshot, local, err) < 0 ||
        encode_manifest(snapshot, attachment, &manifest, err) < 0 ||
        holds_put(upload->holds, upload->remote, owner, REMOTE_MANIFESTS, &manifest, &digest, err) <
            0)
        return -1;
    json_object_set_new(entry, "snapshot", json_string(name));
    json_object_set_new(entry, "manifest", json_string(digest_format(&digest).hex));
    return 0;
}

static int is_superseded(struct remote_store *remote, const char *key, const json_t *entry,
                         struct error *err)
{
    uint64_t ours, theirs;
    if (!text_to_u64(json_get_text(entry, "version", ""), INT64_MAX, &ours))
        return 0;
    AUTO_JSON json_t *present = get_one(remote, key, err);
    if (!present) /* one that is damaged is best replaced */
        return err->kind == ERROR_DISCONNECTED ? -1 : 0;
    return text_to_u64(json_get_text(present, "version", ""), INT64_MAX, &theirs) && theirs > ours;
}

int entry_publish(const struct upload *upload, struct roots *snapshots, const json_t *order,
                  const struct buffer *attachment, struct error *err)
{
    char node[ID_SIZE];
    if (holds_join(upload->holds, upload->remote, node, err) < 0)
        return -1;
    const char *key = json_get_text(order, "key", "");
    const char *alias = json_get_text(order, "alias", NULL);
    AUTO_JSON json_t *entry =
        json_pack("{ss ss ss* sO*}", "node", node, "version", json_get_text(order, "version", ""),
                  "alias", alias, "record", json_object_get(order, "record"));
    AUTO_JSON json_t *link = json_pack("{ss}", "link", key);
    AUTO_CHAIN struct chain owner = { 0 };
    chain_push(&owner, layer_reserve(roots_layers(snapshots)));
    if ((json_object_get(order, "snapshot") &&
         publish_snapshot(upload, snapshots, order, attachment, owner.layers[0], entry, err) < 0) ||
        upload_check_wanted(upload, err) < 0)
        return -1;
    FAILPOINT("publish.manifest_sent");
    int superseded = is_superseded(upload->remote, key, entry, err);
    if (superseded != 0)
        return MIN(superseded, 0);
    if (alias && set_entry(upload->remote, alias, link, err) < 0)
        return -1;
    return set_entry(upload->remote, key, entry, err);
}

int entry_withdraw(const struct upload *upload, const char *key, const char *version,
                   struct error *err)
{
    char node[ID_SIZE];
    if (holds_join(upload->holds, upload->remote, node, err) < 0)
        return -1;
    AUTO_JSON json_t *entry = get_one(upload->remote, key, err);
    if (!entry)
        return err->kind == ERROR_NOT_FOUND ? 0 : -1;
    if (!text_equal(json_get_text(entry, "node", ""), node) &&
        !(version && text_equal(json_get_text(entry, "version", ""), version)))
        return 0;
    const char *alias = json_get_text(entry, "alias", NULL);
    if (alias && set_entry(upload->remote, alias, NULL, err) < 0)
        return -1;
    return set_entry(upload->remote, key, NULL, err);
}

json_t *manifest_get_stacks(struct remote_store *remote, const struct object_key *key,
                            struct error *err)
{
    AUTO_DOCUMENT struct document manifest = { 0 };
    if (object_get_document(remote, key, MANIFEST_MAGIC, &manifest, err) < 0)
        return NULL;
    return json_incref(json_object_get(manifest.head, "stacks")) ?: json_object();
}

static int damaged(struct error *err)
{
    return error_set(err, ERROR_INTERNAL, "its manifest in the remote is damaged");
}

static int decode_body(const struct document *manifest, struct snapshot_parts *parts,
                       struct buffer *attachment, struct error *err)
{
    const struct buffer *body = &manifest->body;
    uint64_t len = ZSTD_getFrameContentSize(body->data, body->len);
    uint64_t parts_len = json_integer_value(json_object_get(manifest->head, "parts"));
    if (len > 2 * PARTS_LIMIT || len > body->len * BEST_COMPRESSION || parts_len > len)
        return damaged(err);
    AUTO_FREE uint8_t *plain = xmalloc(len);
    if (ZSTD_decompress(plain, len, body->data, body->len) != len ||
        !parts_decode(plain, parts_len, parts))
        return damaged(err);
    buffer_append(attachment, plain + parts_len, len - parts_len);
    return 0;
}

/* Points each chain into one list of all the layers. */
static int adopt_layers(const json_t *stacks, struct layers *layers, struct chain *all,
                        struct chain chains[ROLE_COUNT], struct error *err)
{
    for (enum role role = 0; role < ROLE_COUNT; role++) {
        const json_t *stack = json_object_get(stacks, role_names[role]);
        const json_t *descriptions = json_object_get(stack, "layers");
        chains[role].size = json_integer_value(json_object_get(stack, "size"));
        chains[role].count = json_array_size(descriptions);
        if (chains[role].size && protocol_check_size("disk", chains[role].size, err) < 0)
            return damaged(err);
        for (size_t i = 0; i < chains[role].count; i++) {
            const json_t *description = json_array_get(descriptions, i);
            if (!json_is_object(description))
                return damaged(err);
            struct layer *layer = layer_adopt(layers, description, err);
            if (!layer)
                return -1;
            chain_push(all, layer);
        }
    }
    for (size_t role = 0, at = 0; role < ROLE_COUNT && all->count; at += chains[role++].count)
        chains[role].layers = all->layers + at;
    return 0;
}

static int hold_layer(void *context, size_t index, struct error *err)
{
    const struct batch *batch = context;
    struct layer *layer = batch->layers.layers[index];
    AUTO_JSON json_t *description = layer_description(layer, err);
    struct object_key table;
    if (!packed_table_of(description, &table))
        return description ? 0 : -1;
    return holds_add(batch->upload->holds, batch->upload->remote, layer, &table, err);
}

/* An entry that outlasted the writing of the holds has kept a collector from their objects. */
static int check_unchanged(struct remote_store *remote, const char *key, const json_t *entry,
                           struct error *err)
{
    AUTO_JSON json_t *now = entry_get(remote, key, err);
    if (!now)
        return -1;
    if (!json_equal(json_object_get(now, "manifest"), json_object_get(entry, "manifest")))
        return error_set(err, ERROR_EXHAUSTED, "%s has just changed in the remote: try again", key);
    return 0;
}

int entry_adopt(const struct upload *upload, struct roots *snapshots, const char *key,
                const json_t *entry, char snapshot[ID_SIZE], struct buffer *attachment,
                struct error *err)
{
    char node[ID_SIZE];
    struct object_key name;
    AUTO_DOCUMENT struct document manifest = { 0 };
    AUTO_PARTS struct snapshot_parts parts = { 0 };
    AUTO_CHAIN struct chain all = { 0 };
    struct chain chains[ROLE_COUNT] = { 0 };
    if (holds_join(upload->holds, upload->remote, node, err) < 0 ||
        object_parse_key(REMOTE_MANIFESTS, json_object_get(entry, "manifest"), &name, err) < 0 ||
        object_get_document(upload->remote, &name, MANIFEST_MAGIC, &manifest, err) < 0 ||
        decode_body(&manifest, &parts, attachment, err) < 0 ||
        adopt_layers(json_object_get(manifest.head, "stacks"), roots_layers(snapshots), &all,
                     chains, err) < 0 ||
        thread_try_each(all.count, REMOTE_WIDTH, hold_layer, &(struct batch){ upload, all }, err) <
            0 ||
        check_unchanged(upload->remote, key, entry, err) < 0)
        return -1;

    /* It keeps its name if it can, since the recipes of products name their parents. */
    text_copy(snapshot, ID_SIZE, json_get_text(entry, "snapshot", ""));
    if (protocol_check_name("snapshot", snapshot, err) == 0 &&
        root_create(snapshots, snapshot, chains, NULL, &parts, err) == 0)
        return 0;
    random_id(snapshot);
    return root_create(snapshots, snapshot, chains, NULL, &parts, err);
}
