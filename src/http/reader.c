/*
 * llhttp pushes; callers pull. The parser is paused at the end of the head and of the message, so
 * it never runs into the next one. In between, each run takes all the input there is, and the
 * body's bytes slide together over the chunk framing that has just been parsed: one piece per read,
 * however small the chunks, and no second buffer.
 */
#include "http/reader.h"

#include <llhttp.h>
#include <stdatomic.h>
#include <strings.h>

#include "base/memory.h"
#include "base/text.h"

#define INPUT_SIZE (64 * KiB)

enum stage {
    STAGE_HEAD,
    STAGE_BODY,
    STAGE_COMPLETE,
};

struct http_reader {
    struct transport *transport;
    uint8_t *input;
    size_t start; /* input[start] to input[end] is not parsed yet */
    size_t end;

    llhttp_t parser;
    enum http_message kind;
    _Atomic enum stage stage;
    size_t overhead; /* bytes parsed since the last one of the body */

    /* All but the body's own bytes goes through http_check_lines(). */
    const uint8_t *unchecked;
    uint8_t last_checked;

    struct buffer text; /* the target, then each name and value, all ended by NULs */
    struct http_head head;
    uint8_t *piece;
    size_t piece_len;
};

static int on_text(llhttp_t *parser, const char *text, size_t len)
{
    struct http_reader *reader = parser->data;
    if (reader->stage == STAGE_HEAD)
        buffer_append(&reader->text, text, len);
    return 0;
}

static int on_text_complete(llhttp_t *parser)
{
    return on_text(parser, "", 1);
}

static int on_value_complete(llhttp_t *parser)
{
    struct http_reader *reader = parser->data;
    reader->head.header_count += reader->stage == STAGE_HEAD;
    return on_text_complete(parser);
}

static int on_head_complete(llhttp_t *parser)
{
    struct http_reader *reader = parser->data;
    reader->stage = STAGE_BODY;
    return HPE_PAUSED;
}

static int check_up_to(struct http_reader *reader, const char *end, struct error *err)
{
    return http_check_lines(reader->unchecked, (const uint8_t *)end - reader->unchecked,
                            &reader->last_checked, err);
}

static int on_body(llhttp_t *parser, const char *data, size_t len)
{
    struct http_reader *reader = parser->data;
    struct error ignored;
    if (check_up_to(reader, data, &ignored) < 0) {
        llhttp_set_error_reason(parser, "a line of its chunks is not ended by CR LF alone");
        return HPE_USER;
    }
    reader->unchecked = (const uint8_t *)data + len;
    if (reader->piece_len == 0)
        reader->piece = (uint8_t *)data;
    else
        memmove(reader->piece + reader->piece_len, data, len);
    reader->piece_len += len;
    return 0;
}

static int on_message_complete(llhttp_t *parser)
{
    struct http_reader *reader = parser->data;
    reader->stage = STAGE_COMPLETE;
    return HPE_PAUSED;
}

static const llhttp_settings_t callbacks = {
    .on_url = on_text,
    .on_url_complete = on_text_complete,
    .on_header_field = on_text,
    .on_header_field_complete = on_text_complete,
    .on_header_value = on_text,
    .on_header_value_complete = on_value_complete,
    .on_headers_complete = on_head_complete,
    .on_body = on_body,
    .on_message_complete = on_message_complete,
};

struct http_reader *http_reader_new(struct transport *transport)
{
    struct http_reader *reader = xcalloc(1, sizeof(*reader));
    reader->transport = transport;
    reader->input = xmalloc(INPUT_SIZE);
    return reader;
}

void http_reader_free(struct http_reader *reader)
{
    buffer_free(&reader->text);
    free(reader->head.headers);
    free(reader->input);
    free(reader);
}

/* Gives the number of bytes that wait to be parsed, receiving some if there are none. */
static ssize_t fill(struct http_reader *reader, int64_t deadline, struct error *err)
{
    if (reader->start == reader->end) {
        struct transport *from = reader->transport;
        ssize_t len = from->ops->receive(from, reader->input, INPUT_SIZE, deadline, err);
        if (len < 0)
            return -1;
        reader->start = 0;
        reader->end = len;
    }
    return (ssize_t)(reader->end - reader->start);
}

