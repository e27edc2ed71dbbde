#include "base/file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <libgen.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/memory.h"

void close_fd(int *fd)
{
    int saved = errno;
    if (*fd >= 0)
        close(take_fd(fd));
    errno = saved;
}

int write_all(int fd, const void *data, size_t len)
{
    for (size_t done = 0; done < len;) {
        ssize_t n = TEMP_FAILURE_RETRY(write(fd, (const char *)data + done, len - done));
        if (n < 0)
            return -1;
        done += n;
    }
    return 0;
}

int pwrite_all(int fd, const void *data, size_t len, uint64_t offset)
{
    for (size_t done = 0; done < len;) {
        ssize_t n = TEMP_FAILURE_RETRY(
            pwrite(fd, (const char *)data + done, len - done, (off_t)(offset + done)));
        if (n < 0)
            return -1;
        done += n;
    }
    return 0;
}

int pread_all(int fd, void *data, size_t len, uint64_t offset)
{
    for (size_t done = 0; done < len;) {
        ssize_t n =
            TEMP_FAILURE_RETRY(pread(fd, (char *)data + done, len - done, (off_t)(offset + done)));
        if (n == 0)
            errno = ENODATA;
        if (n <= 0)
            return -1;
        done += n;
    }
    return 0;
}

int fd_wait(int fd, short events, int64_t deadline)
{
    struct pollfd wanted = { .fd = fd, .events = events };
    int ready = TEMP_FAILURE_RETRY(poll(&wanted, 1, deadline_poll_timeout(deadline)));
    return ready < 0 ? POLLERR : wanted.revents;
}

int file_read(int dir, const char *path, size_t limit, struct buffer *out, struct error *err)
{
    AUTO_CLOSE int fd = openat(dir, path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return error_system(err, errno, "open %s", path);

    for (size_t total = 0; total <= limit;) {
        size_t step = MAX(total, 4 * KiB);
        ssize_t n = TEMP_FAILURE_RETRY(read(fd, buffer_reserve(out, step), step));
        if (n < 0)
            return error_system(err, errno, "read %s", path);
        buffer_commit(out, n);
        if (n == 0)
            return 0;
        total += n;
    }
    return error_set(err, ERROR_TOO_LARGE, "%s is longer than %zu bytes", path, limit);
}

bool file_holds(int dir, const char *path, const struct buffer *contents)
{
    AUTO_BUFFER struct buffer present = { 0 };
    return file_read(dir, path, contents->len, &present, &(struct error){ 0 }) == 0 &&
           present.len == contents->len &&
           memcmp(buffer_text(&present), buffer_text(contents), present.len) == 0;
}

int file_write_text(int dir, const char *path, const char *text, struct error *err)
{
    AUTO_CLOSE int fd = openat(dir, path, O_WRONLY | O_CLOEXEC);
    if (fd < 0 || write_all(fd, text, strlen(text)) < 0)
        return error_system(err, errno, "write %s", path);
    return 0;
}

static int sync_parent(int dir, const char *path)
{
    AUTO_FREE char *copy = xstrdup(path);
    AUTO_CLOSE int parent = openat(dir, dirname(copy), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return parent < 0 ? -1 : fsync(parent);
}

int file_replace(int dir, const char *path, const void *data, size_t len, bool durable,
                 struct error *err)
{
    AUTO_FREE char *draft = xasprintf("%s.new", path);
    AUTO_CLOSE int fd = openat(dir, draft, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (fd < 0 || write_all(fd, data, len) < 0 || (durable && fsync(fd) < 0) ||
        renameat(dir, draft, dir, path) < 0 || (durable && sync_parent(dir, path) < 0)) {
        error_system(err, errno, "write %s", path);
        unlinkat(dir, draft, 0);
        return -1;
    }
    return 0;
}

int fd_free_space(int fd, uint64_t *out, struct error *err)
{
    struct statvfs disk;
    if (fstatvfs(fd, &disk) < 0)
        return error_system(err, errno, "measure the disk's free space");
    *out = (uint64_t)disk.f_bavail * disk.f_frsize;
    return 0;
}

int file_free_space(const char *path, uint64_t *out, struct error *err)
{
    AUTO_CLOSE int fd = open(path, O_PATH | O_CLOEXEC);
    return fd < 0 ? error_system(err, errno, "open %s", path) : fd_free_space(fd, out, err);
}

int make_folders(const char *path, mode_t mode, struct error *err)
{
    if (mkdir(path, mode) == 0 || errno == EEXIST)
        return 0;
    if (errno == ENOENT && *path) {
        AUTO_FREE char *copy = xstrdup(path);
        const char *parent = dirname(copy);
        if (strcmp(parent, path) != 0 && make_folders(parent, mode, err) < 0)
            return -1;
        if (mkdir(path, mode) == 0 || errno == EEXIST)
            return 0;
    }
    return error_system(err, errno, "create the folder %s", path);
}

int open_folder(const char *path, mode_t mode, struct error *err)
{
    if (make_folders(path, mode, err) < 0)
        return -1;
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return fd < 0 ? error_system(err, errno, "open the folder %s", path) : fd;
}

int list_folder(int dir, const char *path, struct strings *out, struct error *err)
{
    struct dirent **entries;
    int count = scandirat(dir, path, &entries, NULL, NULL);
    if (count < 0)
        return error_system(err, errno, "list %s", path);
    for (int i = 0; i < count; i++) {
        if (!text_equal(entries[i]->d_name, ".") && !text_equal(entries[i]->d_name, ".."))
            strings_add(out, entries[i]->d_name);
        free(entries[i]);
    }
    free(entries);
    return 0;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
    return remove(path) < 0 && errno != ENOENT ? -1 : 0;
}

int remove_tree(const char *path, struct error *err)
{
    if (nftw(path, remove_entry, 16, FTW_DEPTH | FTW_PHYS | FTW_MOUNT) < 0 && errno != ENOENT)
        return error_system(err, errno, "remove %s", path);
    return 0;
}
