#include "store/disk.h"

#include <string.h>

/* The next step through a range of bytes: whole blocks, or a part of one. */
struct span {
    uint32_t block;
    uint32_t whole_blocks;
    size_t skip;
    uint64_t len;
};

static struct span next_span(uint64_t offset, uint64_t len)
{
    struct span span = { .block = offset / LAYER_BLOCK, .skip = offset % LAYER_BLOCK };
    span.whole_blocks = span.skip ? 0 : len / LAYER_BLOCK;
    span.len =
        span.whole_blocks ? span.whole_blocks * LAYER_BLOCK : MIN(len, LAYER_BLOCK - span.skip);
    return span;
}

void disk_open(struct disk *disk, struct layers *layers, struct stack *stack, uint64_t size)
{
    *disk = (struct disk){ layers, size, stack_hold(stack), top_new(layers, size / LAYER_BLOCK) };
}

void disk_close(struct disk *disk)
{
    top_free(disk->top);
    stack_release(disk->sealed);
    *disk = (struct disk){ 0 };
}

static int check_range(const struct disk *disk, uint64_t offset, uint64_t len, struct error *err)
{
    if (offset > disk->size || len > disk->size - offset)
        return error_set(err, ERROR_INVALID, "the range passes the end of the disk");
    return 0;
}

static int read_blocks(const struct disk *disk, uint32_t block, uint32_t count, uint8_t *out,
                       struct error *err)
{
    for (uint32_t done = 0; done < count;) {
        struct extent run = top_find(disk->top, block + done, count - done);
        uint8_t *next = out + done * LAYER_BLOCK;
        if ((run.place == PLACE_NONE ? stack_read(disk->sealed, run.start, run.count, next, err)
                                     : top_read(disk->top, run, next, err)) < 0)
            return -1;
        done += run.count;
    }
    return 0;
}

static int read_span(const struct disk *disk, struct span span, uint8_t *out, struct error *err)
{
    if (span.whole_blocks)
        return read_blocks(disk, span.block, span.whole_blocks, out, err);
    uint8_t block[LAYER_BLOCK];
    if (read_blocks(disk, span.block, 1, block, err) < 0)
        return -1;
    memcpy(out, block + span.skip, span.len);
    return 0;
}

int disk_read(const struct disk *disk, uint64_t offset, uint64_t len, void *out, struct error *err)
{
    if (check_range(disk, offset, len, err) < 0)
        return -1;
    for (uint64_t done = 0; done < len;) {
        struct span span = next_span(offset + done, len - done);
        if (read_span(disk, span, (uint8_t *)out + done, err) < 0)
            return -1;
        done += span.len;
    }
    return 0;
}

static int write_span(struct disk *disk, struct span span, const uint8_t *data, struct error *err)
{
    if (span.whole_blocks && data)
        return top_write(disk->top, span.block, span.whole_blocks, data, err);
    if (span.whole_blocks) {
        top_zero(disk->top, span.block, span.whole_blocks);
        return 0;
    }
    uint8_t block[LAYER_BLOCK];
    if (read_blocks(disk, span.block, 1, block, err) < 0)
        return -1;
    if (data)
        memcpy(block + span.skip, data, span.len);
    else
        memset(block + span.skip, 0, span.len);
    return top_write(disk->top, span.block, 1, block, err);
}

int disk_write(struct disk *disk, uint64_t offset, uint64_t len, const void *data,
               struct error *err)
{
    if (check_range(disk, offset, len, err) < 0)
        return -1;
    for (uint64_t done = 0; done < len;) {
        struct span span = next_span(offset + done, len - done);
        if (write_span(disk, span, data ? (const uint8_t *)data + done : NULL, err) < 0)
            return -1;
        done += span.len;
    }
    return 0;
}

int disk_seal(struct disk *disk, struct error *err)
{
    if (top_is_empty(disk->top))
        return 0;
    struct layer *layer = top_seal(disk->top, err);
    struct stack *sealed = layer ? stack_extend(disk->sealed, layer, err) : NULL;
    if (!sealed)
        return -1;
    stack_release(disk->sealed);
    disk->sealed = sealed;
    top_free(disk->top);
    disk->top = top_new(disk->layers, disk->size / LAYER_BLOCK);
    return 0;
}