int http_reader_await(struct http_reader *reader, int64_t deadline, struct error *err)
{
    ssize_t len = fill(reader, deadline, err);
    if (len == 0)
        return error_set(err, ERROR_DISCONNECTED, "the connection was closed");
    return len < 0 ? -1 : 0;
}

/* Runs the parser over at most len waiting bytes. */
static int parse(struct http_reader *reader, size_t len, struct error *err)
{
    const char *text = (const char *)reader->input + reader->start;
    reader->unchecked = (const uint8_t *)text;
    llhttp_errno_t outcome = llhttp_execute(&reader->parser, text, len);
    if (outcome == HPE_PAUSED) {
        len = llhttp_get_error_pos(&reader->parser) - text;
        llhttp_resume(&reader->parser);
    } else if (outcome != HPE_OK) {
        return error_set(err, ERROR_INVALID, "malformed HTTP: %s",
                         llhttp_get_error_reason(&reader->parser));
    }
    if (check_up_to(reader, text + len, err) < 0)
        return -1;
    reader->start += len;
    reader->overhead = reader->piece_len ? 0 : reader->overhead + len;
    if (reader->overhead > HTTP_HEAD_LIMIT)
        return error_set(err, ERROR_TOO_LARGE, "the headers are longer than %u KiB",
                         (unsigned)(HTTP_HEAD_LIMIT / KiB));
    return 0;
}

int http_check_lines(const uint8_t *text, size_t len, uint8_t *last, struct error *err)
{
    for (size_t i = 0; i < len; *last = text[i++]) {
        if ((text[i] == '\n') != (*last == '\r'))
            return error_set(err, ERROR_INVALID, "malformed HTTP: a line must end with CR LF");
        if (*last == '\n' && (text[i] == ' ' || text[i] == '\t'))
            return error_set(err, ERROR_INVALID, "malformed HTTP: a header is folded");
    }
    return 0;
}

static char *take_string(char **cursor)
{
    char *text = *cursor;
    *cursor += strlen(text) + 1;
    return text;
}

static char *trim_end(char *text)
{
    size_t len = strlen(text);
    while (len > 0 && (text[len - 1] == ' ' || text[len - 1] == '\t'))
        text[--len] = '\0';
    return text;
}

static void collect_head(struct http_reader *reader)
{
    llhttp_t *parser = &reader->parser;
    struct http_head *head = &reader->head;
    char *cursor = (char *)reader->text.data;
    if (reader->kind == HTTP_MESSAGE_REQUEST) {
        head->method = llhttp_method_name(parser->method);
        head->target = take_string(&cursor);
    }
    head->status = parser->status_code;
    head->version_1_1 = parser->http_minor == 1;
    head->keep_alive = llhttp_should_keep_alive(parser);
    head->upgrade = parser->upgrade;
    bool open_ended = reader->kind != HTTP_MESSAGE_REQUEST || parser->flags & F_CHUNKED;
    bool sized = parser->flags & F_CONTENT_LENGTH || !open_ended;
    head->content_length = sized ? (int64_t)parser->content_length : HTTP_CHUNKED;

    head->headers = xcalloc(head->header_count + 1, sizeof(*head->headers));
    for (size_t i = 0; i < head->header_count; i++) {
        head->headers[i].name = take_string(&cursor);
        head->headers[i].value = trim_end(take_string(&cursor));
    }
}

static size_t count_headers(const struct http_head *head, const char *name)
{
    size_t count = 0;
    for (size_t i = 0; i < head->header_count; i++)
        count += strcasecmp(head->headers[i].name, name) == 0;
    return count;
}

