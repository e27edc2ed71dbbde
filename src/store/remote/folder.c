/* A remote in a folder that the nodes share. An object is written as a draft, and then renamed. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/random.h"
#include "store/remote/layout.h"
#include "store/remote/remote.h"

#define DRAFTS "drafts/"

struct folder {
    struct remote_store base;
    char *path;
};

static char *path_of(struct remote_store *remote, const char *key)
{
    return xasprintf("%s/%s", CONTAINER_OF(remote, struct folder, base)->path, key);
}

/* A share that is not mounted must not pass for one from which everything was deleted. */
static int check_mounted(struct remote_store *remote, struct error *err)
{
    AUTO_FREE char *nodes = path_of(remote, REMOTE_NODES);
    if (access(nodes, F_OK) == 0)
        return 0;
    return error_set(err, ERROR_DISCONNECTED, "it is not mounted, or no node has used it: %m");
}

/* A new node may be the first. It never makes the folder, which might then lie on its own disk. */
static int check_exists(struct remote_store *remote, struct error *err)
{
    AUTO_FREE char *root = path_of(remote, "");
    if (access(root, F_OK) == 0)
        return 0;
    return error_set(err, ERROR_DISCONNECTED, "it is not mounted, or has not been made: %m");
}

static int failed(struct remote_store *remote, int errnum, const char *key, struct error *err)
{
    if (errnum == ENOENT && check_mounted(remote, err) < 0)
        return -1;
    error_fill_system(err, errnum, "%s", key);
    if (errnum == ENOENT)
        err->kind = ERROR_NOT_FOUND;
    else if (errnum == EIO || errnum == ESTALE || errnum == ENOTCONN || errnum == ETIMEDOUT)
        err->kind = ERROR_DISCONNECTED;
    return -1;
}

static int folder_get(struct remote_store *remote, const char *key, struct remote_range range,
                      struct buffer *out, struct error *err)
{
    AUTO_FREE char *path = path_of(remote, key);
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0)
        return failed(remote, errno, key, err);
    uint64_t size = status.st_size;
    if (range.whole && size > range.len)
        return error_set(err, ERROR_TOO_LARGE, "%s is longer than %zu bytes", key, range.len);
    size_t len = MIN(range.len, size - MIN(range.offset, size));
    if (pread_all(fd, buffer_reserve(out, len), len, range.offset) < 0)
        return failed(remote, errno, key, err);
    buffer_commit(out, len);
    return 0;
}

/* Gives a descriptor of the folder that a key lies in. */
static int make_parent(struct remote_store *remote, const char *key, struct error *err)
{
    AUTO_FREE char *path = path_of(remote, key);
    return open_folder(dirname(path), 0700, err);
}

static int folder_put(struct remote_store *remote, const char *key, const struct buffer *data,
                      struct error *err)
{
    if ((text_after(key, REMOTE_NODES) ? check_exists : check_mounted)(remote, err) < 0)
        return -1;
    char draft[ID_SIZE];
    random_id(draft);
    AUTO_CLOSE int drafts = make_parent(remote, DRAFTS "any", err);
    AUTO_CLOSE int parent = drafts < 0 ? -1 : make_parent(remote, key, err);
    if (parent < 0)
        return failed(remote, err->errnum, key, err);

    AUTO_CLOSE int fd = openat(drafts, draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd >= 0 && write_all(fd, data->data, data->len) == 0 && fsync(fd) == 0 &&
        renameat(drafts, draft, parent, basename((char *)key)) == 0 && fsync(parent) == 0)
        return 0;
    failed(remote, errno, key, err);
    unlinkat(drafts, draft, 0);
    return -1;
}

static int folder_remove(struct remote_store *remote, const char *key, struct error *err)
{
    AUTO_FREE char *path = path_of(remote, key);
    return unlink(path) < 0 ? failed(remote, errno, key, err) : 0;
}

static int folder_list(struct remote_store *remote, const char *folder, remote_visit_fn *visit,
                       void *context, struct error *err)
{
    AUTO_FREE char *path = path_of(remote, folder);
    AUTO_STRINGS struct strings names = { 0 };
    if (list_folder(AT_FDCWD, path, &names, err) < 0)
        return err->errnum == ENOENT ? check_mounted(remote, err)
                                     : failed(remote, err->errnum, folder, err);
    for (size_t i = 0; i < names.count; i++) {
        AUTO_FREE char *key = xasprintf("%s%s", folder, names.items[i]);
        AUTO_FREE char *file = path_of(remote, key);
        struct stat status;
        if (*names.items[i] == '.') /* such as what NFS keeps of a file that is still open */
            continue;
        if (lstat(file, &status) < 0) {
            if (errno != ENOENT)
                return failed(remote, errno, key, err);
        } else if (S_ISDIR(status.st_mode)) {
            AUTO_FREE char *inner = xasprintf("%s/", key);
            if (folder_list(remote, inner, visit, context, err) < 0)
                return -1;
        } else {
            int64_t modified = status.st_mtim.tv_sec * SECOND + status.st_mtim.tv_nsec;
            AUTO_FREE char *stamp = xasprintf("%ju %" PRId64, (uintmax_t)status.st_ino, modified);
            visit(context, &(struct remote_object){ key, status.st_size, modified, stamp });
        }
    }
    return 0;
}

struct discarding {
    struct remote_store *remote;
    int64_t before;
};

static void discard_if_old(void *context, const struct remote_object *draft)
{
    const struct discarding *discarding = context;
    struct error ignored; /* it is there for the next time */
    if (draft->modified < discarding->before)
        folder_remove(discarding->remote, draft->key, &ignored);
}

static int folder_discard_drafts(struct remote_store *remote, int64_t before, struct error *err)
{
    return folder_list(remote, DRAFTS, discard_if_old, &(struct discarding){ remote, before }, err);
}

static void folder_close(struct remote_store *remote)
{
    struct folder *folder = CONTAINER_OF(remote, struct folder, base);
    free(folder->path);
    free(folder);
}

static const struct remote_ops folder_ops = {
    .get = folder_get,
    .put = folder_put,
    .remove = folder_remove,
    .list = folder_list,
    .discard_drafts = folder_discard_drafts,
    .close = folder_close,
};

struct remote_store *folder_open(const char *location, const json_t *settings, struct error *err)
{
    if (location[0] != '/' || !location[1]) {
        error_fill(err, ERROR_INVALID,
                   "store.remote needs an absolute path, as in file:///srv/ramet");
        return NULL;
    }
    struct folder *folder = xmalloc(sizeof(*folder));
    *folder = (struct folder){ .base.ops = &folder_ops, .path = xstrdup(location) };
    return &folder->base;
}
