#include <inttypes.h>
#include <zstd.h>

#include "base/memory.h"
#include "base/text.h"
#include "store/remote/packed.h"

struct packed {
    struct foreign base;
    struct outside *outside;
    struct cache_file *file;
    struct document table;
    const json_t *packs;
    const struct packed_block *blocks;
};

bool packed_table_of(const json_t *description, struct object_key *out)
{
    struct error ignored;
    return text_equal(json_get_text(description, "kind", ""), packed_kind.name) &&
           object_parse_key(REMOTE_TABLES, json_object_get(description, "table"), out, &ignored) ==
               0;
}

struct table_source {
    struct outside *outside;
    struct object_key key;
    struct buffer bytes;
};

/* Only the whole table can be verified, so the first block that is missing fetches it all. */
static int fetch_table(void *context, uint64_t offset, size_t len, void *out, struct error *err)
{
    struct table_source *source = context;
    AUTO_REMOTE struct remote_store *remote = outside_remote(source->outside, err);
    if (!remote ||
        (!source->bytes.len && object_get(remote, &source->key, &source->bytes, err) < 0))
        return -1;
    if (offset + len > source->bytes.len)
        return error_set(err, ERROR_INTERNAL, "its description is damaged");
    memcpy(out, source->bytes.data + offset, len);
    return 0;
}

static int read_table(struct outside *outside, const json_t *description, struct document *out,
                      struct error *err)
{
    struct table_source source = { outside };
    uint64_t size = json_integer_value(json_object_get(description, "size"));
    if (!packed_table_of(description, &source.key) || size > OBJECT_LIMIT)
        return error_set(err, ERROR_INTERNAL, "its description is damaged");
    struct cache_origin origin = { source.key.text, size, fetch_table, .context = &source };
    struct cache_file *file = cache_file_open(outside_cache(outside), &origin);
    AUTO_BUFFER struct buffer bytes = { 0 };
    int result = cache_file_read(file, 0, size, buffer_reserve(&bytes, size), err);
    cache_file_close(file);
    buffer_free(&source.bytes);
    if (result < 0)
        return -1;
    buffer_commit(&bytes, size);
    return document_decode(TABLE_MAGIC, &bytes, out, err) < 0 ? error_wrap(err, "its table") : 0;
}

static bool follows(const struct packed_block *block)
{
    return block->pack == block[-1].pack &&
           block->offset == (uint64_t)block[-1].offset + block[-1].len;
}

/* Blocks that lie together in a pack, and make len bytes. */
static int fetch_together(struct packed *layer, const struct packed_block *blocks, size_t count,
                          uint8_t *out, size_t len, struct error *err)
{
    struct object_key key;
    AUTO_REMOTE struct remote_store *remote = outside_remote(layer->outside, err);
    AUTO_BUFFER struct buffer bytes = { 0 };
    size_t packed_len = blocks[count - 1].offset - blocks->offset + blocks[count - 1].len;
    if (!remote ||
        object_parse_key(REMOTE_PACKS, json_array_get(layer->packs, blocks->pack), &key, err) < 0 ||
        remote_get_range(remote, key.text, blocks->offset, packed_len, &bytes, err) < 0)
        return -1;
    for (size_t i = 0, at = 0; i < count; i++, at += CACHE_BLOCK) {
        size_t wanted = MIN(CACHE_BLOCK, len - at);
        size_t got = ZSTD_decompress(out + at, wanted,
                                     bytes.data + blocks[i].offset - blocks->offset, blocks[i].len);
        struct digest digest = digest_of(out + at, got == wanted ? got : 0);
        if (!digest_equal(&digest, &blocks[i].digest) || got != wanted)
            return error_set(err, ERROR_INTERNAL, "%s/%s is damaged after byte %" PRIu32,
                             remote->url, key.text, blocks[i].offset);
    }
    return 0;
}

static int fetch_blocks(void *context, uint64_t offset, size_t len, void *out, struct error *err)
{
    struct packed *layer = context;
    for (size_t done = 0; done < len;) {
        const struct packed_block *first = &layer->blocks[(offset + done) / CACHE_BLOCK];
        size_t count = 1;
        while (done + count * CACHE_BLOCK < len && follows(first + count))
            count++;
        size_t step = MIN(count * CACHE_BLOCK, len - done);
        if (fetch_together(layer, first, count, (uint8_t *)out + done, step, err) < 0)
            return -1;
        done += step;
    }
    return 0;
}

static struct digest name_block(void *context, uint64_t block)
{
    return ((struct packed *)context)->blocks[block].digest;
}

static void free_layer(void *context)
{
    struct packed *layer = context;
    document_free(&layer->table);
    free(layer);
}

/* Gives the size of the layer's data. */
static int64_t take_table(struct packed *layer, struct extents *index, struct error *err)
{
    const struct buffer *body = &layer->table.body;
    uint32_t pages = json_integer_value(json_object_get(layer->table.head, "pages"));
    uint32_t extents = json_integer_value(json_object_get(layer->table.head, "extents"));
    size_t blocks = howmany(pages * LAYER_BLOCK, CACHE_BLOCK);
    const struct extent *items = (const void *)buffer_text(body);
    bool sound = body->len == extents * sizeof(*items) + blocks * sizeof(struct packed_block) &&
                 extents_are_sound(items, extents, pages);
    layer->packs = json_object_get(layer->table.head, "packs");
    layer->blocks = sound && blocks ? (const void *)(items + extents) : NULL;
    for (size_t i = 0; sound && i < blocks; i++)
        sound = layer->blocks[i].len > 0 && layer->blocks[i].len <= ZSTD_COMPRESSBOUND(CACHE_BLOCK);
    if (!sound)
        return error_set(err, ERROR_INTERNAL, "its table is damaged");
    for (size_t i = 0; i < extents; i++)
        extents_add(index, items[i]);
    return (int64_t)(pages * LAYER_BLOCK);
}

static struct foreign *packed_open(struct outside *outside, const json_t *description,
                                   struct extents *index, struct error *err)
{
    struct packed *layer = xcalloc(1, sizeof(*layer));
    layer->outside = outside;
    int64_t size = read_table(outside, description, &layer->table, err) < 0
                       ? -1
                       : take_table(layer, index, err);
    if (size < 0) {
        free_layer(layer);
        return NULL;
    }
    struct cache_origin origin = { NULL, size, fetch_blocks, name_block, free_layer, layer };
    layer->file = cache_file_open(outside_cache(outside), &origin);
    return &layer->base;
}

static struct cache_file *file_of(struct foreign *layer)
{
    return CONTAINER_OF(layer, struct packed, base)->file;
}

static int packed_read(struct foreign *layer, uint32_t place, uint32_t count, void *out,
                       struct error *err)
{
    return cache_file_read(file_of(layer), (place - PLACE_FIRST) * LAYER_BLOCK, count * LAYER_BLOCK,
                           out, err);
}

static void packed_prefetch(struct foreign *layer, uint32_t place, uint32_t count)
{
    cache_file_prefetch(file_of(layer), (place - PLACE_FIRST) * LAYER_BLOCK, count * LAYER_BLOCK);
}

static void packed_close(struct foreign *layer)
{
    cache_file_close(file_of(layer));
}

const struct foreign_kind packed_kind = {
    .name = "packed",
    .open = packed_open,
    .read = packed_read,
    .prefetch = packed_prefetch,
    .close = packed_close,
};
