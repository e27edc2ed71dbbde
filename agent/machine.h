/* The requests about the guest as a whole. */
#pragma once

#include "request.h"

#define CGROUPS "/sys/fs/cgroup"
#define PROC_FILE_LIMIT (1 * MiB)

request_handler machine_sync;
request_handler machine_metrics;

/* Whether anything but the agent is computing, or waiting for the disk. */
bool machine_is_busy(void);

/* The number after a label in one of the kernel's files; 0 if there is none. */
uint64_t machine_figure(const char *path, const char *label);
