/* What Ramet stores, here and in the remote. Checksums and digests are mended first. */
#include <xxhash.h>
#include <zlib.h>

#include "sandbox/spool.h"
#include "scratch.h"
#include "store/parts.h"
#include "store/remote/entries.h"

#define ANY_DIGEST "0000000000000000000000000000000000000000000000000000000000000000"
#define READ_BLOCKS 40

static char folder[64];

static void put(const char *parent, const char *key, const struct buffer *bytes)
{
    AUTO_FREE char *path = xasprintf("%s/%s/%s", folder, parent, key);
    AUTO_FREE char *above = xstrndup(path, strrchr(path, '/') - path);
    struct error err;
    REQUIRE(make_folders(above, 0700, &err) == 0);
    REQUIRE(file_replace(AT_FDCWD, path, buffer_text(bytes), bytes->len, false, &err) == 0);
}

static void read_manifest(const uint8_t *data, size_t len)
{
    AUTO_BUFFER struct buffer bytes = { 0 };
    buffer_append(&bytes, data, len);
    buffer_append(&bytes, &(uint64_t){ XXH3_64bits(data, len) }, sizeof(uint64_t));
    AUTO_SCRATCH struct scratch_file file = scratch_file_of(bytes.data, bytes.len);
    AUTO_PARTS struct snapshot_parts parts = { 0 };
    struct error err;
    if (manifest_read_parts(AT_FDCWD, file.path, &parts, &err) == 0)
        REQUIRE(parts.machine.len + parts.devices.len + parts.host.len < len);

    AUTO_OUTLINE struct outline outline = { 0 };
    manifest_read_outline(AT_FDCWD, file.path, &outline, &err);
    for (size_t role = 0; role < ROLE_COUNT; role++) {
        for (size_t i = 0; i < outline.layers[role].count; i++) {
            const char *id = outline.layers[role].items[i];
            REQUIRE(strlen(id) == ID_SIZE - 1 && !strpbrk(id, "./"));
        }
    }
}

/* A record is its checksum, 16 bits of length, a lane, its padding and each lane's count. */
static void mend_spool(struct buffer *image)
{
    const size_t record_head = 8 + LANE_COUNT * sizeof(uint64_t);
    struct spool_header *header = (struct spool_header *)image->data;
    header->checksum = 0;
    header->checksum = crc32_z(0, image->data, sizeof(*header));
    for (size_t at = sizeof(*header); at + record_head <= image->len;) {
        uint8_t *record = image->data + at;
        size_t size = record_head + (record[4] | record[5] << 8);
        if (size > image->len - at)
            return;
        uint64_t place = header->start + at - sizeof(*header);
        uint32_t checksum = crc32_z(0, (const uint8_t *)&place, sizeof(place));
        checksum = crc32_z(checksum, record + sizeof(checksum), size - sizeof(checksum));
        memcpy(record, &checksum, sizeof(checksum));
        at += size + record[7];
    }
}

static void use_spool(struct spool *spool)
{
    struct error err;
    const struct spool_header *header = &spool->header;
    REQUIRE(strlen(header->status.tag) < COMMAND_LABEL_SIZE &&
            strlen(header->idempotency_key) < COMMAND_LABEL_SIZE);
    for (uint64_t from = 0; from < 12; from++) {
        AUTO_BUFFER struct buffer out = { 0 };
        uint64_t offset = from / LANE_COUNT * 3;
        spool_copy_lane(spool, from % LANE_COUNT, &offset, 100, &out, &err);
        REQUIRE(out.len <= 100);
    }
    AUTO_BUFFER struct buffer out = { 0 };
    spool_read(spool, MAX(header->start, header->delivered), &out, &err);
    spool_export(spool, 30, &out, &err);

    struct spool_batch batch = { .header = *header };
    spool_batch_add(&batch, LANE_STDERR, (const uint8_t *)"more", 4);
    REQUIRE(spool_append(spool, &batch, &err) == 0);
    buffer_free(&batch.records);
    REQUIRE(spool_trim(spool, header->end, &err) == 0);
}

static void read_spool(const uint8_t *data, size_t len)
{
    AUTO_BUFFER struct buffer image = { 0 };
    buffer_append(&image, data, len);
    if (len >= sizeof(struct spool_header))
        mend_spool(&image);
    struct spool spool = { 0 };
    struct error err;
    if (spool_import(&spool, folder, image.data, len, &err) >= 0)
        use_spool(&spool);
    spool_free(&spool);
}

