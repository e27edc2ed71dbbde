#include "http/transaction.h"

#include <assert.h>
#include <inttypes.h>
#include <poll.h>
#include <strings.h>

#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"
#include "base/thread.h"
#include "base/trace.h"
#include "http/status.h"

/* How much of a body that no one wanted is read, to keep the connection. */
#define SKIP_LIMIT (64 * KiB)
#define SKIP_TIMEOUT SECOND

void transaction_init(struct transaction *transaction, struct socket_transport *socket,
                      struct http_reader *reader)
{
    *transaction = (struct transaction){
        .request = { .method = "", .path = "/", .query = "" },
        .socket = socket,
        .reader = reader,
        .closing = true,
    };
}

int transaction_read_head(struct transaction *transaction, int64_t deadline, struct error *err)
{
    struct http_head *head = &transaction->head;
    if (http_reader_head(transaction->reader, HTTP_MESSAGE_REQUEST, head, deadline, err) < 0)
        return -1;

    char *query = head->target;
    const char *path = strsep(&query, "?");
    transaction->request = (struct http_request){
        .method = head->method,
        .path = path,
        .query = query ? query : "",
        .headers = head->headers,
        .header_count = head->header_count,
        .content_length = head->content_length,
    };
    const char *expect = http_header(&transaction->request, "Expect");
    transaction->owes_continue = expect && strcasecmp(expect, "100-continue") == 0 &&
                                 head->version_1_1 && head->content_length != 0;
    transaction->closing = !head->keep_alive || !head->version_1_1;
    return 0;
}

static bool skip_body(struct transaction *transaction)
{
    int64_t deadline = deadline_in(SKIP_TIMEOUT);
    for (size_t skipped = 0; skipped <= SKIP_LIMIT;) {
        const uint8_t *data;
        struct error ignored;
        ssize_t len = http_reader_body(transaction->reader, &data, deadline, &ignored);
        if (len <= 0)
            return len == 0;
        skipped += len;
    }
    return false;
}

bool transaction_conclude(struct transaction *transaction)
{
    buffer_free(&transaction->added_headers);
    buffer_free(&transaction->unsent);
    return transaction->stage == REPLY_ENDED && !transaction->closing && skip_body(transaction);
}

const char *http_header(const struct http_request *request, const char *name)
{
    return http_headers_find(request->headers, request->header_count, name);
}

void http_remove_header(struct http_request *request, const char *name)
{
    struct http_head *head = &transaction_of(request)->head;
    size_t kept = 0;
    for (size_t i = 0; i < head->header_count; i++) {
        if (strcasecmp(head->headers[i].name, name) != 0)
            head->headers[kept++] = head->headers[i];
    }
    request->header_count = head->header_count = kept;
}

bool http_has_type(const struct http_request *request, const char *type)
{
    const char *sent = http_header(request, "Content-Type");
    size_t len = strlen(type);
    return sent && strcspn(sent, "; \t") == len && strncasecmp(sent, type, len) == 0;
}

static int send_bytes(struct transaction *transaction, const void *data, size_t len,
                      struct error *err)
{
    struct transport *client = &transaction->socket->base;
    return client->ops->send(client, data, len, err);
}

int transaction_invite_body(struct transaction *transaction, struct error *err)
{
    static const char invitation[] = "HTTP/1.1 100 Continue\r\n\r\n";
    LOCK(&transaction->lock);
    if (!transaction->owes_continue)
        return 0;
    transaction->owes_continue = false;
    return send_bytes(transaction, invitation, sizeof(invitation) - 1, err);
}

ssize_t http_read(struct http_request *request, const uint8_t **data, int64_t deadline,
                  struct error *err)
{
    struct transaction *transaction = transaction_of(request);
    if (transaction_invite_body(transaction, err) < 0)
        return -1;
    return http_reader_body(transaction->reader, data, deadline, err);
}

int http_read_all(struct http_request *request, size_t limit, struct buffer *out, struct error *err)
{
    int64_t deadline = deadline_in(HTTP_BODY_TIMEOUT);
    for (size_t total = 0; request->content_length <= (int64_t)limit;) {
        const uint8_t *data;
        ssize_t len = http_read(request, &data, deadline, err);
        if (len < 0)
            return error_set(err, ERROR_INVALID, "the body is incomplete: %s", err->message);
        if (len == 0)
            return 0;
        total += len;
        if (total > limit)
            break;
        buffer_append(out, data, len);
    }
    return error_set(err, ERROR_TOO_LARGE, "the body is longer than %zu bytes", limit);
}

void http_append_header(struct buffer *out, const char *name, const char *value)
{
    buffer_append_text(out, name);
    buffer_append_text(out, ": ");
    size_t start = out->len;
    buffer_append_text(out, value);
    for (uint8_t *byte = out->data + start; *byte; byte++) {
        if (*byte < ' ' || *byte == 0x7f)
            *byte = ' ';
    }
    buffer_append_text(out, "\r\n");
}

