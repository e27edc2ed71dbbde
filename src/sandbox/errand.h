/* One request to a guest's agent and what follows it, on a stream of its own (wire/protocol.h). */
#pragma once

#include "base/clock.h"
#include "base/text.h"
#include "sandbox/guest.h"
#include "wire/channel.h"
#include "wire/protocol.h"

/* For each step, unless the caller has a deadline. A guest that is paused meanwhile uses it up. */
#define ERRAND_TIMEOUT (300 * SECOND)

/* For the replies that make up one list. */
#define ERRAND_LIST_LIMIT (32 * MiB)

/* For the texts with one tag in one reply. Each costs the host ten times its bytes, if it is short.
 */
#define ERRAND_TEXT_LIMIT 131072

/* For errand_next(): whatever comes. */
#define REPLY_ANY ((enum reply_type)0)

/* Zeroed means not begun. */
struct errand {
    struct guest *guest; /* borrowed */
    int client_fd;       /* as channel_read()'s abort_fd */
    int64_t deadline;    /* for every step, if it is not 0 */
    struct channel_stream *stream;
    struct buffer out; /* held back, so that a small request is one write */
    struct buffer in;
};

/* Sends nothing yet. The writer is for the request's fields. */
struct message_writer errand_begin(struct errand *errand, struct guest *guest, int client_fd,
                                   enum request_type type);

/* Raw bytes after the request. If the agent has refused it, fails with the agent's reason. */
int errand_write(struct errand *errand, const void *data, size_t len, struct error *err);

/* Sends what is held back. */
int errand_flush(struct errand *errand, struct error *err);

/* Sends what is held back, and ends the host's direction. */
int errand_send(struct errand *errand, struct error *err);

/*
 * Returns 1 with the next reply of that type, which lasts until the next read, or 0 at REPLY_DONE.
 * REPLY_ERROR is a failure. After ERROR_TIMEOUT it may be called again.
 */
int errand_next(struct errand *errand, enum reply_type type, struct message *reply,
                struct error *err);

/* Sends, then waits for one reply of that type. */
int errand_ask(struct errand *errand, enum reply_type type, struct message *reply,
               struct error *err);

/* Sends, then waits for REPLY_DONE. */
int errand_run(struct errand *errand, struct error *err);

/* Sends, then passes on each reply of that type, up to REPLY_DONE. */
int errand_list(struct errand *errand, enum reply_type type,
                void (*each)(void *context, const struct message *reply), void *context,
                struct error *err);

/* Points *data at the next raw bytes, until the next read, and returns their length or 0. */
ssize_t errand_read(struct errand *errand, const uint8_t **data, struct error *err);

/* Adds the next raw bytes to errand->in, and returns how many, or 0 at the end. */
ssize_t errand_fill(struct errand *errand, struct error *err);

/* Cancels the request unless it is complete. */
void errand_end(struct errand *errand);

#define AUTO_ERRAND __attribute__((cleanup(errand_end)))

/* Refuses a request that the agent could not take, at the front of the buffer. */
int errand_check_size(const struct buffer *request, struct error *err);

/* A new list of a reply's texts with that tag, up to ERRAND_TEXT_LIMIT of them. */
struct strings reply_texts(const struct message *reply, enum field_tag tag);
