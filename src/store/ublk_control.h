/* The kernel's side of ublk: adding and removing devices, and keeping the host away from them. */
#pragma once

#include <sys/ioctl.h>

#include <liburing.h>
#include <linux/ublk_cmd.h>

#include "base/error.h"

#define UBLK_DEPTH 16
#define UBLK_REQUEST_LIMIT (512 * KiB)
#define UBLK_SECTOR 512

/* Removing a device is mostly waiting for the kernel's grace periods. */
#define UBLK_REMOVALS_AT_ONCE 32

/* The encoding that Linux 6.4 brought and Debian 12's header lacks. */
#define UBLK_OPCODE(number, argument) _IOWR('u', number, struct argument)

/* Prepares a command to a ublk file, and gives the place for its argument. */
void *ublk_prepare(struct io_uring_sqe *entry, int fd, unsigned opcode);

/* A mark for the devices of a data folder. A copy of the folder has another. */
int ublk_owner_of(const char *data_dir, uint64_t *owner, struct error *err);

/* Loads the driver, and tells udev to leave the devices alone. */
int ublk_host_prepare(uint64_t owner, struct error *err);

/* Removes the devices that no running store serves any longer, and what udev was told. */
int ublk_host_clear(const char *data_dir, struct error *err);

/* Makes /dev/ublkcID. */
int ublk_control_add(uint64_t owner, uint64_t size, uint32_t *id, struct error *err);

/* Makes /dev/ublkbID, once its requests are being fetched. */
int ublk_control_start(uint32_t id, struct error *err);

/* Waits for the requests in flight, removes /dev/ublkbID and aborts the fetches. */
int ublk_control_stop(uint32_t id, struct error *err);

/* Does not wait for those who still have it open. */
int ublk_control_delete(uint32_t id, struct error *err);
