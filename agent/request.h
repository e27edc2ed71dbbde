/*
 * One request of the host, from its message to its last reply.
 *
 * A handler either replies at once, or leaves a job that goes on in short steps. A step runs when
 * the stream or the request's descriptor has changed, and never blocks.
 */
#pragma once

#include "loop.h"
#include "wire/protocol.h"
#include "wire/session.h"

/* What handlers and steps return. They may also fail, which sends the error as the last reply. */
enum progress {
    PROGRESS_DONE,
    PROGRESS_WAIT,   /* for the stream, the descriptor or request_wake() */
    PROGRESS_MORE,   /* step again when the others have had their turn */
    PROGRESS_BROKEN, /* a failure among raw bytes, which only a reset can tell */
};

struct request;

struct job {
    int (*step)(struct request *request, struct error *err);

    /* Frees the state, however the request ends. NULL means free(). */
    void (*release)(void *state);

    /* The job goes on after the host has left, and looks for that itself. */
    bool outlives_host;
};

struct request {
    struct wire_stream *stream;
    struct source source; /* for the job to use; closed with the request */
    void *state;

    const struct job *job;
    struct timer wake;
    struct buffer message;
    bool ended;
};

/* The message is valid only during the call. */
typedef int request_handler(struct request *request, const struct message *message,
                            struct error *err);

/* Does what a change of the stream calls for. A new request goes to dispatch(). */
void request_serve(struct wire_stream *stream, request_handler *dispatch);

/* For a handler to return: the job takes its first step as soon as the handler is done. */
int request_continue(struct request *request, const struct job *job, void *state);

/* Asks for a step, now or later. The last call counts. */
void request_wake(struct request *request);
void request_wake_at(struct request *request, int64_t when);

/* Ends the agent's direction before the request is done. */
void request_end_output(struct request *request);

/* Replies share one buffer, so each is sent before the next begins. */
struct message_writer reply_begin(enum reply_type type);
void reply_send(struct request *request, struct message_writer reply);

/* Sends REPLY_DONE and returns PROGRESS_DONE. */
int reply_done(struct request *request);
