/*
 * The cache is a few windows on the disk, each as long as the largest write that the store takes.
 * Files are laid down in order, so their data fills a window and leaves in one call, while the
 * windows on the inode tables stay. The one that was used longest ago makes way.
 */
#include "image/ext4_io.h"

#include <errno.h>
#include <fcntl.h>

#include "base/file.h"
#include "base/memory.h"

#define WINDOW_SIZE MiB
#define WINDOW_BLOCKS (WINDOW_SIZE / EXT4_BLOCK)
#define WINDOW_COUNT 16
#define READ_AHEAD_BLOCKS 16

enum block_state {
    ABSENT,
    CLEAN,
    DIRTY
};

struct window {
    uint64_t start;
    uint64_t last_use;
    uint8_t states[WINDOW_BLOCKS];
    uint8_t blocks[WINDOW_BLOCKS][EXT4_BLOCK];
};

struct cache {
    struct struct_io_channel channel;
    int fd;
    uint64_t uses;
    struct window windows[WINDOW_COUNT];
};

static struct cache *cache_of(io_channel channel)
{
    return CONTAINER_OF(channel, struct cache, channel);
}

/* How many blocks from the first on, and up to a limit, are in the same state. */
static size_t run_length(const struct window *window, size_t first, size_t limit)
{
    size_t count = 1;
    while (count < limit && first + count < WINDOW_BLOCKS &&
           window->states[first + count] == window->states[first])
        count++;
    return count;
}

static errcode_t write_back(const struct cache *cache, struct window *window)
{
    for (size_t first = 0, count; first < WINDOW_BLOCKS; first += count) {
        count = run_length(window, first, WINDOW_BLOCKS);
        if (window->states[first] != DIRTY)
            continue;
        if (pwrite_all(cache->fd, window->blocks[first], count * EXT4_BLOCK,
                       window->start + first * EXT4_BLOCK) < 0)
            return errno;
        memset(&window->states[first], CLEAN, count);
    }
    return 0;
}

static errcode_t find_window(struct cache *cache, uint64_t offset, struct window **out)
{
    uint64_t start = offset - offset % WINDOW_SIZE;
    struct window *window = cache->windows;
    for (size_t i = 1; i < WINDOW_COUNT && window->start != start; i++) {
        struct window *other = &cache->windows[i];
        if (other->start == start || other->last_use < window->last_use)
            window = other;
    }
    if (window->start != start) {
        errcode_t code = write_back(cache, window);
        if (code)
            return code;
        window->start = start;
        memset(window->states, ABSENT, sizeof(window->states));
    }
    window->last_use = ++cache->uses;
    *out = window;
    return 0;
}

static errcode_t load(const struct cache *cache, struct window *window, size_t first)
{
    size_t count = run_length(window, first, READ_AHEAD_BLOCKS);
    if (pread_all(cache->fd, window->blocks[first], count * EXT4_BLOCK,
                  window->start + first * EXT4_BLOCK) < 0)
        return errno;
    memset(&window->states[first], CLEAN, count);
    return 0;
}

/* One of `to` and `from` is NULL. A negative count is in bytes, as the library has it. */
static errcode_t transfer(io_channel channel, uint64_t block, int count, uint8_t *to,
                          const uint8_t *from)
{
    struct cache *cache = cache_of(channel);
    uint64_t start = block * channel->block_size;
    size_t total = count < 0 ? (size_t)-count : (size_t)count * channel->block_size;
    for (size_t done = 0, len; done < total; done += len) {
        uint64_t offset = start + done;
        size_t index = offset % WINDOW_SIZE / EXT4_BLOCK;
        len = MIN(total - done, EXT4_BLOCK - offset % EXT4_BLOCK);

        struct window *window;
        errcode_t code = find_window(cache, offset, &window);
        if (!code && window->states[index] == ABSENT && (to || len < EXT4_BLOCK))
            code = load(cache, window, index);
        if (code)
            return code;

        uint8_t *cached = window->blocks[index] + offset % EXT4_BLOCK;
        if (to) {
            memcpy(to + done, cached, len);
        } else {
            memcpy(cached, from + done, len);
            window->states[index] = DIRTY;
        }
    }
    return 0;
}

static errcode_t on_read64(io_channel channel, unsigned long long block, int count, void *data)
{
    return transfer(channel, block, count, data, NULL);
}

static errcode_t on_write64(io_channel channel, unsigned long long block, int count,
                            const void *data)
{
    return transfer(channel, block, count, NULL, data);
}

static errcode_t on_read(io_channel channel, unsigned long block, int count, void *data)
{
    return on_read64(channel, block, count, data);
}

static errcode_t on_write(io_channel channel, unsigned long block, int count, const void *data)
{
    return on_write64(channel, block, count, data);
}

static errcode_t on_flush(io_channel channel)
{
    struct cache *cache = cache_of(channel);
    errcode_t code = 0;
    for (size_t i = 0; i < WINDOW_COUNT && !code; i++)
        code = write_back(cache, &cache->windows[i]);
    return code;
}

static errcode_t on_discard(io_channel channel, unsigned long long block, unsigned long long count)
{
    struct cache *cache = cache_of(channel);
    uint64_t start = block * EXT4_BLOCK, end = start + count * EXT4_BLOCK;
    for (size_t i = 0; i < WINDOW_COUNT; i++) {
        struct window *window = &cache->windows[i];
        uint64_t from = MAX(start, window->start), to = MIN(end, window->start + WINDOW_SIZE);
        if (from < to)
            memset(&window->states[(from - window->start) / EXT4_BLOCK], ABSENT,
                   (to - from) / EXT4_BLOCK);
    }
    int mode = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE;
    return fallocate(cache->fd, mode, (off_t)start, (off_t)(end - start)) < 0 ? errno : 0;
}

static errcode_t on_set_block_size(io_channel channel, int size)
{
    channel->block_size = size;
    return 0;
}

static errcode_t on_open(const char *name, int flags, io_channel *out)
{
    uint64_t fd;
    if (!text_to_u64(name, INT32_MAX, &fd))
        return EXT2_ET_BAD_DEVICE_NAME;
    struct cache *cache = xcalloc(1, sizeof(*cache));
    cache->fd = (int)fd;
    cache->channel = (struct struct_io_channel){
        .magic = EXT2_ET_MAGIC_IO_CHANNEL,
        .manager = &ext4_io_manager,
        .block_size = EXT4_BLOCK,
        .refcount = 1,
    };
    for (size_t i = 0; i < WINDOW_COUNT; i++)
        cache->windows[i].start = i * WINDOW_SIZE;
    *out = &cache->channel;
    return 0;
}

static errcode_t on_close(io_channel channel)
{
    free(cache_of(channel));
    return 0;
}

struct struct_io_manager ext4_io_manager = {
    .magic = EXT2_ET_MAGIC_IO_MANAGER,
    .name = "ramet",
    .open = on_open,
    .close = on_close,
    .set_blksize = on_set_block_size,
    .read_blk = on_read,
    .write_blk = on_write,
    .read_blk64 = on_read64,
    .write_blk64 = on_write64,
    .flush = on_flush,
    .discard = on_discard,
};
