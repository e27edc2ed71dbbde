#include "api/connect.h"

#include <endian.h>

#include "api/api.h"
#include "base/text.h"

#define FRAME_HEADER_SIZE 5
#define FLAG_END 0x02

#define DEFAULT_KEEPALIVE_SECONDS 90

/* Connect allows ten digits. */
#define TIMEOUT_MS_LIMIT UINT64_C(9999999999)

struct code {
    const char *name;
    int status;
};

static struct code code_of(enum error_kind kind)
{
    switch (kind) {
    case ERROR_INVALID:
    case ERROR_TOO_LARGE: /* as resource_exhausted, SDKs would advise another try */
        return (struct code){ "invalid_argument", 400 };
    case ERROR_CONFLICT:
        return (struct code){ "failed_precondition", 400 };
    case ERROR_UNAUTHENTICATED:
        return (struct code){ "unauthenticated", 401 };
    case ERROR_FORBIDDEN:
        return (struct code){ "permission_denied", 403 };
    case ERROR_NOT_FOUND:
        return (struct code){ "not_found", 404 };
    case ERROR_EXISTS:
        return (struct code){ "already_exists", 409 };
    case ERROR_EXHAUSTED:
        return (struct code){ "resource_exhausted", 429 };
    case ERROR_DISCONNECTED:
        return (struct code){ "canceled", 499 };
    case ERROR_UNSUPPORTED:
        return (struct code){ "unimplemented", 501 };
    case ERROR_SANDBOX_GONE:
    case ERROR_PORT_CLOSED:
    case ERROR_UNAVAILABLE:
        return (struct code){ "unavailable", 503 };
    case ERROR_TIMEOUT:
        return (struct code){ "deadline_exceeded", 504 };
    case ERROR_NO_SPACE:
    case ERROR_INTERNAL:
        break;
    }
    return (struct code){ "internal", 500 };
}

static json_t *error_body(const struct error *err)
{
    return json_pack("{ss so}", "code", code_of(err->kind).name, "message",
                     json_text(err->message));
}

void connect_reply_error(struct http_request *request, const struct error *err)
{
    api_reply_json(request, code_of(err->kind).status, error_body(err));
}

static int check_format(const struct http_request *request, const char *type,
                        const char *encoding_header, struct error *err)
{
    if (!http_has_type(request, type))
        return error_set(err, ERROR_UNSUPPORTED, "this call takes only the Content-Type %s", type);
    const char *encoding = http_header(request, encoding_header);
    if (encoding && !text_equal(encoding, "identity"))
        return error_set(err, ERROR_UNSUPPORTED, "Ramet does not support the %s \"%.200s\"",
                         encoding_header, encoding);
    return 0;
}

json_t *connect_read_unary(struct http_request *request, struct error *err)
{
    AUTO_BUFFER struct buffer text = { 0 };
    if (check_format(request, JSON_TYPE, "Content-Encoding", err) < 0 ||
        http_read_all(request, CONNECT_MESSAGE_LIMIT, &text, err) < 0)
        return NULL;
    return text.len ? json_parse_object(text.data, text.len, err) : json_object();
}

static int read_number(const struct http_request *request, const char *header, uint64_t max,
                       uint64_t *number, struct error *err)
{
    const char *text = http_header(request, header);
    if (text && !text_to_u64(text, max, number))
        return error_set(err, ERROR_INVALID, "%s must be a whole number from 0 to %ju", header,
                         (uintmax_t)max);
    return 0;
}

int connect_open(struct connect_stream *stream, struct http_request *request, struct error *err)
{
    uint64_t timeout_ms = 0;
    uint64_t keepalive = 0;
    if (check_format(request, CONNECT_STREAM_TYPE, "Connect-Content-Encoding", err) < 0 ||
        read_number(request, "Connect-Timeout-Ms", TIMEOUT_MS_LIMIT, &timeout_ms, err) < 0 ||
        read_number(request, "Keepalive-Ping-Interval", INT32_MAX, &keepalive, err) < 0)
        return -1;
    *stream = (struct connect_stream){
        .request = request,
        .deadline = timeout_ms ? deadline_in((int64_t)timeout_ms * MILLISECOND) : NEVER,
        .keepalive_interval = (int64_t)(keepalive ? keepalive : DEFAULT_KEEPALIVE_SECONDS) * SECOND,
    };
    return 0;
}

