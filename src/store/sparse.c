#include "store/sparse.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"

static int read_pages(void *context, const struct memory_range *ranges, size_t count, void *out,
                      struct error *err)
{
    const struct sparse_file *file = context;
    uint8_t *next = out;
    for (size_t i = 0; i < count; next += ranges[i++].len) {
        size_t present = MIN(ranges[i].len, file->size - ranges[i].offset);
        if (pread_all(file->fd, next, present, ranges[i].offset) < 0)
            return error_system(err, errno, "read %s", file->path);
        memset(next + present, 0, ranges[i].len - present);
    }
    return 0;
}

static int find_data(struct sparse_file *file, struct error *err)
{
    for (uint64_t end = 0; end < file->size;) {
        off_t data = lseek(file->fd, (off_t)end, SEEK_DATA);
        if (data < 0 && errno == ENXIO)
            break;
        off_t hole = data < 0 ? -1 : lseek(file->fd, data, SEEK_HOLE);
        if (hole < 0)
            return error_system(err, errno, "find the data in %s", file->path);
        uint64_t start = data - data % STORE_PAGE_SIZE;
        end = roundup(MIN((uint64_t)hole, file->size), STORE_PAGE_SIZE);
        if (start >= end)
            return error_set(err, ERROR_INVALID, "%s has changed while it was read", file->path);
        ranges_add(&file->ranges, start, end - start);
    }
    return 0;
}

int sparse_open(struct sparse_file *file, int dir, const char *path, struct memory_changes *out,
                struct error *err)
{
    *file = (struct sparse_file){ openat(dir, path, O_RDONLY | O_NONBLOCK | O_CLOEXEC), path };
    struct stat status;
    if (file->fd < 0 || fstat(file->fd, &status) < 0)
        return error_system(err, errno, "open %s", path);
    if (!S_ISREG(status.st_mode))
        return error_set(err, ERROR_INVALID, "%s is not a regular file", path);
    file->size = status.st_size;
    if (find_data(file, err) < 0)
        return -1;
    *out = (struct memory_changes){
        .ranges = ranges_items(&file->ranges),
        .count = ranges_count(&file->ranges),
        .read = read_pages,
        .context = file,
    };
    return 0;
}

void sparse_close(struct sparse_file *file)
{
    close_fd(&file->fd);
    buffer_free(&file->ranges);
}
