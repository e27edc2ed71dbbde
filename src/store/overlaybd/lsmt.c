#include "store/overlaybd/lsmt.h"

#include <stdbool.h>
#include <string.h>

#include "base/memory.h"
#include "store/overlaybd/tar.h"
#include "store/overlaybd/zfile.h"

#define MAGIC "LSMT\0\1\2\0\x65\x7e\x63\xd2\x94\x44\x08\x4c\xa2\xd2\xc8\xec\x4f\xcf\xae\x8a"
#define LABEL_SPACE 4096
#define UNUSED_SEGMENT ((UINT64_C(1) << 50) - 1)

enum {
    FLAG_HEADER = 1 << 0,
    FLAG_SEALED = 1 << 2,
};

/* Starts the last 4 KiB. The first has one too, which was written before the rest was known. */
struct label {
    char magic[24];
    uint32_t label_size;
    uint32_t flags;
    uint64_t index_offset;
    uint64_t segment_count;
    uint64_t disk_size;
};

/* In sectors. */
struct segment {
    uint64_t start : 50;
    uint64_t count : 14;
    uint64_t place : 55;
    uint64_t zeros : 1;
    uint64_t unused : 8;
};

_Static_assert(sizeof(struct segment) == 16, "segments are read as they lie");

struct lsmt {
    struct bytes *bytes;
    uint64_t disk_size;
    struct segment *segments;
    size_t count;
};

static uint64_t segment_end(const struct segment *segment)
{
    return (uint64_t)segment->start + segment->count;
}

static int read_label(struct bytes *bytes, struct label *label, struct error *err)
{
    if (bytes_read(bytes, 0, sizeof(*label), label, err) < 0)
        return -1;
    if (memcmp(label->magic, MAGIC, sizeof(label->magic)) != 0)
        return error_set(err, ERROR_INVALID, "it is not an overlaybd layer");
    if (bytes_read(bytes, bytes->size - LABEL_SPACE, sizeof(*label), label, err) < 0)
        return -1;
    if (memcmp(label->magic, MAGIC, sizeof(label->magic)) != 0 ||
        (label->flags & (FLAG_HEADER | FLAG_SEALED)) != FLAG_SEALED)
        return error_set(err, ERROR_INVALID, "it is cut short, or was never sealed");
    return 0;
}

static int load(struct lsmt *layer, _Atomic int64_t *allowance, struct error *err)
{
    struct label label;
    if (read_label(layer->bytes, &label, err) < 0 ||
        allowance_spend(allowance, label.segment_count, sizeof(struct segment), err) < 0)
        return -1;
    layer->disk_size = label.disk_size;
    layer->segments = xcalloc(label.segment_count, sizeof(struct segment));
    if (bytes_read(layer->bytes, label.index_offset, label.segment_count * sizeof(struct segment),
                   layer->segments, err) < 0)
        return -1;

    uint64_t reached = 0, sectors = layer->bytes->size / LSMT_SECTOR;
    for (size_t i = 0; i < label.segment_count; i++) {
        struct segment segment = layer->segments[i];
        if (segment.start == UNUSED_SEGMENT || segment.count == 0)
            continue;
        if (segment.start < reached ||
            (!segment.zeros && (uint64_t)segment.place + segment.count > sectors))
            return error_set(err, ERROR_INVALID, "entry %zu of its index is damaged", i);
        reached = segment_end(&segment);
        layer->segments[layer->count++] = segment;
    }
    return 0;
}

struct lsmt *lsmt_open(struct bytes *blob, _Atomic int64_t *allowance, struct error *err)
{
    if (!(blob = tar_unwrap(blob, err)) || !(blob = zfile_unwrap(blob, allowance, err)))
        return NULL;
    struct lsmt *layer = xcalloc(1, sizeof(*layer));
    layer->bytes = blob;
    if (load(layer, allowance, err) < 0)
        lsmt_close(take_pointer(&layer));
    return layer;
}

void lsmt_close(struct lsmt *layer)
{
    if (!layer)
        return;
    bytes_close(layer->bytes);
    free(layer->segments);
    free(layer);
}

uint64_t lsmt_disk_size(const struct lsmt *layer)
{
    return layer->disk_size;
}

/* The first that ends after a sector, or NULL. */
static const struct segment *find(const struct lsmt *layer, uint64_t sector)
{
    size_t low = 0;
    for (size_t high = layer->count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (segment_end(&layer->segments[middle]) > sector)
            high = middle;
        else
            low = middle + 1;
    }
    return low < layer->count ? &layer->segments[low] : NULL;
}

/* Reads the longest run from a sector that has one source. Gives its end, or 0. */
static uint64_t read_run(struct lsmt *const *layers, size_t depth, uint64_t sector, uint64_t end,
                         void *out, struct error *err)
{
    while (depth-- > 0) {
        const struct segment *segment = find(layers[depth], sector);
        if (!segment)
            continue;
        if (segment->start > sector) {
            end = MIN(end, (uint64_t)segment->start);
            continue;
        }
        end = MIN(end, segment_end(segment));
        if (segment->zeros)
            break;
        uint64_t place = segment->place + (sector - segment->start);
        if (bytes_read(layers[depth]->bytes, place * LSMT_SECTOR, (end - sector) * LSMT_SECTOR, out,
                       err) == 0)
            return end;
        error_prefix(err, "layer %zu", depth + 1);
        return 0;
    }
    memset(out, 0, (end - sector) * LSMT_SECTOR);
    return end;
}

int lsmt_read(struct lsmt *const *layers, size_t depth, uint64_t sector, uint64_t count, void *out,
              struct error *err)
{
    for (uint64_t at = sector, end = sector + count; at < end;) {
        at = read_run(layers, depth, at, end, (uint8_t *)out + (at - sector) * LSMT_SECTOR, err);
        if (at == 0)
            return -1;
    }
    return 0;
}
