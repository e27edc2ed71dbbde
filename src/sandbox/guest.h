/*
 * The host's side of the conversation with one sandbox's agent: the channel, and the output of its
 * commands, which is kept in a folder. It outlives any one VMM, and so do its streams: while the
 * guest is suspended, calls wait for it, up to their deadlines. Safe from any thread.
 */
#pragma once

#include <stdbool.h>

#include "base/buffer.h"
#include "base/error.h"

struct channel;
struct guest;
struct outputs;

/*
 * With saved NULL, takes up what an earlier guest left in the folder, even one whose server was
 * killed. Otherwise the folder starts anew from what guest_save() gave; an empty buffer means no
 * commands. The folder is created when it is first needed, and removed by the caller.
 */
struct guest *guest_open(const char *folder, const struct buffer *saved, struct error *err);

struct guest *guest_hold(struct guest *guest);

/* The last release frees it, and leaves the folder. */
void guest_release(struct guest *guest);

/*
 * Starts a new epoch on a stream socket, which stays the caller's, and returns once the agent has
 * taken the clock, entropy and identity. If the socket later ends or the agent breaks the protocol,
 * lost() is called once, on the channel's thread, and must not block.
 */
int guest_connect(struct guest *guest, int fd, const char *sandbox_id, void (*lost)(void *context),
                  void *context, int64_t deadline, struct error *err);

/* On return nothing reads or writes the socket, no thread is left, and lost() will not be called.
 */
void guest_suspend(struct guest *guest);

/* While suspended: what a restore of this moment needs to go on with each command's output. */
int guest_save(struct guest *guest, struct buffer *out, struct error *err);

/* Suspends it for good. Calls, waiting or later, fail with ERROR_SANDBOX_GONE. */
void guest_end(struct guest *guest);

/* The same, without waiting for a greeting in progress. Output may be acknowledged and not kept. */
void guest_abandon(struct guest *guest);

/* Both last as long as the guest. */
struct channel *guest_channel(struct guest *guest);
struct outputs *guest_outputs(struct guest *guest);

/* Anyone may reach a public port, so its visitors must leave streams for commands and files. */
#define GUEST_CONNECTION_LIMIT 768

/* Counts a connection to one of its ports, until that ends. Past the limit it is ERROR_EXHAUSTED.
 */
int guest_admit_connection(struct guest *guest, struct error *err);
void guest_end_connection(struct guest *guest);

/* Does what clients do first (file reads, `/bin/bash -l -c script` unless NULL), with no trace. */
int guest_exercise(struct guest *guest, const char *script, int64_t deadline, struct error *err);

/* The same with a shell that reads no profile, so that nothing of its owner's runs. */
int guest_exercise_lightly(struct guest *guest, int64_t deadline, struct error *err);

/* The account that the SDKs expect, and that fleet_bake() adds. */
#define GUEST_USER "user"

/*
 * Takes `user` or `user:group`. A name that the guest lacks gets an account and a home; a number
 * needs none. With sudo set, the user may run that with no password, if the guest has it.
 */
int guest_add_user(struct guest *guest, const char *user, bool sudo, int64_t deadline,
                   struct error *err);

/* Has the guest write its dirty pages to its disk. */
int guest_sync(struct guest *guest, int64_t deadline, struct error *err);
