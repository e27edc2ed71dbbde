#include "store/prefetch.h"

#include <fcntl.h>

#include "base/file.h"
#include "base/memory.h"
#include "base/thread.h"
#include "store/client.h"

struct prefetch {
    pthread_t thread;
    char *path;
    const struct buffer *ranges;
};

static void ask_for_pages(void *pointer)
{
    const struct prefetch *prefetch = pointer;
    AUTO_CLOSE int ram = open(prefetch->path, O_RDONLY | O_CLOEXEC);
    if (ram < 0)
        return;
    BUFFER_FOREACH (struct memory_range, range, prefetch->ranges)
        posix_fadvise(ram, (off_t)range->offset, (off_t)range->len, POSIX_FADV_WILLNEED);
}

struct prefetch *prefetch_start(const char *slot_folder, const struct buffer *ranges)
{
    if (!ranges)
        return NULL;
    struct prefetch *prefetch = xmalloc(sizeof(*prefetch));
    *prefetch = (struct prefetch){ .path = xasprintf("%s/ram", slot_folder), .ranges = ranges };
    struct error ignored;
    if (thread_start(&prefetch->thread, "prefetch", ask_for_pages, prefetch, &ignored) == 0)
        return prefetch;
    free(prefetch->path);
    free(prefetch);
    return NULL;
}

void prefetch_finish(struct prefetch *prefetch)
{
    if (!prefetch)
        return;
    pthread_join(prefetch->thread, NULL);
    free(prefetch->path);
    free(prefetch);
}
