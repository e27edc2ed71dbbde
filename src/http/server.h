/*
 * A blocking HTTP/1.1 server with one thread per connection. A handler gets a request whose head
 * has arrived, reads as much of its body as it likes, and replies before, during or after that.
 * Nothing is buffered in either direction, so a blocked call is the back-pressure.
 */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "base/buffer.h"
#include "base/clock.h"
#include "base/error.h"

#define HTTP_HEAD_LIMIT (64 * KiB) /* the request line and all headers */
#define HTTP_HEADER_COUNT_LIMIT 256
#define HTTP_HEAD_TIMEOUT (30 * SECOND)  /* from a request's first byte to the end of its head */
#define HTTP_IDLE_TIMEOUT (620 * SECOND) /* between requests, and for a reader to take a byte */
#define HTTP_BODY_TIMEOUT (60 * SECOND)  /* the usual wait for the next piece of a body */

struct http_header {
    const char *name;
    const char *value;
};

/* It and its strings last until the handler returns. None of them is decoded. */
struct http_request {
    const char *method;
    const char *path;  /* starts with a slash */
    const char *query; /* what follows the question mark, or empty */
    const struct http_header *headers;
    size_t header_count;
    int64_t content_length; /* HTTP_CHUNKED if it is not known */
};

#define HTTP_CHUNKED (-1)

/* The first value under a name in any letter case, or NULL. */
const char *http_header(const struct http_request *request, const char *name);

/* Takes all of that name out of the request, so that it is not relayed either. */
void http_remove_header(struct http_request *request, const char *name);

/* Whether Content-Type, without its parameters, is this one. */
bool http_has_type(const struct http_request *request, const char *type);

/*
 * Points *data at the next piece of the body, which lasts until the next read, and returns its
 * length: 0 at the end. The first read answers `Expect: 100-continue`. Fails with ERROR_TIMEOUT
 * (after which it may be called again), ERROR_DISCONNECTED or ERROR_INVALID. One thread may read
 * while another replies.
 */
ssize_t http_read(struct http_request *request, const uint8_t **data, int64_t deadline,
                  struct error *err);

/* Appends the rest of the body to out. More than limit is ERROR_TOO_LARGE, as soon as it shows. */
int http_read_all(struct http_request *request, size_t limit, struct buffer *out,
                  struct error *err);

/* Adds a header to the reply, before it begins. Control characters in the value become spaces. */
void http_add_header(struct http_request *request, const char *name, const char *format, ...)
    PRINTF_LIKE(3);

/* A whole reply in one write. type may be NULL. It is no fault if the client has gone. */
void http_reply(struct http_request *request, int status, const char *type, const void *body,
                size_t len);

/*
 * A streamed reply of length bytes, or HTTP_CHUNKED. The head leaves with the first write, which
 * may be empty. If the handler returns without http_end(), the connection is cut, which the client
 * sees as a broken reply. After one write has failed, all do.
 */
void http_begin(struct http_request *request, int status, const char *type, int64_t length);
int http_write(struct http_request *request, const void *data, size_t len, struct error *err);

/* Ends a streamed reply, with its last bytes if len is not 0. Says whether all was sent. */
bool http_end(struct http_request *request, const void *data, size_t len);

bool http_reply_has_begun(const struct http_request *request);

/* Once it has. A reply also carries the id of the thread's request, as X-Request-Id. */
int http_reply_status(const struct http_request *request);

/* For poll(POLLRDHUP) alone, which fires when the client hangs up or the server stops. */
int http_descriptor(const struct http_request *request);

/*
 * A connection is anonymous until a handler vouches for it, because a request has shown a
 * credential. Its address is then trusted for a day. A server that is full makes room by cutting
 * the anonymous connection whose last request is the oldest.
 */
void http_vouch(struct http_request *request);

/* Until this request ends, its connection is not cut so, and a 401 does not count against it. */
void http_spare(struct http_request *request);

/*
 * For a request that a trusted server has relayed: the reply says which of those two was called, so
 * that http_relay_onward() can do the same for the client's own connection.
 */
void http_tell_standing(struct http_request *request);

/* Whether the client's address is not trusted, and has had too many replies of 401 lately. */
bool http_is_barred(const struct http_request *request);

/* 0 is no limit. */
struct http_limits {
    unsigned connections; /* whatever it says, they take at most half of the descriptors */
    unsigned connections_per_address;
    unsigned anonymous_connections; /* of an address that is not trusted */
    unsigned failures_per_minute;
};

struct http_server;
struct tls;

struct http_server_options {
    const char *listen; /* HOST:PORT or [HOST]:PORT; port 0 takes a free one */
    void (*handle)(void *context, struct http_request *request);
    /* Words the reply to what never became a request: malformed, too large, or one too many. */
    void (*refuse)(struct http_request *request, int status, const char *message);
    void *context;
    struct tls *tls; /* NULL for plain HTTP */
    struct http_limits limits;
    int64_t head_timeout; /* 0 for HTTP_HEAD_TIMEOUT */
    int64_t idle_timeout; /* 0 for HTTP_IDLE_TIMEOUT */
};

struct http_server *http_server_start(const struct http_server_options *options, struct error *err);

/* HOST:PORT, as bound. */
const char *http_server_address(const struct http_server *server);

/* Shuts every connection down, waits for the handlers to return, and frees the server. */
void http_server_stop(struct http_server *server);
