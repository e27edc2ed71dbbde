#include "store/ublk_cache.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/thread.h"

#ifndef SYS_cachestat
#define SYS_cachestat 451 /* on every architecture, since Linux 6.5 */
#endif

#define DROP_TIMEOUT (10 * SECOND)
#define DEVICE_TIMEOUT (40 * SECOND)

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

/* Work that waits in the kernel for the store, where no deadline and no signal reaches it. */
struct errand {
    int (*run)(const char *device, struct error *err);
    char *device;
    atomic_int holders;
    pthread_mutex_t lock; /* guards `done`, after which the rest can be read */
    pthread_cond_t ended;
    bool done;
    int result;
    struct error err;
};

static void errand_release(struct errand **held)
{
    if (--(*held)->holders > 0)
        return;
    free((*held)->device);
    free(*held);
}

#define AUTO_ERRAND __attribute__((cleanup(errand_release)))

static void run_errand(void *pointer)
{
    AUTO_ERRAND struct errand *errand = pointer;
    errand->result = errand->run(errand->device, &errand->err);
    LOCK(&errand->lock);
    errand->done = true;
    pthread_cond_signal(&errand->ended);
}

/* A thread that outlasts the deadline keeps the device open, and so from being used again. */
static int within_deadline(int (*run)(const char *device, struct error *err), const char *device,
                           struct error *err)
{
    AUTO_ERRAND struct errand *errand = xmalloc(sizeof(*errand));
    *errand = (struct errand){ run, xstrdup(device), 2 };
    if (thread_start(NULL, "ublk cache", run_errand, errand, err) < 0) {
        errand->holders--;
        return -1;
    }
    int64_t deadline = deadline_in(DEVICE_TIMEOUT);
    LOCK(&errand->lock);
    while (!errand->done)
        if (!condition_wait(&errand->ended, &errand->lock, deadline))
            return error_set(err, ERROR_TIMEOUT, "the store does not answer for %s", device);
    *err = errand->err;
    return errand->result;
}

static int write_back(const char *device, struct error *err)
{
    AUTO_CLOSE int fd = open_device(device, err);
    if (fd < 0)
        return -1;
    return fdatasync(fd) < 0 ? error_system(err, errno, "write back %s", device) : 1;
}

int ublk_cache_flush(const char *device, struct error *err)
{
    AUTO_CLOSE int fd = open_device(device, err);
    if (fd < 0)
        return -1;
    struct pages pages = count_pages(fd);
    return pages.cached + pages.evicted ? within_deadline(write_back, device, err) : 0;
}

static int drop(const char *device, struct error *err)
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

int ublk_cache_drop(const char *device, struct error *err)
{
    AUTO_CLOSE int fd = open_device(device, err);
    if (fd < 0)
        return -1;
    return is_empty(fd) ? 0 : within_deadline(drop, device, err);
}

/* The kernel does not tell how many have a device open, but the last close empties its cache. */
static int is_abandoned(const char *device, struct error *err)
{
    char witness;
    AUTO_CLOSE int fd = open_device(device, err);
    if (fd < 0 || read(fd, &witness, 1) != 1)
        return false;
    close_fd(&fd);
    fd = open_device(device, err);
    return fd >= 0 && is_empty(fd);
}

bool ublk_cache_is_abandoned(const char *device)
{
    struct error ignored;
    return within_deadline(is_abandoned, device, &ignored) > 0;
}
