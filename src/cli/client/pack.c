#include <archive.h>
#include <archive_entry.h>
#include <errno.h>
#include <fcntl.h>
#include <fts.h>
#include <limits.h>
#include <time.h>
#include <unistd.h>

#include "base/file.h"
#include "base/json.h"
#include "base/memory.h"
#include "cli/client/tree.h"
#include "cli/print.h"

/* Each block costs a round trip to the guest. */
#define BLOCK_SIZE (512 * KiB)

struct packing {
    struct archive *tar;
    struct tree_sink sink;
    const struct tree_options *options;
    struct error *err;
    bool has_failed;   /* err is filled, and the stream must not look whole */
    json_t *originals; /* by inode, the first name of each file of this part that has several */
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

static void show(const struct packing *packing, const void *data, size_t len)
{
    if (packing->options->witness)
        packing->options->witness(packing->options->witness_context, data, len);
}

static int add_data(struct packing *packing, const char *name, const void *data, size_t len)
{
    show(packing, data, len);
    bool written = len == 0 || archive_write_data(packing->tar, data, len) == (la_ssize_t)len;
    return written ? 0 : tar_failure(packing, name);
}

/* target is empty unless it is a link, of either kind. */
static int add_header(struct packing *packing, const char *name, const struct stat *status,
                      const char *target)
{
    mode_t mode =
        status->st_mode & (S_IFMT | (packing->options->is_exact ? ALLPERMS : ACCESSPERMS));
    off_t size = S_ISREG(mode) && !*target ? status->st_size : 0;
    AUTO_FREE char *facts =
        xasprintf("%o %jd %zu %s%s", mode, (intmax_t)size, strlen(name), name, target);
    show(packing, facts, strlen(facts) + 1);

    struct archive_entry *entry = archive_entry_new();
    archive_entry_copy_pathname(entry, name);
    archive_entry_set_mode(entry, mode);
    archive_entry_set_mtime(entry, MAX(status->st_mtime, 0), 0);
    archive_entry_set_size(entry, size);
    if (*target)
        (S_ISLNK(mode) ? archive_entry_copy_symlink : archive_entry_copy_hardlink)(entry, target);
    int outcome = archive_write_header(packing->tar, entry);
    archive_entry_free(entry);
    return outcome < ARCHIVE_WARN ? tar_failure(packing, name) : 0;
}

static int add_contents(struct packing *packing, const FTSENT *file)
{
    AUTO_CLOSE int fd = open(file->fts_accpath, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    for (off_t left = file->fts_statp->st_size; left > 0;) {
        char piece[64 * KiB];
        ssize_t len = fd < 0 ? -1 : read(fd, piece, MIN((size_t)left, sizeof(piece)));
        if (len <= 0)
            return error_system(packing->err, len ? errno : ENODATA, "read %s", file->fts_path);
        if (add_data(packing, file->fts_path, piece, len) < 0)
            return -1;
        left -= len;
    }
    return 0;
}

/* The name under which it has been packed already, or NULL. */
static const char *find_original(struct packing *packing, const struct stat *status,
                                 const char *name)
{
    if (!packing->options->is_exact || !S_ISREG(status->st_mode) || status->st_nlink < 2)
        return NULL;
    AUTO_FREE char *inode =
        xasprintf("%ju:%ju", (uintmax_t)status->st_dev, (uintmax_t)status->st_ino);
    const char *original = json_get_text(packing->originals, inode, NULL);
    if (!original)
        json_object_set_new(packing->originals, inode, json_string_nocheck(name));
    return original;
}

static int add_file(struct packing *packing, const FTSENT *file, const struct tree_part *part)
{
    int kind = file->fts_info;
    if (kind == FTS_DNR || kind == FTS_ERR || kind == FTS_NS)
        return error_system(packing->err, file->fts_errno, "read %s", file->fts_path);
    if (kind == FTS_DP || (file->fts_level == FTS_ROOTLEVEL && part->without_root))
        return 0;
    if (kind != FTS_F && kind != FTS_D && kind != FTS_SL) {
        print_line(stderr, "ramet: left out %s: not a file, folder or link", file->fts_path);
        return 0;
    }
    char target[PATH_MAX] = "";
    if (kind == FTS_SL && readlink(file->fts_accpath, target, sizeof(target) - 1) < 0)
        return error_system(packing->err, errno, "read the link %s", file->fts_path);
    AUTO_FREE char *name = xasprintf("%s%s", part->name, file->fts_path + strlen(part->path));
    const char *original = find_original(packing, file->fts_statp, name);
    if (add_header(packing, name, file->fts_statp, original ?: target) < 0)
        return -1;
    return kind == FTS_F && !original ? add_contents(packing, file) : 0;
}

static int add_all(struct packing *packing, FTS *walk, const struct tree_part *part)
{
    const struct tree_options *options = packing->options;
    for (FTSENT *file; (file = fts_read(walk));) {
        enum tree_verdict verdict =
            options->judge ? options->judge(options->judge_context, file->fts_path) : TREE_TAKE;
        if (verdict == TREE_SKIP)
            fts_set(walk, file, FTS_SKIP);
        if (verdict == TREE_TAKE && add_file(packing, file, part) < 0)
            return -1;
    }
    return errno ? error_system(packing->err, errno, "walk the folder") : 0;
}

static int compare_names(const FTSENT **a, const FTSENT **b)
{
    return strcmp((*a)->fts_name, (*b)->fts_name);
}

static int add_part(struct packing *packing, const struct tree_part *part)
{
    if (!part->path) {
        struct stat status = { .st_mode = part->mode,
                               .st_size = (off_t)strlen(part->text),
                               .st_mtime = time(NULL) };
        if (add_header(packing, part->name, &status, "") < 0)
            return -1;
        return add_data(packing, part->name, part->text, status.st_size);
    }
    FTS *walk =
        fts_open((char *[]){ (char *)part->path, NULL }, FTS_PHYSICAL | FTS_NOCHDIR, compare_names);
    if (!walk)
        return error_system(packing->err, errno, "open %s", part->path);
    /* For this part alone, as the next may replace its files. */
    packing->originals = json_object();
    int result = add_all(packing, walk, part);
    json_decref(take_pointer(&packing->originals));
    fts_close(walk);
    return result;
}

int tree_pack_parts(const struct tree_part *parts, size_t count, const struct tree_options *options,
                    struct tree_sink sink, struct error *err)
{
    /* GNU's format takes names as bytes, of any length and in any encoding. */
    struct packing packing = { archive_write_new(), sink, options, err };
    archive_write_set_format_gnutar(packing.tar);
    archive_write_set_bytes_per_block(packing.tar, BLOCK_SIZE);
    archive_write_set_bytes_in_last_block(packing.tar, 1);
    int result = 0;
    if (archive_write_open(packing.tar, &packing, NULL, write_block, NULL) != ARCHIVE_OK)
        result = tar_failure(&packing, "the files");
    for (size_t i = 0; i < count && result == 0; i++)
        result = add_part(&packing, &parts[i]);
    packing.has_failed = result < 0;
    if (archive_write_close(packing.tar) != ARCHIVE_OK && result == 0)
        result = tar_failure(&packing, "the files");
    archive_write_free(packing.tar);
    return result;
}

int tree_pack(const char *folder, bool with_root, struct tree_sink sink, struct error *err)
{
    AUTO_FREE char *root = xasprintf("%s/.", folder);
    struct tree_part part = { ".", root, .without_root = !with_root };
    return tree_pack_parts(&part, 1, &(struct tree_options){ 0 }, sink, err);
}
