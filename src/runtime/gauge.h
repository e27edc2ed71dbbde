/* What the guests use of this host, and what it has left. Safe from any thread. */
#pragma once

#include "base/error.h"

struct gauge;

struct gauge_reading {
    uint64_t limit;    /* the host's memory, or the tightest cgroup's above the guests */
    uint64_t spare;    /* what could still be had without anything being killed */
    uint64_t guests;   /* their own pages, and those of files that they have mapped */
    unsigned runnable; /* threads, on the whole host */
    unsigned cpus;     /* that this process may use */
};

/* After the runtime has been opened on the same folder. */
struct gauge *gauge_open(const char *run_dir);
void gauge_close(struct gauge *gauge);

int gauge_read(const struct gauge *gauge, struct gauge_reading *out, struct error *err);

struct machine_memory {
    uint64_t own;
    uint64_t mapped; /* a page that several machines share counts for the first */
};

/* Zeroed for a machine that has gone. */
struct machine_memory gauge_machine(const struct gauge *gauge, const char *name);
