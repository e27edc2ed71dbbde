/*
 * A checkpoint is a few files that only runsc can read. A snapshot holds them end to end as its
 * memory, each from the start of a page, and lists them where a VMM's device state would be.
 * Each call takes a descriptor of the jail's scratch folder.
 */
#pragma once

#include "runtime/runtime.h"

/* Leaves an empty folder for the files. */
int gvisor_image_clear(int scratch, struct error *err);

/* Gives keep() the files that runsc has written. */
int gvisor_image_pack(int scratch, machine_keep_fn *keep, void *context, struct error *err);

/* Lays out the files of a bound slot, for a sandbox that has never run. */
int gvisor_image_unpack(int scratch, const char *slot_folder, const struct buffer *list,
                        struct error *err);
