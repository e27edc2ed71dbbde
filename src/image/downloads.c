#include "image/downloads.h"

#include <errno.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <unistd.h>

#include "base/file.h"
#include "base/memory.h"
#include "base/thread.h"

/* The layer in use and those after it. Each takes a connection, and its size on disk. */
#define WINDOW 4

struct download {
    struct downloads *all;
    const struct blob *blob;
    bool begun;
    bool has_thread;
    pthread_t thread;
    atomic_bool abandoned;
    atomic_uint_fast64_t received;

    bool ended; /* under the lock; the two below are the thread's until then */
    int fd;     /* -1 after a failure */
    struct error error;
};

struct downloads {
    struct source *source;
    const struct staging *staging;
    pthread_mutex_t lock;
    pthread_cond_t one_ended;
    size_t count;
    struct download items[];
};

struct downloads *downloads_new(struct source *source, const struct image *image,
                                const struct staging *staging)
{
    struct downloads *all = xcalloc(1, sizeof(*all) + image->layer_count * sizeof(*all->items));
    all->source = source;
    all->staging = staging;
    all->count = image->layer_count;
    for (size_t i = 0; i < all->count; i++)
        all->items[i] = (struct download){ all, &image->layers[i].blob, .fd = -1 };
    return all;
}

static int keep(void *context, const void *data, size_t len, struct error *err)
{
    struct download *download = context;
    if (download->abandoned)
        return error_set(err, ERROR_CONFLICT, "it is no longer needed");
    download->received += len;
    return sink_to_file(&download->fd, data, len, err);
}

static int fetch_blob(struct download *download, struct error *err)
{
    const struct staging *staging = download->all->staging;
    if (download->blob->size > staging->limit)
        return error_set(err, ERROR_TOO_LARGE,
                         "its %" PRIu64 " bytes are past the limit, image.max_layer_size",
                         download->blob->size);
    if ((download->fd = staging_create(staging, err)) < 0 ||
        source_copy(download->all->source, download->blob, keep, download, err) < 0)
        return -1;
    return lseek(download->fd, 0, SEEK_SET) < 0 ? error_system(err, errno, "rewind it") : 0;
}

static void run(void *context)
{
    struct download *download = context;
    if (fetch_blob(download, &download->error) < 0)
        close_fd(&download->fd);
    LOCK(&download->all->lock);
    download->ended = true;
    pthread_cond_broadcast(&download->all->one_ended);
}

static void begin(struct download *download)
{
    if (download->begun)
        return;
    download->begun = true;
    download->has_thread =
        thread_start(&download->thread, "download", run, download, &download->error) == 0;
    if (!download->has_thread)
        download->ended = true;
}

bool downloads_await(struct downloads *all, size_t index, int64_t deadline, uint64_t *received)
{
    for (size_t i = 0; i < index; i++)
        all->items[i].abandoned = true;
    for (size_t i = index; i < MIN(index + WINDOW, all->count); i++)
        begin(&all->items[i]);

    struct download *download = &all->items[index];
    LOCK(&all->lock);
    while (!download->ended && condition_wait(&all->one_ended, &all->lock, deadline))
        continue;
    *received = download->received;
    return download->ended;
}

int downloads_take(struct downloads *all, size_t index, struct error *err)
{
    struct download *download = &all->items[index];
    if (download->fd < 0)
        *err = download->error;
    return take_fd(&download->fd);
}

void downloads_free(struct downloads *all)
{
    for (size_t i = 0; i < all->count; i++)
        all->items[i].abandoned = true;
    for (size_t i = 0; i < all->count; i++) {
        if (all->items[i].has_thread)
            pthread_join(all->items[i].thread, NULL);
        close_fd(&all->items[i].fd);
    }
    free(all);
}
