/* What the table of commands (outputs.c) and its readers (output_reader.c) share. */
#pragma once

#include <sys/queue.h>

#include "base/thread.h"
#include "sandbox/outputs.h"

struct command {
    TAILQ_ENTRY(command) link;
    struct outputs *outputs;
    struct spool spool;
    struct channel_stream *stream; /* NULL once the agent has no more to say */
    bool held_up;                  /* its sink has left bytes untaken */
    bool disk_failed;              /* and the reason is a failed write */
    struct error *refusal;         /* why it did not start, if it did not */
    LIST_HEAD(, output_reader) readers;
};

struct outputs {
    struct channel *channel;
    char *folder;

    /* Guards what follows, each command and each reader's place. Taken before the channel's. */
    pthread_mutex_t lock;
    pthread_cond_t sent;            /* a reader is no longer in the middle of an event */
    TAILQ_HEAD(, command) commands; /* the oldest first */
    size_t count;
    command_end_fn *tell_end; /* or NULL */
    void *tell_context;
    bool ended;
};

struct output_reader {
    LIST_ENTRY(output_reader) link;
    struct command *command;
    int wakeup;            /* an eventfd */
    bool waiting;          /* for the wakeup */
    uint64_t place;        /* all before it has been delivered, and all after it is kept */
    int64_t sending_since; /* 0 between events */
    int client_fd;         /* where that event goes */

    /* The rest is its own thread's. */
    bool greeted;
    bool ending;
    uint64_t next_place;   /* after the event in hand */
    struct buffer records; /* from next_place on */
    struct buffer data;
    struct command_status status;
};

static inline bool command_is_running(const struct command *command)
{
    return command->spool.header.status.state == COMMAND_RUNNING;
}

/* All of these need the lock. */

int outputs_check_open(const struct outputs *outputs, struct error *err);
void command_resume(struct command *command);
void command_commit(struct command *command);

/* Forgets a command that never started, once nothing refers to it. */
void command_forget_if_refused(struct command *command);

struct output_reader *output_reader_new(struct command *command, uint64_t place, struct error *err);
void output_readers_wake(struct command *command);

/* Waits a moment for events that are on their way, which their clients may have seen already. */
void output_readers_settle(struct outputs *outputs);
