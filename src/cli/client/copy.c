#include "cli/client/copy.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/memory.h"
#include "base/random.h"
#include "cli/client/job.h"
#include "cli/client/tree.h"
#include "http/url.h"

#define PIECE_SIZE (256 * KiB)
#define COMPLAINT_LIMIT 600

static json_t *ask_about(struct remote *remote, const char *method, const char *path,
                         struct error *err)
{
    AUTO_FREE char *target = xasprintf("/filesystem.Filesystem/%s", method);
    AUTO_JSON json_t *reply =
        remote_rpc(remote, target, json_pack("{so}", "path", json_text(path)), err);
    return reply ? json_incref(json_object_get(reply, "entry")) ?: json_object() : NULL;
}

static mode_t mode_of(const json_t *entry)
{
    bool is_folder = text_equal(json_get_text(entry, "type", ""), "FILE_TYPE_DIRECTORY");
    return (is_folder ? S_IFDIR : S_IFREG) |
           (json_integer_value(json_object_get(entry, "mode")) & ACCESSPERMS);
}

int copy_stat(struct remote *remote, const char *path, mode_t *mode, struct error *err)
{
    AUTO_JSON json_t *entry = ask_about(remote, "Stat", path, err);
    *mode = entry ? mode_of(entry) : 0;
    return entry ? 1 : err->kind == ERROR_NOT_FOUND ? 0 : -1;
}

/* A program in the sandbox that helps with a copy */

struct helper {
    struct job job;
    struct remote *remote;
    bool has_ended;
    struct buffer complaints; /* the start of its standard error */
};

static void helper_close(struct helper *helper)
{
    struct error ignored; /* it is only ever left running after another failure */
    if (helper->job.pid && !helper->has_ended)
        job_signal(&helper->job, helper->remote, SIGKILL, &ignored);
    job_close(&helper->job);
    buffer_free(&helper->complaints);
}

#define AUTO_HELPER __attribute__((cleanup(helper_close)))

/* As a tree_source. At the end of its output, any status but 0 is a failure. */
static ssize_t helper_read(void *context, const void **data, struct error *err)
{
    struct helper *helper = context;
    const struct buffer *output = &helper->job.output;
    struct buffer *complaints = &helper->complaints;
    while (!helper->has_ended) {
        int fd = job_next(&helper->job, err);
        *data = output->data;
        if (fd < 0 || fd == STDOUT_FILENO)
            return fd < 0 ? -1 : (ssize_t)output->len;
        helper->has_ended = fd == 0;
        if (fd == STDERR_FILENO)
            buffer_append(complaints, *data, MIN(output->len, COMPLAINT_LIMIT - complaints->len));
    }
    if (helper->job.status == 0)
        return 0;
    const char *words = buffer_text(complaints);
    return error_set(err, ERROR_INTERNAL, "in the sandbox: %.*s (status %d)%s",
                     (int)strcspn(words, "\n"), words, helper->job.status,
                     strstr(words, strerror(EACCES)) ? "; try --user root" : "");
}

static int helper_wait(struct helper *helper, struct error *err)
{
    const void *unused;
    ssize_t len;
    while ((len = helper_read(helper, &unused, err)) > 0)
        continue;
    return (int)len;
}

/* Files */

static int begin_transfer(const struct copy *copy, bool upload, struct error *err)
{
    AUTO_BUFFER struct buffer target = { 0 };
    buffer_append_text(&target, "/files?path=");
    url_encode(&target, copy->guest);
    if (upload)
        return remote_begin(copy->remote, "POST", buffer_text(&target), "application/octet-stream",
                            HTTP_CHUNKED, err);
    return remote_begin(copy->remote, "GET", buffer_text(&target), NULL, 0, err);
}

