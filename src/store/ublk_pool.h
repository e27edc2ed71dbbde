/*
 * Which slot has which ublk device, and the devices that wait for a slot: making one and removing
 * one each take the kernel milliseconds. Every call is safe from any thread.
 */
#pragma once

#include "store/ublk_device.h"

#define UBLK_SPARE_LIMIT 64

struct ublk_pool;

/* Removes what an earlier store left. It asks nothing more of the host until a device is wanted. */
struct ublk_pool *ublk_pool_open(const char *data_dir, struct slots *slots);

/* Removes every device. After a failure threads may still use the slots. */
int ublk_pool_close(struct ublk_pool *pool, struct error *err);

/* Gives a slot a device, once, and appends its path. */
int ublk_pool_attach(struct ublk_pool *pool, const char *slot, struct buffer *path,
                     struct error *err);

/* Appends the path of the slot's device, if it has one. */
void ublk_pool_find(struct ublk_pool *pool, const char *slot, struct buffer *path);

/* Fails if the slot could not store one of its device's writes. */
int ublk_pool_check_whole(struct ublk_pool *pool, const char *slot, struct error *err);

/* Takes a closed slot's device, or gives NULL. The caller destroys it or recycles it. */
struct ublk_device *ublk_pool_detach(struct ublk_pool *pool, const char *slot);

/* Keeps a device that nobody has open. Gives the spare that it displaces, or NULL. */
struct ublk_device *ublk_pool_recycle(struct ublk_pool *pool, struct ublk_device *device);
