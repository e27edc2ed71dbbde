/* The machine that Firecracker is asked to boot. A restore finds it in the device state. */
#pragma once

#include "runtime/firecracker_api.h"
#include "runtime/runtime.h"

/* Raise this with any change to the devices, or to their paths in the jail. */
#define FIRECRACKER_DEVICE_LAYOUT "1"

/* A new object: what is to be PUT, under the path for it. */
json_t *firecracker_describe_boot(const struct shape *shape, enum cpu_baseline baseline);

/* Sends that. The machine is not started. */
int firecracker_prepare_boot(struct firecracker_api *api, const struct shape *shape,
                             enum cpu_baseline baseline, struct error *err);

/* For a machine that runs. With no limits it asks nothing, and those of its snapshot stay. */
int firecracker_limit_disk(struct firecracker_api *api, const struct disk_limits *limits,
                           struct error *err);