static int upload(const struct copy *copy, struct error *err)
{
    AUTO_CLOSE int fd = open(copy->local, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return error_system(err, errno, "open %s", copy->local);
    if (begin_transfer(copy, true, err) < 0)
        return -1;
    AUTO_FREE char *piece = xmalloc(PIECE_SIZE);
    ssize_t len;
    /* If a write fails, the reply says why. */
    while ((len = read(fd, piece, PIECE_SIZE)) > 0 &&
           http_client_write(copy->remote->traffic, piece, len, err) == 0)
        continue;
    return len < 0 ? error_system(err, errno, "read %s", copy->local)
                   : remote_await(copy->remote, err);
}

/* envd cannot set a mode. */
int copy_file_in(const struct copy *copy, struct error *err)
{
    AUTO_JSON json_t *entry =
        upload(copy, err) == 0 ? ask_about(copy->remote, "Stat", copy->guest, err) : NULL;
    if (!entry)
        return -1;
    if (!S_ISREG(copy->mode) || ((mode_of(entry) ^ copy->mode) & ACCESSPERMS) == 0)
        return 0;
    AUTO_FREE char *mode = xasprintf("%o", copy->mode & ACCESSPERMS);
    const char *argv[] = { "chmod", "--", mode, json_get_text(entry, "path", ""), NULL };
    AUTO_HELPER struct helper chmod = { .remote = copy->remote };
    if (job_start(&chmod.job, copy->remote, &(struct job_spec){ argv }, err) < 0 ||
        helper_wait(&chmod, err) < 0)
        return error_wrap(err, "%s is copied, but not its mode", copy->guest);
    return 0;
}

static int download(const struct copy *copy, int fd, struct error *err)
{
    if (begin_transfer(copy, false, err) < 0 || remote_await(copy->remote, err) < 0)
        return -1;
    for (;;) {
        const uint8_t *data;
        ssize_t len =
            http_client_read(copy->remote->traffic, &data, deadline_in(REMOTE_PATIENCE), err);
        if (len <= 0)
            return (int)len;
        if (write_all(fd, data, len) < 0)
            return error_system(err, errno, "write %s", copy->local);
    }
}

/* What was there stays until the new file is whole, and a link is replaced, not followed. */
static int download_and_replace(const struct copy *copy, struct error *err)
{
    char id[ID_SIZE];
    random_id(id);
    AUTO_FREE char *path = xstrdup(copy->local);
    AUTO_FREE char *draft = xasprintf("%s/.ramet-%s", dirname(path), id);
    AUTO_CLOSE int fd = open(draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return error_system(err, errno, "write %s", copy->local);
    int result = download(copy, fd, err);
    if (result == 0 && (fchmod(fd, copy->mode & ACCESSPERMS) < 0 || rename(draft, copy->local) < 0))
        result = error_system(err, errno, "write %s", copy->local);
    if (result < 0)
        unlink(draft);
    return result;
}

int copy_file_out(const struct copy *copy, struct error *err)
{
    struct stat status;
    if (!copy->is_named || lstat(copy->local, &status) < 0 || S_ISREG(status.st_mode) ||
        (S_ISLNK(status.st_mode) && !text_after(copy->local, "/dev/")))
        return download_and_replace(copy, err);
    /* A device or a pipe. Of links only those like /dev/stdout, as a guest may have made another.
     */
    AUTO_CLOSE int fd = open(copy->local, O_WRONLY | O_TRUNC | O_CLOEXEC);
    return fd < 0 ? error_system(err, errno, "open %s", copy->local) : download(copy, fd, err);
}

/* Folders */

static int start_tar(struct helper *tar, const struct copy *copy, const char *const *argv,
                     bool has_stdin, struct error *err)
{
    struct job_spec spec = { argv, copy->guest, .has_stdin = has_stdin };
    if (job_start(&tar->job, copy->remote, &spec, err) == 0)
        return 0;
    return tar->job.status ? error_wrap(err, "copying a folder needs tar in the sandbox") : -1;
}

struct feed {
    struct helper *tar;
    bool is_refused;
};

static int feed_tar(void *context, const void *data, size_t len, struct error *err)
{
    struct feed *feed = context;
    feed->is_refused = job_write(&feed->tar->job, feed->tar->remote, data, len, err) < 0;
    return feed->is_refused ? -1 : 0;
}

int copy_folder_in(const struct copy *copy, struct error *err)
{
    AUTO_JSON json_t *made =
        copy->is_new ? ask_about(copy->remote, "MakeDir", copy->guest, err) : json_null();
    /* -o leaves the files to the user who runs it. */
    const char *argv[] = { "tar", "-x", "-p", "-o", "-f", "-", NULL };
    AUTO_HELPER struct helper tar = { .remote = copy->remote };
    if (!made || start_tar(&tar, copy, argv, true, err) < 0)
        return -1;

    struct feed feed = { &tar };
    int result = tree_pack(copy->local, copy->is_new, (struct tree_sink){ feed_tar, &feed }, err);
    if (result < 0 && !feed.is_refused)
        return -1;
    /* If tar has stopped reading, its own words are the better reason. */
    struct error ignored;
    job_close_stdin(&tar.job, copy->remote, &ignored);
    return helper_wait(&tar, err) < 0 ? -1 : result;
}

int copy_folder_out(const struct copy *copy, struct error *err)
{
    const char *argv[] = { "tar", "-c", "-f", "-", ".", NULL };
    AUTO_HELPER struct helper tar = { .remote = copy->remote };
    if (start_tar(&tar, copy, argv, false, err) < 0)
        return -1;
    if (copy->is_new && mkdir(copy->local, 0700) < 0)
        return error_system(err, errno, "create the folder %s", copy->local);
    AUTO_CLOSE int folder =
        open(copy->local, O_PATH | O_DIRECTORY | O_CLOEXEC | (copy->is_named ? 0 : O_NOFOLLOW));
    if (folder < 0)
        return error_system(err, errno, "open the folder %s", copy->local);
    if (tree_unpack(folder, copy->is_new, (struct tree_source){ helper_read, &tar }, err) < 0)
        return -1;
    return helper_wait(&tar, err);
}
