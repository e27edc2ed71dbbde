#include "store/ublk_cache.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"

#ifndef SYS_cachestat
#define SYS_cachestat 451 /* on every architecture, since Linux 6.5 */
#endif

#define DROP_TIMEOUT (10 * SECOND)

/* Not for writing: udev answers a writer's close() by probing the device. */
static int open_device(const char *device, struct error *err)
{
    int fd = open(device, O_RDONLY | O_CLOEXEC);
    return fd < 0 ? error_system(err, errno, "open %s", device) : fd;
}

struct pages {
    uint64_t cached; /* also those that are still being read */
    uint64_t dirty, writeback, evicted, recently_evicted;
};

/* If the kernel will not say, it is not empty. */
static struct pages count_pages(int fd)
{
    uint64_t whole_range[2] = { 0 };
    struct pages pages = { .cached = 1 };
    syscall(SYS_cachestat, fd, whole_range, &pages, 0);
    return pages;
}

static bool is_empty(int fd)
{
    return count_pages(fd).cached == 0;
}

int ublk_cache_flush(const char *device, struct error *err)
{
    AUTO_CLOSE int fd = open_device(device, err);
    if (fd < 0)
        return -1;
    struct pages pages = count_pages(fd);
    if (pages.cached + pages.evicted == 0)
        return 0;
    return fdatasync(fd) < 0 ? error_system(err, errno, "write back %s", device) : 1;
}

int ublk_cache_drop(const char *device, struct error *err)
{
    AUTO_CLOSE int fd = open_device(device, err);
    if (fd < 0)
        return -1;
    /* The kernel passes over pages that are in use, and does not say so. */
    for (int64_t deadline = deadline_in(DROP_TIMEOUT); !is_empty(fd); clock_sleep(MILLISECOND)) {
        if (ioctl(fd, BLKFLSBUF) < 0)
            return error_system(err, errno, "drop the cache of %s", device);
        if (is_empty(fd))
            break;
        if (clock_now() > deadline)
            return error_set(err, ERROR_TIMEOUT, "something keeps reading %s", device);
    }
    return 0;
}

/* The kernel does not tell how many have a device open, but the last close empties its cache. */
bool ublk_cache_is_abandoned(const char *device)
{
    struct error ignored;
    char witness;
    AUTO_CLOSE int fd = open_device(device, &ignored);
    if (fd < 0 || read(fd, &witness, 1) != 1)
        return false;
    close_fd(&fd);
    fd = open_device(device, &ignored);
    return fd >= 0 && is_empty(fd);
}
