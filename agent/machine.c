#include "machine.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/cputime.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"
#include "base/thread.h"

/* The columns of the first line of /proc/stat; the later ones are already part of these. */
enum {
    TICKS_IDLE = 3,
    TICKS_IO_WAIT = 4,
    TICKS_COLUMNS = 8,
};

/* Closing the pipe tells the request, if it is still there. */
static void sync_then_close(void *argument)
{
    AUTO_FREE int *fd = argument;
    sync();
    close(*fd);
}

static int step_sync(struct request *request, struct error *err)
{
    char nothing;
    if (read(request->source.fd, &nothing, 1) == 0)
        return reply_done(request);
    source_wait_for(&request->source, EPOLLIN);
    return PROGRESS_WAIT;
}

/* The one call that cannot be cut into steps, and so the agent's only use of a thread. */
int machine_sync(struct request *request, const struct message *message, struct error *err)
{
    static const struct job job = { .step = step_sync };
    int ends[2];
    if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) < 0)
        return error_system(err, errno, "create a pipe");
    request->source.fd = ends[0];

    int *done = xmalloc(sizeof(*done));
    *done = ends[1];
    /* In a guest with no pid left, a stall is better than a snapshot that lacks data. */
    if (thread_start(NULL, "sync", sync_then_close, done, err) < 0)
        sync_then_close(done);
    return request_continue(request, &job, NULL);
}

uint64_t machine_figure(const char *path, const char *label)
{
    struct error ignored;
    AUTO_BUFFER struct buffer text = { 0 };
    file_read(AT_FDCWD, path, PROC_FILE_LIMIT, &text, &ignored);
    return text_figure(buffer_text(&text), label);
}

bool machine_is_busy(void)
{
    struct error ignored;
    AUTO_BUFFER struct buffer text = { 0 };
    return file_read(AT_FDCWD, "/proc/stat", PROC_FILE_LIMIT, &text, &ignored) >= 0 &&
           text_figure(buffer_text(&text), "\nprocs_running") +
                   text_figure(buffer_text(&text), "\nprocs_blocked") >
               1;
}

static int add_cpu(struct message_writer reply, struct error *err)
{
    AUTO_BUFFER struct buffer text = { 0 };
    if (file_read(AT_FDCWD, "/proc/stat", PROC_FILE_LIMIT, &text, err) < 0)
        return -1;
    char *at = (char *)text_after(buffer_text(&text), "cpu ");
    if (!at)
        return error_set(err, ERROR_INTERNAL, "/proc/stat lacks the CPU times");

    uint64_t busy = 0;
    uint64_t total = 0;
    for (int column = 0; column < TICKS_COLUMNS; column++) {
        uint64_t ticks = strtoull(at, &at, 10);
        total += ticks;
        if (column != TICKS_IDLE && column != TICKS_IO_WAIT)
            busy += ticks;
    }
    uint64_t count = 0;
    for (; (at = strstr(at, "\ncpu")); at++)
        count++;

    uint64_t tick = SECOND / sysconf(_SC_CLK_TCK);
    busy *= tick;
    total *= tick;
    if (total == 0) { /* gVisor counts only for each process */
        AUTO_STRINGS struct strings pids = { 0 };
        if (list_folder(AT_FDCWD, "/proc", &pids, err) < 0)
            return -1;
        busy = cputime_of_processes(&pids);
        total = clock_now() * count;
    }
    message_add_number(reply, FIELD_CPU_COUNT, count);
    message_add_number(reply, FIELD_CPU_BUSY, busy);
    message_add_number(reply, FIELD_CPU_TOTAL, total);
    return 0;
}

static int add_memory(struct message_writer reply, struct error *err)
{
    AUTO_BUFFER struct buffer text = { 0 };
    if (file_read(AT_FDCWD, "/proc/meminfo", PROC_FILE_LIMIT, &text, err) < 0)
        return -1;
    uint64_t total = text_figure(buffer_text(&text), "MemTotal:") * KiB;
    uint64_t available = text_figure(buffer_text(&text), "\nMemAvailable:") * KiB;
    message_add_number(reply, FIELD_MEMORY_TOTAL, total);
    message_add_number(reply, FIELD_MEMORY_USED, total - MIN(available, total));
    message_add_number(reply, FIELD_MEMORY_CACHE,
                       text_figure(buffer_text(&text), "\nCached:") * KiB);
    return 0;
}

static int add_disk(struct message_writer reply, struct error *err)
{
    struct statvfs disk;
    if (statvfs("/", &disk) < 0)
        return error_system(err, errno, "measure the disk");
    message_add_number(reply, FIELD_DISK_TOTAL, disk.f_blocks * disk.f_frsize);
    message_add_number(reply, FIELD_DISK_USED, (disk.f_blocks - disk.f_bfree) * disk.f_frsize);
    return 0;
}

int machine_metrics(struct request *request, const struct message *message, struct error *err)
{
    struct message_writer reply = reply_begin(REPLY_METRICS);
    if (add_cpu(reply, err) < 0 || add_memory(reply, err) < 0 || add_disk(reply, err) < 0)
        return -1;
    reply_send(request, reply);
    return PROGRESS_DONE;
}
