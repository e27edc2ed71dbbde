/*
 * A cgroup's own figure of its use includes the page cache, and so stays at the limit. What counts
 * here is what the kernel cannot drop, and for guests also what they would have to read again.
 */
#include "runtime/gauge.h"

#include <fcntl.h>
#include <libgen.h>
#include <sched.h>
#include <unistd.h>

#include "base/file.h"
#include "base/memory.h"

struct dialect {
    const char *link; /* to the guests' group, as cgroup.c leaves it in the run folder */
    const char *limit;
    const char *anonymous, *shared, *mapped, *files; /* in memory.stat, with the groups below */
};

static const struct dialect dialects[] = {
    { "cgroup.unified", "memory.max", "\nanon ", "\nshmem ", "\nfile_mapped ", "\nfile " },
    { "cgroup.memory", "memory.limit_in_bytes", "\ntotal_rss ", "\ntotal_shmem ",
      "\ntotal_mapped_file ", "\ntotal_cache " },
};

struct gauge {
    const struct dialect *dialect;
    char *guests;
};

struct gauge *gauge_open(const char *run_dir)
{
    struct gauge *gauge = xcalloc(1, sizeof(*gauge));
    for (size_t i = 0; i < ARRAY_LEN(dialects) && !gauge->guests; i++) {
        AUTO_FREE char *link = xasprintf("%s/%s", run_dir, dialects[i].link);
        *gauge = (struct gauge){ &dialects[i], realpath(link, NULL) };
    }
    return gauge;
}

void gauge_close(struct gauge *gauge)
{
    free(gauge->guests);
    free(gauge);
}

/* With a newline in front, so that every label can begin with one. */
static int read_figures(const char *folder, const char *name, struct buffer *out, struct error *err)
{
    AUTO_FREE char *path = xasprintf("%s/%s", folder, name);
    buffer_clear(out);
    buffer_append_text(out, "\n");
    return file_read(AT_FDCWD, path, 64 * KiB, out, err);
}

static int read_group(const struct gauge *gauge, const char *group, struct machine_memory *out,
                      struct error *err)
{
    AUTO_BUFFER struct buffer text = { 0 };
    if (read_figures(group, "memory.stat", &text, err) < 0)
        return -1;
    const char *figures = buffer_text(&text);
    uint64_t shared = text_figure(figures, gauge->dialect->shared);
    uint64_t files = text_figure(figures, gauge->dialect->files);
    out->own = text_figure(figures, gauge->dialect->anonymous) + shared;
    /* The kernel counts shared memory, which is all of a gVisor guest's, as a file too. */
    out->mapped = MIN(text_figure(figures, gauge->dialect->mapped), files - MIN(shared, files));
    return 0;
}

/* A group without a limit says "max" or a huge number, or is the root and has no such file. */
static int apply_limits(const struct gauge *gauge, struct gauge_reading *out, struct error *err)
{
    uint64_t host = out->limit;
    AUTO_FREE char *path = xstrdup(gauge->guests);
    AUTO_BUFFER struct buffer text = { 0 };
    for (char *group = path; read_figures(group, gauge->dialect->limit, &text, err) == 0;
         group = dirname(group)) {
        uint64_t limit = text_figure(buffer_text(&text), "\n");
        struct machine_memory used;
        if (limit == 0 || limit >= host)
            continue;
        if (read_group(gauge, group, &used, err) < 0)
            return -1;
        out->limit = MIN(out->limit, limit);
        out->spare = MIN(out->spare, limit - MIN(used.own, limit));
    }
    return 0;
}

int gauge_read(const struct gauge *gauge, struct gauge_reading *out, struct error *err)
{
    if (!gauge->guests)
        return error_set(err, ERROR_INTERNAL, "the guests' memory cgroup is missing");
    AUTO_BUFFER struct buffer memory = { 0 };
    AUTO_BUFFER struct buffer load = { 0 };
    struct machine_memory guests;
    if (read_figures("/proc", "meminfo", &memory, err) < 0 ||
        read_figures("/proc", "loadavg", &load, err) < 0 ||
        read_group(gauge, gauge->guests, &guests, err) < 0)
        return -1;

    /* "0.10 0.20 0.30 2/345 6789" */
    const char *slash = strchrnul(buffer_text(&load), '/');
    const char *runnable = memrchr(load.data, ' ', slash - buffer_text(&load));
    cpu_set_t cpus;
    *out = (struct gauge_reading){
        .limit = text_figure(buffer_text(&memory), "\nMemTotal:") * KiB,
        .spare = text_figure(buffer_text(&memory), "\nMemAvailable:") * KiB,
        .guests = guests.own + guests.mapped,
        .runnable = runnable ? text_figure(runnable, " ") : 0,
        .cpus = sched_getaffinity(0, sizeof(cpus), &cpus) == 0 ? CPU_COUNT(&cpus)
                                                               : sysconf(_SC_NPROCESSORS_ONLN),
    };
    return apply_limits(gauge, out, err);
}

struct machine_memory gauge_machine(const struct gauge *gauge, const char *name)
{
    struct machine_memory memory = { 0 };
    AUTO_FREE char *group = xasprintf("%s/%s", gauge->guests ?: "", name);
    read_group(gauge, group, &memory, &(struct error){ 0 });
    return memory;
}
