/*
 * What a sandbox's commands have written and how they ended, kept in spools on the host and handed
 * to any number of readers. Safe from any thread.
 */
#pragma once

#include "sandbox/spool.h"
#include "wire/channel.h"

/* For each sandbox. Past them the oldest goes: output in whole blocks, commands once finished. */
#define OUTPUTS_SIZE_LIMIT (64 * MiB)
#define OUTPUTS_COMMAND_LIMIT 512

/* The undelivered output that one snapshot holds, over all commands. */
#define OUTPUTS_SAVE_LIMIT SPOOL_CAPACITY

struct outputs;
struct output_reader;

/* By tag, or by pid if that is NULL. Of several, the newest that runs, or else the newest. */
struct command_selector {
    uint32_t pid;
    const char *tag;
};

/* Fails with the ERROR_NOT_FOUND for a selector. */
int command_not_found(const struct command_selector *selector, struct error *err);

/* Before the channel's first connection. folder and saved are those of guest_open(). */
struct outputs *outputs_open(struct channel *channel, const char *folder,
                             const struct buffer *saved, struct error *err);

/* After the channel is freed, and the last reader. Leaves the folder. */
void outputs_free(struct outputs *outputs);

int outputs_save(struct outputs *outputs, struct buffer *out, struct error *err);

/*
 * Is told of each command that has a record, when it ends, and before any reader is. It runs under
 * a lock, and may read the spool. refusal is NULL unless the command did not start.
 */
typedef void command_end_fn(void *context, const struct spool *spool, const struct error *refusal);
void outputs_on_end(struct outputs *outputs, command_end_fn *tell, void *context);

/* Likewise gives those that have ended unseen by any client, and so perhaps by any listener. */
void outputs_each_unseen_end(struct outputs *outputs, command_end_fn *tell, void *context);

/* Tells it of those that still run, as their guest is about to be discarded, and then of no more.
 */
void outputs_interrupt(struct outputs *outputs);

/* From now on nothing touches the folder, and calls fail with ERROR_SANDBOX_GONE. */
void outputs_end(struct outputs *outputs);

/* Lets commands go on that a failed write to the host's disk has held up. */
void outputs_retry(struct outputs *outputs);

struct output_request {
    const struct buffer *spawn; /* a REQUEST_SPAWN */
    int client_fd;              /* as channel_write()'s abort_fd */
    bool has_terminal;
    const char *tag;             /* may be NULL */
    const char *idempotency_key; /* may be NULL */
    uint32_t digest;             /* of what a repetition must repeat */
    uint64_t record;             /* for its status */
};

/*
 * Sends the request and gives a reader from the beginning. If a command has the same key already,
 * the reader is on that one; with another digest it is ERROR_CONFLICT.
 */
struct output_reader *outputs_start(struct outputs *outputs, const struct output_request *request,
                                    int64_t deadline, struct error *err);

/* A reader from the first output that no client has been sent. The command may have finished. */
struct output_reader *outputs_attach(struct outputs *outputs,
                                     const struct command_selector *selector, struct error *err);

int outputs_status(struct outputs *outputs, const struct command_selector *selector,
                   struct command_status *out, struct error *err);

/* Gives each command that has started, the oldest first. The callback runs under a lock. */
void outputs_each(struct outputs *outputs,
                  void (*visit)(void *context, const struct command_status *status), void *context);

/* As spool_copy_lane(), with the status at that moment. It counts as no delivery. */
struct output_slice {
    enum output_lane lane;
    uint64_t offset;
    size_t limit;
    struct buffer *data;
    struct command_status status;
};

int outputs_slice(struct outputs *outputs, const struct command_selector *selector,
                  struct output_slice *slice, struct error *err);

struct output_event {
    enum {
        EVENT_STARTED,
        EVENT_OUTPUT,
        EVENT_ENDED
    } kind;
    const struct command_status *status;
    enum output_lane lane;
    const struct buffer *data;
};

/*
 * Gives STARTED, any number of OUTPUT, then ENDED; each lasts until the next call. Fails with the
 * agent's reason if the command did not start, with ERROR_TIMEOUT at the deadline (and may then be
 * called again), and with ERROR_DISCONNECTED once the peer of client_fd, unless that is -1, is
 * gone.
 */
int output_reader_next(struct output_reader *reader, int client_fd, int64_t deadline,
                       struct output_event *out, struct error *err);

/* That of the request which started the command; another than its own if it is a repetition. */
uint64_t output_reader_record(struct output_reader *reader);

/* The client has been sent all of that event. Due before the next one is asked for. */
void output_reader_delivered(struct output_reader *reader);

/* The command goes on. */
void output_reader_close(struct output_reader *reader);
