/*
 * A sparse file in memory, whose contents end at the offset that the server and the VMM share.
 * Trimming moves that offset back, which the kernel does between two of the VMM's writes, and then
 * copies the newest bytes to just before it.
 */
#include "runtime/tail.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/file.h"
#include "base/memory.h"
#include "base/thread.h"

/* A serial port takes several seconds to fill it. */
#define CAPACITY (4 * MiB)
#define TRIM_FROM ((off_t)(4 * TAIL_SIZE))

int tail_open(struct tail *tail, struct error *err)
{
    AUTO_CLOSE int file = memfd_create("log", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (file < 0 || ftruncate(file, CAPACITY) < 0 || fcntl(file, F_ADD_SEALS, F_SEAL_GROW) < 0)
        return error_system(err, errno, "create the VMM's log");
    /* Only a file that was opened by a path has a lock on its offset. */
    AUTO_FREE char *path = xasprintf("/proc/self/fd/%d", file);
    tail->fd = open(path, O_RDWR | O_CLOEXEC);
    return tail->fd < 0 ? error_system(err, errno, "open the VMM's log") : 0;
}

void tail_read(struct tail *tail, size_t limit, struct buffer *out)
{
    LOCK(&tail->lock);
    off_t end = lseek(tail->fd, 0, SEEK_CUR);
    if (end <= 0)
        return;
    size_t len = MIN((size_t)end, limit);
    uint8_t *text = buffer_reserve(out, len);
    ssize_t got = pread(tail->fd, text, len, end - (off_t)len);
    size_t kept = 0;
    for (ssize_t i = 0; i < got; i++) {
        if (text[i] != '\0' && text[i] != '\r')
            text[kept++] = text[i];
    }
    buffer_commit(out, kept);
}

void tail_trim(struct tail *tail)
{
    LOCK(&tail->lock);
    off_t end = lseek(tail->fd, 0, SEEK_CUR);
    if (end < TRIM_FROM)
        return;
    off_t shift = end - (off_t)TAIL_SIZE;
    off_t start = lseek(tail->fd, -shift, SEEK_CUR) - (off_t)TAIL_SIZE;
    AUTO_FREE uint8_t *newest = xmalloc(TAIL_SIZE);
    if (start >= 0 && pread_all(tail->fd, newest, TAIL_SIZE, start + shift) == 0)
        pwrite_all(tail->fd, newest, TAIL_SIZE, start);
}
