#include "cascade/wasm_image.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/embedded.h"
#include "base/file.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/thread.h"

#define USR "/wasm/usr"
#define PREPARE_TIME (30 * SECOND)
#define IMAGE_LIMIT (64 * MiB)
#define RETRY_AFTER (60 * SECOND)
#define PAGE (4 * KiB)

int wasm_check(const char *assets, struct error *err)
{
    AUTO_FREE char *program = xasprintf("%s/wasm" WASM_PROGRAM, assets);
    if (access(program, X_OK) < 0)
        return error_set(err, ERROR_UNSUPPORTED, "Wasmtime is not among the assets");
    return 0;
}

/* Sparse, for the stack and the spare heap are zeros. */
static int seal(const struct buffer *memory, struct error *err)
{
    static const uint8_t zeros[PAGE];
    AUTO_CLOSE int fd = memfd_create("python", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd < 0 || ftruncate(fd, (off_t)memory->len) < 0)
        return error_system(err, errno, "create the image");
    for (size_t at = 0; at + PAGE <= memory->len; at += PAGE) {
        if (memcmp(memory->data + at, zeros, PAGE) != 0 &&
            pwrite_all(fd, memory->data + at, PAGE, at) < 0)
            return error_system(err, errno, "write the image");
    }
    if (fcntl(fd, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_GROW | F_SEAL_SHRINK | F_SEAL_SEAL) < 0)
        return error_system(err, errno, "seal the image");
    return take_fd(&fd);
}

static int prepare(const struct wasm_config *config, const char *usr, struct error *err)
{
    AUTO_BUFFER struct buffer sources = { 0 }, nothing = { 0 };
    for (const struct embedded_file *file = config->drivers; file->name; file++) {
        buffer_append(&sources, file->name, strlen(file->name) + 1);
        buffer_append(&sources, file->bytes, file->size);
        buffer_append(&sources, "", 1);
    }
    struct wasm_order order = { .kind = WASM_PREPARE,
                                .parts = { &sources, &nothing },
                                .time = PREPARE_TIME,
                                .memory = IMAGE_LIMIT,
                                .client_fd = -1 };
    struct wasm_worker worker;
    if (wasm_worker_start(config, usr, -1, &worker, err) < 0)
        return -1;
    AUTO_WASM_OUTCOME struct wasm_outcome outcome = { 0 };
    wasm_worker_ask(&worker, &order, &outcome);
    wasm_worker_end(&worker);
    if (outcome.verdict != WASM_ANSWERED)
        return error_set(err, ERROR_INTERNAL, "%s", outcome.reason);
    return seal(&outcome.events, err);
}

static bool is_same_file(const struct stat *a, const struct stat *b)
{
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino && a->st_ctime == b->st_ctime;
}

/* Gives a new descriptor of it. */
static int take(struct wasm_image *image, const struct wasm_config *config, const char *usr,
                struct error *err)
{
    struct stat source;
    if (stat(usr, &source) < 0)
        return error_system(err, errno, "find %s", usr);
    LOCK(&image->lock);
    if (!is_same_file(&source, &image->source) ||
        (image->fd < 0 && clock_now() > image->retry_at)) {
        close_fd(&image->fd);
        image->source = source;
        image->fd = prepare(config, usr, &image->failure);
        image->retry_at = deadline_in(RETRY_AFTER);
        if (image->fd < 0) {
            error_prefix(&image->failure, "Python does not start on Wasmtime");
            log_warn("%s; cells will run a tier higher", image->failure.message);
        }
    }
    if (image->fd < 0) {
        *err = image->failure;
        return -1;
    }
    int copy = fcntl(image->fd, F_DUPFD_CLOEXEC, 0);
    return copy < 0 ? error_system(err, errno, "share the image") : copy;
}

int wasm_image_start_worker(struct wasm_image *image, const struct wasm_config *config,
                            struct wasm_worker *out, struct error *err)
{
    if (wasm_check(config->assets, err) < 0)
        return -1;
    AUTO_FREE char *path = xasprintf("%s" USR, config->assets), *usr = realpath(path, NULL);
    AUTO_CLOSE int fd = take(image, config, usr ?: path, err);
    return fd < 0 ? -1 : wasm_worker_start(config, usr ?: path, fd, out, err);
}
