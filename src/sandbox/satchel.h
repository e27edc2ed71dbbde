/*
 * The bytes that a sandbox of the cascade carries beside its machine, if it has one. Nothing on
 * this floor reads them. They are in each of its captures, and so follow it through pause, fork,
 * snapshot, rollback and the remote. A write survives the death of any process. Safe from any
 * thread.
 */
#pragma once

#include "sandbox/sandbox.h"

#define SATCHEL_LIMIT (256 * MiB)

/* Changes when the contents do by any way but a write, as in a rollback. Never 0, never reused. */
uint64_t satchel_edition(struct sandbox *sandbox);

/* Appends all of it to out. */
int satchel_read(struct sandbox *sandbox, struct buffer *out, uint64_t *edition, struct error *err);

enum satchel_mode {
    SATCHEL_APPEND,
    SATCHEL_REPLACE,
};

/*
 * All or nothing. The edition is that of a read: if it is out of date, the sandbox is paused or it
 * has ended, this is ERROR_SANDBOX_GONE.
 */
int satchel_write(struct sandbox *sandbox, uint64_t edition, enum satchel_mode mode,
                  const struct buffer *bytes, struct error *err);