/* Takes a head and a body, and puts them in the remote. Gives the members that refer to that. */
static json_t *put_document(const uint8_t **data, size_t *len, const char *magic, const char *under)
{
    AUTO_BUFFER struct buffer text = { 0 };
    AUTO_DOCUMENT struct document document = { 0 };
    struct error err;
    take_part(data, len, &text);
    take_part(data, len, &document.body);
    document.head = json_parse_object(buffer_text(&text), text.len, &err) ?: json_object();
    buffer_clear(&text);
    document_encode(magic, document.head, &document.body, &text);
    struct digest digest = digest_of(text.data, text.len);
    put("remote", object_key(under, &digest).text, &text);
    return json_pack("{ss sI}", "digest", digest_format(&digest).hex, "size", (json_int_t)text.len);
}

static struct outside *open_outside(void)
{
    struct error err;
    put("remote", REMOTE_NODES "other", &(struct buffer){ 0 });
    AUTO_JSON json_t *settings = json_pack("{si s{ss++}}", "cacheSize", (int)(16 * MiB), "remote",
                                           "url", "file://", folder, "/remote");
    struct outside *outside = outside_open(folder, &err);
    REQUIRE(outside && outside_configure(outside, settings, &err) == 0);
    return outside;
}

/* The head and the body of a table, and then a pack. */
static void read_packed(const uint8_t *data, size_t len)
{
    AUTO_JSON json_t *description = put_document(&data, &len, TABLE_MAGIC, REMOTE_TABLES);
    json_object_set(description, "table", json_object_get(description, "digest"));
    json_object_set_new(description, "kind", json_string(packed_kind.name));
    AUTO_BUFFER struct buffer bytes = { 0 };
    take_part(&data, &len, &bytes);
    put("remote", REMOTE_PACKS ANY_DIGEST, &bytes);

    struct outside *outside = open_outside();
    AUTO_EXTENTS struct extents index = { 0 };
    struct error err;
    struct foreign *layer = foreign_open(outside, description, &index, &err);
    for (size_t i = 0; layer && i < MIN(index.count, 4); i++) {
        uint32_t count = MIN(index.items[i].count, READ_BLOCKS);
        AUTO_FREE void *out = xmalloc(count * LAYER_BLOCK);
        if (place_has_data(index.items[i].place))
            layer->kind->read(layer, index.items[i].place, count, out, &err);
    }
    if (layer)
        layer->kind->close(layer);
    outside_close(outside);
}

/* The head and the body of a manifest in the remote, which a new node makes a snapshot of. */
static void adopt_manifest(const uint8_t *data, size_t len)
{
    AUTO_JSON json_t *entry = put_document(&data, &len, "RAMETMAN", REMOTE_MANIFESTS);
    json_object_set(entry, "manifest", json_object_get(entry, "digest"));
    AUTO_BUFFER struct buffer bytes = { 0 };
    document_encode("RAMETENT", entry, NULL, &bytes);
    put("remote", REMOTE_ENTRIES "a", &bytes);

    struct error err;
    struct outside *outside = open_outside();
    struct roots *roots = roots_open(folder, &err);
    REQUIRE(roots);
    struct upload upload = { holds_open(folder, roots_layers(roots), &err),
                             outside_remote(outside, &err), outside_cache(outside), -1 };
    char name[ID_SIZE];
    if (entry_adopt(&upload, roots, "a", entry, name, &bytes, &err) == 0) {
        AUTO_ROOT struct root *adopted = root_get(roots, name, &err);
        AUTO_PARTS struct snapshot_parts parts = { 0 };
        REQUIRE(adopted && root_read_parts(adopted, &parts, &err) == 0);
    }
    holds_close(upload.holds);
    remote_release(&upload.remote);
    roots_close(roots);
    outside_close(outside);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
    static parser_fn *const parsers[] = { read_manifest, read_spool, read_packed, adopt_manifest };
    TEXT_COPY(folder, "/dev/shm/ramet-fuzz.XXXXXX");
    REQUIRE(mkdtemp(folder));
    run_chosen(parsers, ARRAY_LEN(parsers), data, len);
    struct error err;
    REQUIRE(remove_tree(folder, &err) == 0);
    return 0;
}
