#include <archive.h>
#include <archive_entry.h>
#include <errno.h>
#include <fcntl.h>
#include <fts.h>
#include <limits.h>
#include <unistd.h>

#include "base/file.h"
#include "base/memory.h"
#include "cli/client/tree.h"
#include "cli/print.h"

/* Each block costs a round trip to the guest. */
#define BLOCK_SIZE (512 * KiB)

struct packing {
    struct archive *tar;
    struct tree_sink sink;
    struct error *err;
    bool has_failed; /* err is filled, and the stream must not look whole */
};

static la_ssize_t write_block(struct archive *tar, void *context, const void *data, size_t len)
{
    struct packing *packing = context;
    packing->has_failed = packing->has_failed ||
                          packing->sink.write(packing->sink.context, data, len, packing->err) < 0;
    return packing->has_failed ? -1 : (la_ssize_t)len;
}

static int tar_failure(const struct packing *packing, const char *path)
{
    if (packing->has_failed)
        return -1;
    return error_set(packing->err, ERROR_INTERNAL, "pack %s: %s", path,
                     archive_error_string(packing->tar) ?: "it failed");
}

static int add_contents(struct packing *packing, const FTSENT *file)
{
    AUTO_CLOSE int fd = open(file->fts_accpath, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    for (off_t left = file->fts_statp->st_size; left > 0;) {
        char piece[64 * KiB];
        ssize_t len = fd < 0 ? -1 : read(fd, piece, MIN((size_t)left, sizeof(piece)));
        if (len <= 0)
            return error_system(packing->err, len ? errno : ENODATA, "read %s", file->fts_path);
        if (archive_write_data(packing->tar, piece, len) != len)
            return tar_failure(packing, file->fts_path);
        left -= len;
    }
    return 0;
}

static int add_entry(struct packing *packing, const FTSENT *file, const char *name)
{
    const struct stat *status = file->fts_statp;
    char target[PATH_MAX] = "";
    if (S_ISLNK(status->st_mode) && readlink(file->fts_accpath, target, sizeof(target) - 1) < 0)
        return error_system(packing->err, errno, "read the link %s", file->fts_path);

    struct archive_entry *entry = archive_entry_new();
    archive_entry_copy_pathname(entry, name);
    archive_entry_set_mode(entry, status->st_mode & (S_IFMT | ACCESSPERMS));
    archive_entry_set_mtime(entry, MAX(status->st_mtime, 0), 0);
    archive_entry_set_size(entry, S_ISREG(status->st_mode) ? status->st_size : 0);
    archive_entry_copy_symlink(entry, *target ? target : NULL);
    int outcome = archive_write_header(packing->tar, entry);
    archive_entry_free(entry);
    if (outcome < ARCHIVE_WARN)
        return tar_failure(packing, file->fts_path);
    return S_ISREG(status->st_mode) ? add_contents(packing, file) : 0;
}

static int add_all(struct packing *packing, FTS *walk, size_t root_len, bool with_root)
{
    for (const FTSENT *file; (file = fts_read(walk));) {
        int kind = file->fts_info;
        if (kind == FTS_DNR || kind == FTS_ERR || kind == FTS_NS)
            return error_system(packing->err, file->fts_errno, "read %s", file->fts_path);
        if (kind == FTS_DP || (file->fts_level == FTS_ROOTLEVEL && !with_root))
            continue;
        /* The root is written "folder/.", so every name begins with that dot. */
        if (kind != FTS_F && kind != FTS_D && kind != FTS_SL)
            print_line(stderr, "ramet: left out %s: not a file, folder or link", file->fts_path);
        else if (add_entry(packing, file, file->fts_path + root_len) < 0)
            return -1;
    }
    return errno ? error_system(packing->err, errno, "walk the folder") : 0;
}

int tree_pack(const char *folder, bool with_root, struct tree_sink sink, struct error *err)
{
    AUTO_FREE char *root = xasprintf("%s/.", folder);
    FTS *walk = fts_open((char *[]){ root, NULL }, FTS_PHYSICAL | FTS_NOCHDIR, NULL);
    if (!walk)
        return error_system(err, errno, "open %s", folder);

    /* GNU's format takes names as bytes, of any length and in any encoding. */
    struct packing packing = { archive_write_new(), sink, err };
    archive_write_set_format_gnutar(packing.tar);
    archive_write_set_bytes_per_block(packing.tar, BLOCK_SIZE);
    archive_write_set_bytes_in_last_block(packing.tar, 1);
    int result = archive_write_open(packing.tar, &packing, NULL, write_block, NULL) == ARCHIVE_OK
                     ? add_all(&packing, walk, strlen(folder) + 1, with_root)
                     : tar_failure(&packing, folder);
    packing.has_failed = result < 0;
    if (archive_write_close(packing.tar) != ARCHIVE_OK && result == 0)
        result = tar_failure(&packing, folder);
    archive_write_free(packing.tar);
    fts_close(walk);
    return result;
}
