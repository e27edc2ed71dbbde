/*
 * Prefetching is a queue of runs of blocks, and a few threads that last while it is not empty. They
 * claim a block only as they fetch it, so a guest that needs it sooner never waits for the queue.
 */
#include "store/cache_file.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <sys/queue.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/text.h"
#include "base/thread.h"

#define RUN_LIMIT 16 /* blocks in one fetch */
#define STREAMS 8
#define STREAM_THRESHOLD 3 /* blocks in a row that make a reader sequential */
#define AHEAD_LIMIT 64
#define PREFETCH_THREADS 16
#define QUEUE_LIMIT 65536

/* Someone has read the blocks from start to next, in order. */
struct stream {
    uint64_t start;
    uint64_t next;
    uint64_t prefetched; /* up to here */
};

struct cache_file {
    struct cache *cache;
    struct cache_origin origin;
    char *name;
    atomic_size_t holders; /* its owner, and each run in the queue */
    atomic_bool closed;

    pthread_mutex_t lock;           /* guards the streams */
    struct stream streams[STREAMS]; /* the latest first */
};

struct run {
    struct cache_file *file;
    uint64_t first;
    uint64_t end;
    TAILQ_ENTRY(run) link;
};

static struct {
    pthread_mutex_t lock;
    pthread_cond_t thread_ended;
    TAILQ_HEAD(runs, run) runs;
    size_t count;
    size_t threads;
} queue = { .runs = TAILQ_HEAD_INITIALIZER(queue.runs) };

struct cache_file *cache_file_open(struct cache *cache, const struct cache_origin *origin)
{
    struct cache_file *file = xmalloc(sizeof(*file));
    *file = (struct cache_file){ cache, *origin, xstrdup(origin->name ?: ""), .holders = 1 };
    return file;
}

static void release(struct cache_file *file)
{
    if (--file->holders > 0)
        return;
    if (file->origin.close)
        file->origin.close(file->origin.context);
    free(file->name);
    free(file);
}

void cache_file_close(struct cache_file *file)
{
    if (!file)
        return;
    file->closed = true;
    release(file);
}

static struct digest key_of(const struct cache_file *file, uint64_t block)
{
    if (file->origin.name_block)
        return file->origin.name_block(file->origin.context, block);
    AUTO_FREE char *text = xasprintf("%" PRIu64 " %s", block, file->name);
    struct digest key = digest_of(text, strlen(text));
    /* Or a guest could make a block whose own digest is this key, by writing that text. */
    key.bytes[0] = ~key.bytes[0];
    return key;
}

/* Fetches a claimed block together with those after it, before end, that it can claim too. */
static int fetch_run(struct cache_file *file, uint64_t first, uint64_t end, struct buffer *out,
                     struct error *err)
{
    struct digest keys[RUN_LIMIT] = { key_of(file, first) };
    size_t count = 1;
    for (; count < MIN(end - first, RUN_LIMIT); count++) {
        keys[count] = key_of(file, first + count);
        if (!cache_claim(file->cache, &keys[count]))
            break;
    }
    uint64_t offset = first * CACHE_BLOCK;
    size_t len = MIN(count * CACHE_BLOCK, file->origin.size - offset);
    uint8_t *data = buffer_reserve(out, len);
    int result = file->origin.fetch(file->origin.context, offset, len, data, err);
    for (size_t i = 0, at = 0; i < count; i++, at += CACHE_BLOCK)
        cache_settle(file->cache, &keys[i], result < 0 ? NULL : data + at,
                     MIN(CACHE_BLOCK, len - at));
    if (result < 0)
        return -1;
    buffer_commit(out, len);
    cache_count_fetched(file->cache, len);
    return 0;
}

static void prefetch_run(const struct run *run)
{
    struct cache_file *file = run->file;
    for (uint64_t block = run->first; block < run->end && !file->closed;) {
        AUTO_BUFFER struct buffer data = { 0 };
        struct digest key = key_of(file, block);
        struct error ignored; /* whoever reads the block will meet the cause */
        if (cache_claim(file->cache, &key) && fetch_run(file, block, run->end, &data, &ignored) < 0)
            return;
        block += MAX(howmany(data.len, CACHE_BLOCK), 1);
    }
}

/* With NULL the calling thread has to end. */
static struct run *take_run(void)
{
    LOCK(&queue.lock);
    struct run *run = TAILQ_FIRST(&queue.runs);
    if (run) {
        TAILQ_REMOVE(&queue.runs, run, link);
        queue.count--;
    } else {
        queue.threads--;
        pthread_cond_broadcast(&queue.thread_ended);
    }
    return run;
}

static void work(void *unused)
{
    for (struct run *run; (run = take_run()); free(run)) {
        prefetch_run(run);
        release(run->file);
    }
}

