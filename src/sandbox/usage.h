/* What a guest says of its own use of CPU, memory and disk. */
#pragma once

#include "sandbox/guest.h"

/* Sizes are bytes. Every number fits an int64_t. */
struct usage {
    uint64_t cpu_count;
    uint64_t cpu_busy; /* since boot, like cpu_total */
    uint64_t cpu_total;
    uint64_t memory_total;
    uint64_t memory_used;
    uint64_t memory_cache;
    uint64_t disk_total;
    uint64_t disk_used;
};

int usage_sample(struct guest *guest, int64_t deadline, struct usage *out, struct error *err);

/* The CPU's load between two samples, from 0 to 100. */
double usage_cpu_percent(const struct usage *earlier, const struct usage *later);
