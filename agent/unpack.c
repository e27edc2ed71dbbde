#include "unpack.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/memory.h"
#include "place.h"

/* One that was made here. It gets its time last, as its entries change that. */
struct folder {
    char *path;
    int64_t modified;
};

struct unpacking {
    char *target;
    bool target_is_folder;
    struct account owner; /* its texts are stale */
    struct buffer pieces;
    struct buffer folders;

    /* The last entry. A file gets its attributes once it is written, as writing changes them. */
    char *path;
    mode_t mode;
    int64_t modified;
    int file;
};

static void release(void *state)
{
    struct unpacking *unpacking = state;
    close_fd(&unpacking->file);
    buffer_free(&unpacking->pieces);
    BUFFER_FOREACH (struct folder, folder, &unpacking->folders)
        free(folder->path);
    buffer_free(&unpacking->folders);
    free(unpacking->path);
    free(unpacking->target);
    free(unpacking);
}

static bool is_folder(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

static int set_time(const char *path, int64_t modified)
{
    struct timespec times[] = { { .tv_nsec = UTIME_OMIT }, clock_timespec(modified) };
    return utimensat(AT_FDCWD, path, times, AT_SYMLINK_NOFOLLOW);
}

/* The owner comes first, because a change of owner clears the set-id bits. */
static int set_attributes(const struct unpacking *unpacking, struct error *err)
{
    const char *path = unpacking->path;
    if (lchown(path, unpacking->owner.uid, unpacking->owner.gid) < 0 ||
        (!S_ISLNK(unpacking->mode) && chmod(path, unpacking->mode & ALLPERMS) < 0) ||
        set_time(path, unpacking->modified) < 0)
        return error_system(err, errno, "set the owner, mode and time of %s", path);
    return 0;
}

static int finish_file(struct unpacking *unpacking, struct error *err)
{
    AUTO_CLOSE int file = take_fd(&unpacking->file);
    return file < 0 ? 0 : set_attributes(unpacking, err);
}

static int finish_tree(struct unpacking *unpacking, struct error *err)
{
    BUFFER_FOREACH (struct folder, folder, &unpacking->folders) {
        if (set_time(folder->path, folder->modified) < 0)
            return error_system(err, errno, "set the time of %s", folder->path);
    }
    return finish_file(unpacking, err);
}

static char *below_target(const struct unpacking *unpacking, const char *name)
{
    return *name ? xasprintf("%s/%s", unpacking->target, name) : xstrdup(unpacking->target);
}

/* Like a system call, with errno. */
static int create(struct unpacking *unpacking, const struct message *entry)
{
    const char *path = unpacking->path;
    const char *original = message_text(entry, FIELD_DESTINATION, NULL);
    if (unlink(path) < 0 && errno != ENOENT)
        return -1;
    if (original) {
        AUTO_FREE char *old = below_target(unpacking, original);
        return link(old, path);
    }
    if (S_ISDIR(unpacking->mode))
        return mkdir(path, 0700);
    if (S_ISLNK(unpacking->mode))
        return symlink(message_text(entry, FIELD_LINK_TARGET, ""), path);
    if (S_ISFIFO(unpacking->mode))
        return mkfifo(path, 0600);
    return unpacking->file = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
}

static int take_entry(struct unpacking *unpacking, const struct message *entry, struct error *err)
{
    if (finish_file(unpacking, err) < 0)
        return -1;
    const char *name = unpacking->target_is_folder ? message_text(entry, FIELD_NAME, "") : "";
    free(unpacking->path);
    unpacking->path = below_target(unpacking, message_text(entry, FIELD_PATH, name));
    unpacking->mode = message_number(entry, FIELD_MODE, 0);
    unpacking->modified = (int64_t)message_number(entry, FIELD_MODIFIED, 0);
    if (S_ISDIR(unpacking->mode) && is_folder(unpacking->path))
        return 0;

    int made = create(unpacking, entry);
    if (made < 0 && errno == ENOENT) {
        if (place_make_parents(unpacking->path, &unpacking->owner, err) < 0)
            return -1;
        made = create(unpacking, entry);
    }
    if (made < 0)
        return error_system(err, errno, "create %s", unpacking->path);
    if (S_ISDIR(unpacking->mode)) {
        struct folder folder = { xstrdup(unpacking->path), unpacking->modified };
        buffer_append(&unpacking->folders, &folder, sizeof(folder));
    }
    bool is_hard_link = message_text(entry, FIELD_DESTINATION, NULL);
    return unpacking->file >= 0 || is_hard_link ? 0 : set_attributes(unpacking, err);
}

static int take_piece(struct unpacking *unpacking, const struct message *piece, struct error *err)
{
    if (piece->type == PIECE_ENTRY)
        return take_entry(unpacking, piece, err);
    size_t len;
    const void *data = message_bytes(piece, FIELD_DATA, &len);
    if (write_all(unpacking->file, data, len) < 0)
        return error_system(err, errno, "write %s", unpacking->path ?: "before the first entry");
    return 0;
}

static int step(struct request *request, struct error *err)
{
    struct unpacking *unpacking = request->state;
    struct buffer *pieces = &unpacking->pieces;
    const uint8_t *data;
    size_t len = wire_stream_peek(request->stream, &data);
    buffer_append(pieces, data, len);
    wire_stream_consume(request->stream, len);

    struct message piece;
    for (ssize_t size; (size = message_parse(pieces->data, pieces->len, &piece, err)) != 0;) {
        if (size < 0 || take_piece(unpacking, &piece, err) < 0)
            return -1;
        buffer_consume(pieces, size);
    }
    if (!wire_stream_ended(request->stream))
        return PROGRESS_WAIT;
    if (pieces->len)
        return error_set(err, ERROR_INVALID, "the tree is cut short");
    return finish_tree(unpacking, err) < 0 ? -1 : reply_done(request);
}

int unpack_tree(struct request *request, const struct message *message, struct error *err)
{
    static const struct job job = { .step = step, .release = release };
    struct account user, owner;
    AUTO_FREE char *target = place_resolve(message, &user, err);
    if (!target || account_find(message_text(message, FIELD_OWNER, NULL), &owner, err) < 0)
        return -1;

    const char *last_slash = strrchr(message_text(message, FIELD_PATH, ""), '/');
    struct unpacking *unpacking = xmalloc(sizeof(*unpacking));
    *unpacking = (struct unpacking){
        .target_is_folder = (last_slash && !last_slash[1]) || is_folder(target),
        .owner = owner,
        .file = -1,
    };
    unpacking->target = take_pointer(&target);
    return request_continue(request, &job, unpacking);
}
