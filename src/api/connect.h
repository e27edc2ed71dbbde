/* The Connect protocol with its JSON codec: error bodies, and the frames of streams. */
#pragma once

#include "base/json.h"
#include "http/server.h"

#define CONNECT_STREAM_TYPE "application/connect+json"

/* For one message from a client, in which input for a command is base64. */
#define CONNECT_MESSAGE_LIMIT (16 * MiB)

/* The whole reply to a unary call, or to a stream that is refused before it is read. */
void connect_reply_error(struct http_request *request, const struct error *err);

/* Reads a unary call's message, as a new object. */
json_t *connect_read_unary(struct http_request *request, struct error *err);

/* Both directions of a streaming call. Zeroed, it can be freed. */
struct connect_stream {
    struct http_request *request;
    int64_t deadline;           /* from Connect-Timeout-Ms, or NEVER */
    int64_t keepalive_interval; /* from Keepalive-Ping-Interval */
    struct buffer in;
    struct buffer out; /* frames that wait for connect_flush() */
};

int connect_open(struct connect_stream *stream, struct http_request *request, struct error *err);
void connect_free(struct connect_stream *stream);

/* Returns 1 with a new object, or 0 at the end of the request. patience is for each piece of it. */
int connect_read(struct connect_stream *stream, int64_t patience, json_t **out, struct error *err);

/* Adds a frame with this text, which is JSON. */
void connect_add_text(struct connect_stream *stream, const char *text, size_t len);

/* Takes the reference to message. */
void connect_add(struct connect_stream *stream, json_t *message);

int connect_flush(struct connect_stream *stream, struct error *err);

/* When a wait for something to send should end, with a keepalive or with the call. */
int64_t connect_wait_until(const struct connect_stream *stream);

/* Fails with ERROR_TIMEOUT once the call's own deadline has passed. */
int connect_check_deadline(const struct connect_stream *stream, struct error *err);

/* Flushes and ends the reply. failure is NULL for a success. Says whether the client was sent it.
 */
bool connect_end(struct connect_stream *stream, const struct error *failure);
