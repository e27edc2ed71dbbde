#include "keeper_shape.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/mount.h>

#include "base/file.h"
#include "base/memory.h"

int shape_show_memory(uint64_t memory, const char *folder, struct error *err)
{
    AUTO_FREE char *text = xasprintf("MemTotal: %" PRIu64 " kB\n", memory / KiB);
    AUTO_FREE char *file = xasprintf("%s/meminfo", folder);
    AUTO_FREE char *whole = xasprintf("%s/proc", folder);
    if (file_replace(AT_FDCWD, file, text, strlen(text), false, err) < 0 ||
        make_folders(whole, 0755, err) < 0)
        return -1;
    /* Linux lets runsc mount a /proc of its own only while one is to be seen with nothing on it. */
    if (unshare(CLONE_NEWNS) < 0 || mount("/proc", whole, NULL, MS_BIND, NULL) < 0 ||
        mount(file, "/proc/meminfo", NULL, MS_BIND, NULL) < 0)
        return error_system(err, errno, "cover /proc/meminfo");
    return 0;
}

cpu_set_t shape_narrow_cpus(unsigned count)
{
    cpu_set_t all = { 0 }, few = { 0 };
    sched_getaffinity(0, sizeof(all), &all);
    int here = MAX(sched_getcpu(), 0);
    for (int i = 0; i < CPU_SETSIZE && (unsigned)CPU_COUNT(&few) < count; i++) {
        int cpu = (here + i) % CPU_SETSIZE;
        if (CPU_ISSET(cpu, &all))
            CPU_SET(cpu, &few);
    }
    sched_setaffinity(0, sizeof(few), &few);
    return all;
}

static size_t widen_process(const char *pid, const cpu_set_t *all)
{
    AUTO_FREE char *path = xasprintf("/proc/%s/task", pid);
    AUTO_STRINGS struct strings threads = { 0 };
    list_folder(AT_FDCWD, path, &threads, &(struct error){ 0 });
    size_t widened = 0;
    for (size_t i = 0; i < threads.count; i++) {
        pid_t thread = (pid_t)strtol(threads.items[i], NULL, 10);
        cpu_set_t had;
        widened += sched_getaffinity(thread, sizeof(had), &had) == 0 &&
                   CPU_COUNT(&had) < CPU_COUNT(all) &&
                   sched_setaffinity(thread, sizeof(*all), all) == 0;
    }
    return widened;
}

void shape_widen_cpus(const cpu_set_t *all)
{
    /* A thread that is made during one pass takes after its maker. */
    for (size_t widened = 1, pass = 0; widened > 0 && pass < 8; pass++) {
        AUTO_STRINGS struct strings pids = { 0 };
        list_folder(AT_FDCWD, "/proc", &pids, &(struct error){ 0 });
        widened = 0;
        for (size_t i = 0; i < pids.count; i++)
            widened += widen_process(pids.items[i], all);
    }
}

void shape_spare_sentry(pid_t sentry)
{
    struct error ignored; /* the sandbox then ends whole, at worst */
    AUTO_STRINGS struct strings pids = { 0 };
    list_folder(AT_FDCWD, "/proc", &pids, &ignored);
    for (size_t i = 0; i < pids.count; i++) {
        uint64_t pid;
        AUTO_FREE char *path = xasprintf("/proc/%s/oom_score_adj", pids.items[i]);
        if (text_to_u64(pids.items[i], INT32_MAX, &pid) && pid > 1 && (pid_t)pid != sentry)
            file_write_text(AT_FDCWD, path, "1000", &ignored);
    }
}