void connect_free(struct connect_stream *stream)
{
    buffer_free(&stream->in);
    buffer_free(&stream->out);
}

/* Returns 1 once that many bytes are there, or 0 if the request has ended between two frames. */
static int gather(struct connect_stream *stream, size_t len, int64_t patience, struct error *err)
{
    while (stream->in.len < len) {
        const uint8_t *data;
        int64_t deadline = MIN(stream->deadline, deadline_in(patience));
        ssize_t got = http_read(stream->request, &data, deadline, err);
        if (got == 0 && stream->in.len > 0)
            return error_set(err, ERROR_INVALID, "the request ends in the middle of a frame");
        if (got <= 0)
            return (int)got;
        buffer_append(&stream->in, data, got);
    }
    return 1;
}

int connect_read(struct connect_stream *stream, int64_t patience, json_t **out, struct error *err)
{
    int found = gather(stream, FRAME_HEADER_SIZE, patience, err);
    if (found <= 0)
        return found;
    uint32_t len;
    memcpy(&len, stream->in.data + 1, sizeof(len));
    len = be32toh(len);
    if (stream->in.data[0] != 0)
        return error_set(err, ERROR_INVALID, "a frame of the request has the flags 0x%02x, not 0",
                         stream->in.data[0]);
    if (len > CONNECT_MESSAGE_LIMIT)
        return error_set(err, ERROR_TOO_LARGE, "a frame of the request is longer than %d MiB",
                         (int)(CONNECT_MESSAGE_LIMIT / MiB));
    if (gather(stream, FRAME_HEADER_SIZE + len, patience, err) < 0)
        return -1;
    *out = json_parse_object(stream->in.data + FRAME_HEADER_SIZE, len, err);
    buffer_consume(&stream->in, FRAME_HEADER_SIZE + len);
    return *out ? 1 : -1;
}

static void add_frame(struct connect_stream *stream, uint8_t flags, const void *text, size_t len)
{
    uint32_t size = htobe32(len);
    buffer_append(&stream->out, &flags, sizeof(flags));
    buffer_append(&stream->out, &size, sizeof(size));
    buffer_append(&stream->out, text, len);
}

static void add_json_frame(struct connect_stream *stream, uint8_t flags, json_t *message)
{
    AUTO_BUFFER struct buffer text = { 0 };
    json_append(&text, message);
    add_frame(stream, flags, text.data, text.len);
    json_decref(message);
}

void connect_add_text(struct connect_stream *stream, const char *text, size_t len)
{
    add_frame(stream, 0, text, len);
}

void connect_add(struct connect_stream *stream, json_t *message)
{
    add_json_frame(stream, 0, message);
}

static void begin_reply(struct connect_stream *stream)
{
    if (!http_reply_has_begun(stream->request))
        http_begin(stream->request, 200, CONNECT_STREAM_TYPE, HTTP_CHUNKED);
}

int connect_flush(struct connect_stream *stream, struct error *err)
{
    begin_reply(stream);
    int result = http_write(stream->request, stream->out.data, stream->out.len, err);
    buffer_clear(&stream->out);
    return result;
}

int64_t connect_wait_until(const struct connect_stream *stream)
{
    return MIN(stream->deadline, deadline_in(stream->keepalive_interval));
}

int connect_check_deadline(const struct connect_stream *stream, struct error *err)
{
    if (clock_now() >= stream->deadline)
        return error_set(err, ERROR_TIMEOUT, "the time given in Connect-Timeout-Ms has run out");
    return 0;
}

bool connect_end(struct connect_stream *stream, const struct error *failure)
{
    add_json_frame(stream, FLAG_END,
                   failure ? json_pack("{so}", "error", error_body(failure)) : json_object());
    begin_reply(stream);
    return http_end(stream->request, stream->out.data, stream->out.len);
}
