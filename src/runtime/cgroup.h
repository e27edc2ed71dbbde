/* One cgroup for each jail, in v2 or in the v1 hierarchies, under one for the whole server. */
#pragma once

#include "base/error.h"
#include "base/text.h"

#define CGROUP_HIERARCHY_LIMIT 3

struct cgroups;

struct cgroup_limits {
    unsigned cpus;
    uint64_t memory;
    unsigned threads;
};

/* Takes up the groups that an earlier server of this run folder left, wherever it ran. */
struct cgroups *cgroups_open(const char *run_dir, struct error *err);

/* Removes the server's own group too, if nothing is left in it. */
void cgroups_close(struct cgroups *cgroups);

void cgroups_list(const struct cgroups *cgroups, struct strings *names);

/* Fills doors with descriptors, or -1: a process joins by writing "0" to each. */
int cgroup_create(const struct cgroups *cgroups, const char *name,
                  const struct cgroup_limits *limits, int doors[CGROUP_HIERARCHY_LIMIT],
                  struct error *err);

int cgroup_set_memory(const struct cgroups *cgroups, const char *name, uint64_t limit,
                      struct error *err);
void cgroup_set_background(const struct cgroups *cgroups, const char *name, bool background);
bool cgroup_holds(const struct cgroups *cgroups, const char *name, int pid);

/* A new string: the path of the list of its processes, which the second call takes. */
char *cgroup_members_path(const struct cgroups *cgroups, const char *name);

/* Of its processes and the children that they have reaped. The v1 `cpu` controller keeps no sum. */
int64_t cgroup_cpu_time(const char *members_path);

/* Whether the group has reached its limit on memory, and had a process killed for memory. */
bool cgroup_outgrew_memory(const struct cgroups *cgroups, const char *name);

/* Kills whatever is in it first. A missing group is fine. */
int cgroup_remove(const struct cgroups *cgroups, const char *name, struct error *err);
