/*
 * libarchive only parses. Every name is resolved here, a component at a time from the folder's
 * descriptor and never through a link, and whatever is in an entry's place is unlinked, not opened.
 */
#include <archive.h>
#include <archive_entry.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/memory.h"
#include "cli/client/tree.h"
#include "cli/print.h"

/* A folder gets its mode and time last, as it may be read-only and its entries change its time. */
struct finish {
    char *path;
    mode_t mode;
    time_t modified;
};

struct unpacking {
    struct archive *tar;
    struct tree_source source;
    int root;
    bool with_root;
    struct buffer finishes;
    struct error *err;
    bool source_failed; /* err is filled */
};

/* Where a path is: a descriptor of its folder, and its name there. */
struct place {
    int folder;
    char name[NAME_MAX + 1]; /* "." for the root */
};

static void place_close(struct place *place)
{
    close_fd(&place->folder);
}

#define AUTO_PLACE __attribute__((cleanup(place_close)))

static int descend(struct place *place)
{
    AUTO_CLOSE int parent = place->folder;
    place->folder = openat(parent, place->name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    return place->folder;
}

static int find_place(int root, const char *path, struct place *out, struct error *err)
{
    *out = (struct place){ fcntl(root, F_DUPFD_CLOEXEC, 0), "." };
    AUTO_FREE char *copy = xstrdup(path);
    for (char *rest = copy, *name; (name = strsep(&rest, "/"));) {
        if (*path == '/' || text_equal(name, ".."))
            return error_set(err, ERROR_FORBIDDEN,
                             "the sandbox sent the name \"%.200s\", which leads out of the folder",
                             path);
        if (!*name || text_equal(name, "."))
            continue;
        if (strlen(name) > NAME_MAX || descend(out) < 0)
            return error_system(err, out->folder < 0 ? errno : ENAMETOOLONG,
                                "reach %.200s without following a link", path);
        TEXT_COPY(out->name, name);
    }
    return 0;
}

static la_ssize_t read_block(struct archive *tar, void *context, const void **data)
{
    struct unpacking *unpacking = context;
    ssize_t len = unpacking->source.read(unpacking->source.context, data, unpacking->err);
    unpacking->source_failed |= len < 0;
    return len;
}

static int tar_failure(const struct unpacking *unpacking, const char *what)
{
    if (unpacking->source_failed)
        return -1;
    int errnum = archive_errno(unpacking->tar);
    if (errnum > 0 && errnum != EILSEQ) /* which is libarchive's code for a bad format */
        return error_system(unpacking->err, errnum, "unpack %.200s", what);
    return error_set(unpacking->err, ERROR_INTERNAL, "unpack %.200s: %s", what,
                     archive_error_string(unpacking->tar) ?: "it is damaged");
}

static int set_attributes(int fd, mode_t mode, time_t modified)
{
    struct timespec times[] = { { .tv_nsec = UTIME_OMIT }, { .tv_sec = modified } };
    return fchmod(fd, mode & ACCESSPERMS) < 0 ? -1 : futimens(fd, times);
}

static int make_folder(struct unpacking *unpacking, const struct place *place,
                       struct archive_entry *entry, const char *path)
{
    if (text_equal(place->name, ".") && !unpacking->with_root)
        return 0;
    /* A file or a link that is in the way goes; a folder stays, and is merged into. */
    unlinkat(place->folder, place->name, 0);
    if (mkdirat(place->folder, place->name, 0700) < 0 && errno != EEXIST)
        return error_system(unpacking->err, errno, "create the folder %.200s", path);
    struct finish finish = { xstrdup(path), archive_entry_perm(entry), archive_entry_mtime(entry) };
    buffer_append(&unpacking->finishes, &finish, sizeof(finish));
    return 0;
}

static int make_file(struct unpacking *unpacking, const struct place *place,
                     struct archive_entry *entry, const char *path)
{
    AUTO_CLOSE int fd =
        openat(place->folder, place->name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd >= 0 && archive_read_data_into_fd(unpacking->tar, fd) != ARCHIVE_OK)
        return tar_failure(unpacking, path);
    if (fd < 0 || set_attributes(fd, archive_entry_perm(entry), archive_entry_mtime(entry)) < 0)
        return error_system(unpacking->err, errno, "write %.200s", path);
    return 0;
}

static int make_hard_link(struct unpacking *unpacking, const struct place *place,
                          const char *target, const char *path)
{
    AUTO_PLACE struct place old = { -1 };
    if (find_place(unpacking->root, target, &old, unpacking->err) < 0)
        return -1;
    if (linkat(old.folder, old.name, place->folder, place->name, 0) < 0)
        return error_system(unpacking->err, errno, "link %.200s", path);
    return 0;
}

static int make_entry(struct unpacking *unpacking, struct archive_entry *entry)
{
    const char *path = archive_entry_pathname(entry) ?: "";
    const char *hard_target = archive_entry_hardlink(entry);
    mode_t type = hard_target ? AE_IFREG : archive_entry_filetype(entry);
    AUTO_PLACE struct place place = { -1 };
    if (find_place(unpacking->root, path, &place, unpacking->err) < 0)
        return -1;
    if (type == AE_IFDIR)
        return make_folder(unpacking, &place, entry, path);
    if (type != AE_IFREG && type != AE_IFLNK) {
        print_line(stderr, "ramet: left out %.200s: not a file, folder or link", path);
        return 0;
    }

    if (unlinkat(place.folder, place.name, 0) < 0 && errno != ENOENT)
        return error_system(unpacking->err, errno, "replace %.200s", path);
    if (hard_target)
        return make_hard_link(unpacking, &place, hard_target, path);
    if (type == AE_IFREG)
        return make_file(unpacking, &place, entry, path);
    if (symlinkat(archive_entry_symlink(entry) ?: "", place.folder, place.name) < 0)
        return error_system(unpacking->err, errno, "link %.200s", path);
    return 0;
}

static int make_entries(struct unpacking *unpacking)
{
    if (archive_read_open(unpacking->tar, unpacking, NULL, read_block, NULL) != ARCHIVE_OK)
        return tar_failure(unpacking, "the folder");
    for (;;) {
        struct archive_entry *entry;
        int outcome = archive_read_next_header(unpacking->tar, &entry);
        if (outcome == ARCHIVE_EOF)
            return 0;
        /* A warning is about a name's encoding, and names are only bytes here. */
        if (outcome != ARCHIVE_OK && outcome != ARCHIVE_WARN)
            return tar_failure(unpacking, "the folder");
        if (make_entry(unpacking, entry) < 0)
            return -1;
    }
}

static int finish_folder(int root, const struct finish *finish, struct error *err)
{
    AUTO_PLACE struct place place = { -1 };
    if (find_place(root, finish->path, &place, err) < 0)
        return -1;
    AUTO_CLOSE int fd =
        openat(place.folder, place.name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0 || set_attributes(fd, finish->mode, finish->modified) < 0)
        return error_system(err, errno, "set the mode of %.200s", finish->path);
    return 0;
}

int tree_unpack(int folder, bool with_root, struct tree_source source, struct error *err)
{
    struct unpacking unpacking = { archive_read_new(), source, folder, with_root, .err = err };
    archive_read_support_format_tar(unpacking.tar);
    int result = make_entries(&unpacking);
    archive_read_free(unpacking.tar);

    struct finish *finishes = (void *)unpacking.finishes.data;
    for (size_t i = unpacking.finishes.len / sizeof(*finishes); i-- > 0;) {
        if (result == 0)
            result = finish_folder(folder, &finishes[i], err);
        free(finishes[i].path);
    }
    buffer_free(&unpacking.finishes);
    return result;
}