static void enqueue(struct cache_file *file, uint64_t first, uint64_t end)
{
    end = MIN(end, howmany(file->origin.size, CACHE_BLOCK));
    LOCK(&queue.lock);
    struct run *last = TAILQ_LAST(&queue.runs, runs);
    if (last && last->file == file && first >= last->first && first <= last->end) {
        last->end = MAX(last->end, MIN(end, last->first + RUN_LIMIT));
        first = last->end;
    }
    for (; first < end && queue.count < QUEUE_LIMIT; first += RUN_LIMIT) {
        struct error ignored;
        if (queue.threads < PREFETCH_THREADS &&
            thread_start(NULL, "ahead", work, NULL, &ignored) == 0)
            queue.threads++;
        if (queue.threads == 0)
            return;
        struct run *run = xmalloc(sizeof(*run));
        *run = (struct run){ file, first, MIN(first + RUN_LIMIT, end) };
        file->holders++;
        TAILQ_INSERT_TAIL(&queue.runs, run, link);
        queue.count++;
    }
}

void cache_file_prefetch(struct cache_file *file, uint64_t offset, uint64_t len)
{
    enqueue(file, offset / CACHE_BLOCK, howmany(offset + len, CACHE_BLOCK));
}

void cache_file_forget(struct cache_file *file, uint64_t offset, uint64_t len)
{
    uint64_t end = howmany(MIN(offset + len, file->origin.size), CACHE_BLOCK);
    for (uint64_t block = offset / CACHE_BLOCK; block < end; block++) {
        struct digest key = key_of(file, block);
        cache_forget(file->cache, &key);
    }
}

void cache_files_finish(void)
{
    LOCK(&queue.lock);
    while (queue.threads > 0) /* each fetch has its deadline */
        condition_wait(&queue.thread_ended, &queue.lock, NEVER);
}

/* With the lock held: the stream that these blocks continue, or else a new one. */
static struct stream *follow(struct cache_file *file, uint64_t first, uint64_t end)
{
    struct stream stream = { first, end };
    size_t at = 0;
    for (; at < STREAMS; at++) {
        /* A guest's requests overtake each other, so near enough is in order. */
        const struct stream *known = &file->streams[at];
        if (known->next && first <= known->next + 1 && end + RUN_LIMIT >= known->next &&
            first >= known->start) {
            stream = *known;
            stream.next = MAX(stream.next, end);
            break;
        }
    }
    memmove(file->streams + 1, file->streams, MIN(at, STREAMS - 1) * sizeof(stream));
    file->streams[0] = stream;
    return file->streams;
}

/* Keeps as far ahead of a stream as it has come, and asks again when half of that is left. */
static void read_ahead(struct cache_file *file, uint64_t first, uint64_t end)
{
    LOCK(&file->lock);
    struct stream *stream = follow(file, first, end);
    uint64_t window = MIN(stream->next - stream->start, AHEAD_LIMIT);
    if (stream->start == first || window < STREAM_THRESHOLD ||
        stream->prefetched > stream->next + window / 2)
        return;
    enqueue(file, MAX(stream->prefetched, stream->next), stream->next + window);
    stream->prefetched = stream->next + window;
}

/* Reads from the start of a range, and gives how much. */
static ssize_t read_some(struct cache_file *file, uint64_t offset, size_t len, void *out,
                         struct error *err)
{
    uint64_t block = offset / CACHE_BLOCK;
    size_t skip = offset % CACHE_BLOCK;
    size_t step = MIN(len, CACHE_BLOCK - skip);
    struct digest key = key_of(file, block);
    int found = cache_read(file->cache, &key, skip, step, out, err);
    if (found != 0)
        return found < 0 ? -1 : (ssize_t)step;

    AUTO_BUFFER struct buffer data = { 0 };
    if (fetch_run(file, block, howmany(offset + len, CACHE_BLOCK), &data, err) < 0)
        return -1;
    step = MIN(len, data.len - skip);
    memcpy(out, data.data + skip, step);
    return (ssize_t)step;
}

int cache_file_read(struct cache_file *file, uint64_t offset, size_t len, void *out,
                    struct error *err)
{
    if (offset > file->origin.size || len > file->origin.size - offset)
        return error_set(err, ERROR_INVALID, "it is cut short: it ends at byte %" PRIu64,
                         file->origin.size);
    read_ahead(file, offset / CACHE_BLOCK, howmany(offset + len, CACHE_BLOCK));
    for (size_t done = 0; done < len;) {
        ssize_t step = read_some(file, offset + done, len - done, (uint8_t *)out + done, err);
        if (step < 0)
            return -1;
        done += step;
    }
    return 0;
}
