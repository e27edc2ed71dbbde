/* The requests about the guest as a whole. */
#pragma once

#include "request.h"

#define PROC_FILE_LIMIT (1 * MiB)

request_handler machine_sync;
request_handler machine_metrics;

/* Whether anything but the agent is computing, or waiting for the disk. */
bool machine_is_busy(void);
