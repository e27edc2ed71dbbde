/*
 * runsc sizes a sandbox by its cgroup, which a jail cannot see, or else by the host. So the keeper
 * shows it a host of the sandbox's shape. The cgroup enforces that shape either way.
 */
#pragma once

#include <sched.h>

#include "base/error.h"

/* For this process and its children, from now on. The folder must be writable. */
int shape_show_memory(uint64_t memory, const char *folder, struct error *err);

/* Leaves this process only so many CPUs, and gives those that it had. */
cpu_set_t shape_narrow_cpus(unsigned count);

/* Gives them back to every thread of the jail. */
void shape_widen_cpus(const cpu_set_t *all);

/*
 * Has the host, when the cgroup is full, kill the largest of the guest's processes and not gVisor's
 * kernel. Each of those lives in a process that descends from one which the sentry has made by now.
 */
void shape_spare_sentry(pid_t sentry);
