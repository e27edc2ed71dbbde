/*
 * An *annex* is a gVisor sandbox of `code-interpreter-v1` that works for another sandbox, its
 * owner, which has at most one. It has no network, and only ever serves that owner.
 *
 * No list, route, webhook or quota knows of it, and it has no deadline. Its commands see the
 * owner's id and variables. Otherwise it is a sandbox like any other, and sandbox.h applies:
 *
 *   sandbox_visit()    gives the visit for kernels.h and files.h, and wakes it
 *   sandbox_capture()  gives what annex_open() takes, for a fork or a snapshot
 *   sandbox_pause()    captures it durably; the next visit resumes it
 *
 * Left alone it sleeps, as under ramet.idle=always, and is then stored. It outlives the server,
 * and ends with its owner. If it passes its limit on memory it ends whole, and its record says so.
 * Safe from any thread.
 */
#pragma once

#include "sandbox/sandbox.h"

/* Gives a hold on the template, which it may first have to build. */
typedef struct snapshot *annex_template_fn(void *context, struct error *err);

/* Before fleet_start(). */
void annex_set_template(struct fleet *fleet, annex_template_fn *find, void *context);

/* ERROR_UNSUPPORTED, with the reason, on a host that cannot run gVisor. It does no I/O. */
int annex_check(struct fleet *fleet, struct error *err);

/*
 * Gives a hold on a new annex that runs: a restore of another's capture, or with NULL an unused one
 * from the pool. An owner that has one already is ERROR_CONFLICT, and a host that lacks gVisor or
 * the template's root is ERROR_UNSUPPORTED.
 */
struct sandbox *annex_open(struct sandbox *owner, struct snapshot *capture, struct error *err);

/* A hold on the owner's annex, also after a restart, or NULL. */
struct sandbox *annex_find(struct sandbox *owner);

/* Ends the owner's annex, if it has one, without waiting for the host to get its memory back. */
void annex_close(struct sandbox *owner);
