/* The requests about the guest as a whole. */
#pragma once

#include "request.h"

#define PROC_FILE_LIMIT (1 * MiB)

request_handler machine_sync;
request_handler machine_metrics;

/* The number after a label in a file of /proc, or 0. */
uint64_t machine_figure(const struct buffer *text, const char *label);

/* Whether anything but the agent is computing, or waiting for the disk. */
bool machine_is_busy(void);
