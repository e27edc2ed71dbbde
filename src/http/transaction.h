/* Inside this folder: one request and its reply, on a connection. */
#pragma once

#include <pthread.h>

#include "http/reader.h"
#include "http/socket.h"

enum reply_stage {
    REPLY_NOT_BEGUN,
    REPLY_STREAMING,
    REPLY_ENDED,
    REPLY_BROKEN,
};

struct transaction {
    struct http_request request;
    struct http_head head;
    struct socket_transport *socket;
    struct http_reader *reader;
    struct connection *connection; /* server.c's */

    pthread_mutex_t lock; /* guards owes_continue: it goes out before the reply, or never */
    bool owes_continue;

    enum reply_stage stage;
    int status;
    struct buffer added_headers;
    struct buffer unsent;
    bool bodiless;
    bool chunked;
    int64_t remaining; /* of the length that was promised, or HTTP_CHUNKED */
    bool closing;

    const char *standing; /* one of the two below, or NULL */
    bool tells_standing;
};

#define STANDING_HEADER "X-Ramet-Standing"
#define STANDING_OF_VOUCHED "vouched"
#define STANDING_OF_SPARED "spared"

static inline struct transaction *transaction_of(const struct http_request *request)
{
    return CONTAINER_OF(request, struct transaction, request);
}

/* The result can be replied to even if no head is ever read. */
void transaction_init(struct transaction *transaction, struct socket_transport *socket,
                      struct http_reader *reader);
int transaction_read_head(struct transaction *transaction, int64_t deadline, struct error *err);

/* Answers `Expect: 100-continue`, if that is still owed. */
int transaction_invite_body(struct transaction *transaction, struct error *err);

/* Frees what it holds, and says whether the connection can take another request. */
bool transaction_conclude(struct transaction *transaction);

/* Appends one line of a head. Control characters in the value become spaces. */
void http_append_header(struct buffer *out, const char *name, const char *value);

/* Appends a piece of a body, framed if it is chunked. */
void http_append_piece(struct buffer *out, bool chunked, const void *data, size_t len);

#define HTTP_LAST_CHUNK "0\r\n\r\n"
