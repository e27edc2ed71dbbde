/* Pulls HTTP/1 messages off a transport: first the head, then the body piece by piece. */
#pragma once

#include "http/server.h"
#include "http/transport.h"

/* Its strings last until the next head is read. */
struct http_head {
    const char *method; /* of a request */
    char *target;       /* likewise */
    int status;         /* of a response */
    bool version_1_1;
    bool keep_alive;
    bool upgrade;
    int64_t content_length; /* HTTP_CHUNKED if it is not known */
    struct http_header *headers;
    size_t header_count;
};

enum http_message {
    HTTP_MESSAGE_REQUEST,
    HTTP_MESSAGE_RESPONSE,
    HTTP_MESSAGE_RESPONSE_TO_HEAD,
};

struct http_reader;

struct http_reader *http_reader_new(struct transport *transport);
void http_reader_free(struct http_reader *reader);

/* Waits for the first byte of a message. The end of the stream is ERROR_DISCONNECTED. */
int http_reader_await(struct http_reader *reader, int64_t deadline, struct error *err);

/*
 * Begins the next message. What two parsers could frame differently is ERROR_INVALID, and a head
 * past the limits is ERROR_TOO_LARGE.
 */
int http_reader_head(struct http_reader *reader, enum http_message kind, struct http_head *out,
                     int64_t deadline, struct error *err);

/* As http_read(). Trailers are dropped. */
ssize_t http_reader_body(struct http_reader *reader, const uint8_t **data, int64_t deadline,
                         struct error *err);

/* Whether the message's last byte has arrived. Safe from any thread. */
bool http_reader_is_complete(const struct http_reader *reader);

/* After an upgrade: the next bytes as they are, those that came early first. */
ssize_t http_reader_raw(struct http_reader *reader, const uint8_t **data, int64_t deadline,
                        struct error *err);

/*
 * Refuses a bare CR or LF and a folded header in a piece of a head or of framing, which older
 * versions of llhttp let through. *last is the byte before the piece, 0 at first.
 */
int http_check_lines(const uint8_t *text, size_t len, uint8_t *last, struct error *err);

/* The first value under a name in any letter case, or NULL. */
const char *http_headers_find(const struct http_header *headers, size_t count, const char *name);
