#include "store/served.h"

#include <fcntl.h>
#include <stdatomic.h>

#include "base/memory.h"
#include "store/layer_file.h"

#define CHUNK_BLOCKS 512
#define CHUNK_SIZE ((off_t)(CHUNK_BLOCKS * LAYER_BLOCK))

struct served {
    int fd;
    size_t chunks;
    atomic_uint counts[]; /* of each chunk's blocks that were served since it was dropped */
};

struct served *served_new(int fd, uint32_t blocks)
{
    size_t chunks = howmany(blocks, CHUNK_BLOCKS);
    struct served *served = xcalloc(1, sizeof(*served) + chunks * sizeof(*served->counts));
    served->fd = fd;
    served->chunks = chunks;
    return served;
}

static void drop_if_whole(struct served *served, size_t chunk)
{
    if (served->counts[chunk] < CHUNK_BLOCKS)
        return;
    served->counts[chunk] = 0;
    posix_fadvise(served->fd, (off_t)chunk * CHUNK_SIZE, CHUNK_SIZE, POSIX_FADV_DONTNEED);
}

void served_note(struct served *served, uint32_t place, uint32_t count, bool on_disk)
{
    for (uint32_t end = place + count, step; place < end; place += step) {
        step = MIN(end - place, CHUNK_BLOCKS - place % CHUNK_BLOCKS);
        served->counts[place / CHUNK_BLOCKS] += step;
        if (on_disk)
            drop_if_whole(served, place / CHUNK_BLOCKS);
    }
}

void served_now_on_disk(struct served *served)
{
    for (size_t chunk = 0; chunk < served->chunks; chunk++)
        drop_if_whole(served, chunk);
}