static int check_head(const struct http_reader *reader, struct error *err)
{
    const llhttp_t *parser = &reader->parser;
    const struct http_head *head = &reader->head;
    if (parser->http_major != 1 || parser->http_minor > 1)
        return error_set(err, ERROR_INVALID, "only HTTP/1.0 and HTTP/1.1 are understood");
    if (head->header_count > HTTP_HEADER_COUNT_LIMIT)
        return error_set(err, ERROR_TOO_LARGE, "there are more than %d headers",
                         HTTP_HEADER_COUNT_LIMIT);
    for (size_t i = 0; i < head->header_count; i++) {
        const char *name = head->headers[i].name;
        if (!*name || strpbrk(name, " \t"))
            return error_set(err, ERROR_INVALID, "malformed HTTP: a header's name is not a token");
    }
    if (parser->content_length > INT64_MAX)
        return error_set(err, ERROR_INVALID, "malformed HTTP: Content-Length is too large");

    const char *coding = http_headers_find(head->headers, head->header_count, "Transfer-Encoding");
    size_t framings =
        count_headers(head, "Transfer-Encoding") + count_headers(head, "Content-Length");
    bool chunked = coding && strcasecmp(coding, "chunked") == 0 && parser->flags & F_CHUNKED;
    if (framings > 1 || (coding && !(chunked && head->version_1_1)))
        return error_set(err, ERROR_INVALID,
                         "malformed HTTP: a body needs one Content-Length, or in HTTP/1.1 one "
                         "Transfer-Encoding: chunked");

    if (reader->kind != HTTP_MESSAGE_REQUEST)
        return 0;
    size_t hosts = count_headers(head, "Host");
    if (hosts > 1 || (hosts == 0 && head->version_1_1))
        return error_set(err, ERROR_INVALID, "malformed HTTP: a request needs one Host");
    if (head->target[0] != '/' || parser->method == HTTP_CONNECT)
        return error_set(err, ERROR_INVALID, "the request's target must be a path");
    return 0;
}

static void begin_message(struct http_reader *reader, enum http_message kind)
{
    llhttp_init(&reader->parser, kind == HTTP_MESSAGE_REQUEST ? HTTP_REQUEST : HTTP_RESPONSE,
                &callbacks);
    reader->parser.data = reader;
    reader->kind = kind;
    reader->stage = STAGE_HEAD;
    reader->overhead = reader->piece_len = 0;
    reader->last_checked = 0;
    buffer_clear(&reader->text);
    free(reader->head.headers);
    reader->head = (struct http_head){ 0 };
}

int http_reader_head(struct http_reader *reader, enum http_message kind, struct http_head *out,
                     int64_t deadline, struct error *err)
{
    begin_message(reader, kind);
    while (reader->stage == STAGE_HEAD) {
        if (http_reader_await(reader, deadline, err) < 0 ||
            parse(reader, reader->end - reader->start, err) < 0)
            return -1;
    }
    collect_head(reader);
    if (check_head(reader, err) < 0)
        return -1;
    *out = reader->head;
    reader->overhead = 0;

    int status = out->status;
    bool never_has_body = status / 100 == 1 || status == 204 || status == 304;
    if (never_has_body || kind == HTTP_MESSAGE_RESPONSE_TO_HEAD || out->content_length == 0)
        reader->stage = STAGE_COMPLETE;
    return 0;
}

ssize_t http_reader_body(struct http_reader *reader, const uint8_t **data, int64_t deadline,
                         struct error *err)
{
    reader->piece_len = 0;
    while (reader->stage == STAGE_BODY && reader->piece_len == 0) {
        ssize_t len = fill(reader, deadline, err);
        if (len < 0 || (len > 0 && parse(reader, len, err) < 0))
            return -1;
        if (len > 0)
            continue;
        if (!llhttp_message_needs_eof(&reader->parser))
            return error_set(err, ERROR_DISCONNECTED, "the connection ended inside a body");
        reader->stage = STAGE_COMPLETE;
    }
    *data = reader->piece;
    return (ssize_t)reader->piece_len;
}

bool http_reader_is_complete(const struct http_reader *reader)
{
    return reader->stage == STAGE_COMPLETE;
}

ssize_t http_reader_raw(struct http_reader *reader, const uint8_t **data, int64_t deadline,
                        struct error *err)
{
    ssize_t len = fill(reader, deadline, err);
    *data = reader->input + reader->start;
    reader->start = reader->end;
    return len;
}

const char *http_headers_find(const struct http_header *headers, size_t count, const char *name)
{
    for (size_t i = 0; i < count; i++) {
        if (strcasecmp(headers[i].name, name) == 0)
            return headers[i].value;
    }
    return NULL;
}
