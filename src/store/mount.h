/* The store's FUSE mount, and the threads that serve it. */
#pragma once

#include "store/slot.h"

struct mount;

/* Gives a descriptor of the FUSE device, or says what the host lacks. */
int mount_open_device(struct error *err);

/* Removes whatever is mounted for a data folder, live or dead, and fails its pending requests. */
int mount_clear(const char *data_dir, struct error *err);

/* If someone else ends the mount, this process gets SIGTERM. */
struct mount *mount_start(const char *data_dir, struct slots *slots, struct error *err);

/* After a failure threads may still use the slots, and all that is left to do is exit. */
int mount_stop(struct mount *mount, struct error *err);

/* See files_drop_memory(). */
void mount_drop_memory(struct mount *mount, uint64_t serial);
