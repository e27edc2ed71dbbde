/* One ublk device, and the threads that serve all of them. Safe from any thread. */
#pragma once

#include "store/slot.h"

struct ublk_ring;
struct ublk_device;

/* The owner is that of ublk_owner_of(). */
struct ublk_ring *ublk_ring_start(struct slots *slots, uint64_t owner, struct error *err);

/* After a failure threads may still use the slots, and all that is left to do is exit. */
int ublk_ring_stop(struct ublk_ring *ring, struct error *err);

struct ublk_device *ublk_device_create(struct ublk_ring *ring, uint64_t size, struct error *err);

/* A failure is logged, and leaves the device to ublk_host_clear(). */
void ublk_device_destroy(struct ublk_device *device);

/* Before this, and once that slot is closed, the device reads as zeros and refuses writes. */
void ublk_device_show(struct ublk_device *device, const struct slot *slot);

const char *ublk_device_path(const struct ublk_device *device);

/* False if it has another size, or if someone else has removed it. */
bool ublk_device_fits(const struct ublk_device *device, uint64_t size);

/* The errno of a write that the slot it shows could not store, else 0. */
int ublk_device_lost_write(const struct ublk_device *device);
