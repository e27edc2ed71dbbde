/*
 * The agent and all that it starts share one cgroup, with a limit on processes and threads, so a
 * command costs nothing more. When a fork fails for that limit, the agent alone moves on to a new
 * cgroup. Each gets a part of what is left, so the kernel's own limits are never reached.
 */
#include "crowd.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/file.h"
#include "base/memory.h"
#include "cache.h"
#include "machine.h"

#define HIGHEST_PRIORITY (-20)

static void on_limit_reached(struct source *source);

static struct source limit_events = { .fd = -1, .ready = on_limit_reached };
static bool limited;

/* The kernel allows a thread for each 128 KiB of memory, and a process takes more than that. */
static uint64_t next_limit(void)
{
    uint64_t threads = machine_figure("/proc/sys/kernel/threads-max", "");
    uint64_t pids = machine_figure("/proc/sys/kernel/pid_max", "");
    uint64_t taken = machine_figure("/proc/loadavg", "/");
    return MIN((threads - MIN(taken, threads)) / 4, (pids - MIN(taken, pids)) / 2);
}

static bool enter_new_group(void)
{
    static unsigned count;
    struct error ignored;
    source_close(&limit_events);
    AUTO_FREE char *path = xasprintf(CGROUPS "/ramet.%u", count++);
    AUTO_FREE char *limit = xasprintf("%ju", (uintmax_t)next_limit());
    AUTO_CLOSE int group = open_folder(path, 0755, &ignored);
    if (group < 0)
        return false;
    file_write_text(group, "pids.max", limit, &ignored);

    /* It counts as changed until it has been read. */
    char events[64];
    limit_events.fd = openat(group, "pids.events", O_RDONLY | O_CLOEXEC);
    if (read(limit_events.fd, events, sizeof(events)) > 0)
        source_wait_for(&limit_events, EPOLLPRI);
    return cache_move_under(take_fd(&group));
}

bool crowd_leave(void)
{
    if (!limited)
        return false;
    /* Among hundreds that all want to run, the agent still comes first. Its children do not. */
    if (sched_setscheduler(0, SCHED_OTHER | SCHED_RESET_ON_FORK, &(struct sched_param){ 0 }) == 0)
        setpriority(PRIO_PROCESS, 0, HIGHEST_PRIORITY);
    return enter_new_group();
}

static void on_limit_reached(struct source *source)
{
    crowd_leave();
}

void crowd_init(void)
{
    struct error ignored;
    /* Otherwise moving a process waits for a grace period of RCU, which takes several ticks. */
    mount(NULL, CGROUPS, NULL, MS_REMOUNT | MS_NOSUID | MS_NODEV | MS_NOEXEC,
          "nsdelegate,favordynmods");
    file_write_text(AT_FDCWD, CGROUPS "/cgroup.subtree_control", "+memory", &ignored);
    limited = file_write_text(AT_FDCWD, CGROUPS "/cgroup.subtree_control", "+pids", &ignored) == 0;
    /* A limit for each user would hold a new command to account for an old one's processes. */
    if (enter_new_group() && limited)
        setrlimit(RLIMIT_NPROC, &(struct rlimit){ RLIM_INFINITY, RLIM_INFINITY });
}