void http_add_header(struct http_request *request, const char *name, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    AUTO_FREE char *value = xvasprintf(format, args);
    va_end(args);
    http_append_header(&transaction_of(request)->added_headers, name, value);
}

void http_append_piece(struct buffer *out, bool chunked, const void *data, size_t len)
{
    if (len == 0)
        return;
    if (chunked)
        buffer_printf(out, "%zx\r\n", len);
    buffer_append(out, data, len);
    if (chunked)
        buffer_append_text(out, "\r\n");
}

/* After a refusal, or with no invitation, the rest of the body may never come. */
static void settle_connection(struct transaction *transaction, int status)
{
    LOCK(&transaction->lock);
    if (!http_reader_is_complete(transaction->reader) &&
        (status >= 300 || transaction->owes_continue))
        transaction->closing = true;
    transaction->owes_continue = false;
}

/* A reply that is relayed may have one of its own. */
static void add_request_id(struct transaction *transaction)
{
    static const char line[] = "\nX-Request-Id:";
    const char *added = buffer_text(&transaction->added_headers);
    if (*trace_current.request_id && strncasecmp(added, line + 1, strlen(line + 1)) != 0 &&
        !strcasestr(added, line))
        http_append_header(&transaction->added_headers, "X-Request-Id", trace_current.request_id);
}

void http_begin(struct http_request *request, int status, const char *type, int64_t length)
{
    struct transaction *transaction = transaction_of(request);
    assert(transaction->stage == REPLY_NOT_BEGUN);
    settle_connection(transaction, status);
    add_request_id(transaction);

    bool unframed = status < 200 || status == 204 || status == 304;
    transaction->stage = REPLY_STREAMING;
    transaction->status = status;
    transaction->bodiless = unframed || text_equal(request->method, "HEAD");
    transaction->chunked =
        !transaction->bodiless && length == HTTP_CHUNKED && transaction->head.version_1_1;
    transaction->remaining = transaction->bodiless ? HTTP_CHUNKED : length;

    struct buffer *out = &transaction->unsent;
    buffer_printf(out, "HTTP/1.1 %d %s\r\n", status, http_status_text(status));
    if (type)
        http_append_header(out, "Content-Type", type);
    if (transaction->chunked)
        http_append_header(out, "Transfer-Encoding", "chunked");
    if (!unframed && length != HTTP_CHUNKED)
        buffer_printf(out, "Content-Length: %" PRId64 "\r\n", length);
    if (transaction->closing && status >= 200)
        http_append_header(out, "Connection", "close");
    if (transaction->tells_standing) /* before any of that name from a guest's server */
        http_append_header(out, STANDING_HEADER, transaction->standing ?: "none");
    buffer_append(out, transaction->added_headers.data, transaction->added_headers.len);
    buffer_append_text(out, "\r\n");
}

static int send_piece(struct transaction *transaction, const void *data, size_t len, bool last,
                      struct error *err)
{
    if (transaction->bodiless)
        len = 0;
    if (transaction->remaining != HTTP_CHUNKED) {
        if (len > (uint64_t)transaction->remaining)
            return error_set(err, ERROR_INTERNAL, "the reply is longer than it said");
        transaction->remaining -= (int64_t)len;
    }
    struct buffer *unsent = &transaction->unsent;
    if (unsent->len == 0 && !transaction->chunked)
        return send_bytes(transaction, data, len, err);

    http_append_piece(unsent, transaction->chunked, data, len);
    if (last && transaction->chunked)
        buffer_append_text(unsent, HTTP_LAST_CHUNK);
    int result = send_bytes(transaction, unsent->data, unsent->len, err);
    buffer_clear(unsent);
    return result;
}

int http_write(struct http_request *request, const void *data, size_t len, struct error *err)
{
    struct transaction *transaction = transaction_of(request);
    if (transaction->stage != REPLY_STREAMING)
        return error_set(err, ERROR_DISCONNECTED, "the client has gone");
    if (send_piece(transaction, data, len, false, err) == 0)
        return 0;
    transaction->stage = REPLY_BROKEN;
    return -1;
}

bool http_end(struct http_request *request, const void *data, size_t len)
{
    struct transaction *transaction = transaction_of(request);
    struct error ignored;
    bool whole = transaction->stage == REPLY_STREAMING &&
                 send_piece(transaction, data, len, true, &ignored) == 0 &&
                 transaction->remaining <= 0;
    transaction->stage = whole ? REPLY_ENDED : REPLY_BROKEN;
    return whole;
}

void http_reply(struct http_request *request, int status, const char *type, const void *body,
                size_t len)
{
    http_begin(request, status, type, (int64_t)len);
    http_end(request, body, len);
}

bool http_reply_has_begun(const struct http_request *request)
{
    return transaction_of(request)->stage != REPLY_NOT_BEGUN;
}

int http_reply_status(const struct http_request *request)
{
    return transaction_of(request)->status;
}

int http_descriptor(const struct http_request *request)
{
    return transaction_of(request)->socket->fd;
}
