#include "catalog/reserve.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/memory.h"

#define RESERVE_SIZE ((off_t)(16 * MiB))
#define FOR_A_START ((off_t)MiB)
#define FOR_A_WRITE ((off_t)(256 * KiB))

static off_t size_of(int fd)
{
    struct stat status;
    return fstat(fd, &status) < 0 ? 0 : status.st_size;
}

static bool disk_has(const struct reserve *reserve, off_t wanted)
{
    uint64_t available;
    struct error ignored;
    return fd_free_space(reserve->fd, &available, &ignored) == 0 && available >= (uint64_t)wanted;
}

static bool give_up(struct reserve *reserve, off_t len)
{
    off_t size = size_of(reserve->fd);
    reserve->whole = false;
    return size > 0 && ftruncate(reserve->fd, MAX(size - len, 0)) == 0;
}

void reserve_open(struct reserve *reserve, const char *data_dir)
{
    AUTO_FREE char *path = xasprintf("%s/catalog.reserve", data_dir);
    *reserve = (struct reserve){ open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600) };
    if (!disk_has(reserve, FOR_A_START))
        give_up(reserve, FOR_A_START);
    reserve_refill(reserve);
}

bool reserve_spend(struct reserve *reserve, int file)
{
    off_t end = size_of(file);
    if (!give_up(reserve, FOR_A_WRITE))
        return false;
    /* At once, or a guest that is writing would take it. Where this fails it is merely free. */
    fallocate(file, FALLOC_FL_KEEP_SIZE, end, FOR_A_WRITE / 2);
    return true;
}

void reserve_refill(struct reserve *reserve)
{
    if (!reserve->whole && disk_has(reserve, 2 * RESERVE_SIZE))
        reserve->whole = fallocate(reserve->fd, 0, 0, RESERVE_SIZE) == 0;
}
