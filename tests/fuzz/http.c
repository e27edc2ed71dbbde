/* Requests from a client, and replies from a guest's port. */
#include "http/reader.h"
#include "http/url.h"
#include "peer.h"

static bool note_message(struct http_reader *reader, enum http_message kind, struct buffer *notes,
                         bool *last)
{
    struct http_head head;
    struct error err;
    if (http_reader_head(reader, kind, &head, NEVER, &err) < 0)
        return false;
    if (kind == HTTP_MESSAGE_REQUEST) {
        REQUIRE(!strpbrk(head.target, " \r\n"));
        AUTO_QUERY struct url_query query = { 0 };
        url_query_parse(head.target, &query, &err);
        buffer_printf(notes, "%s %s\n", head.method, head.target);
    }
    for (size_t i = 0; i < head.header_count; i++) {
        REQUIRE(!strpbrk(head.headers[i].name, ":\r\n") && !strpbrk(head.headers[i].value, "\r\n"));
        buffer_printf(notes, "%s: %s\n", head.headers[i].name, head.headers[i].value);
    }
    *last = !head.keep_alive || head.upgrade;

    const uint8_t *data;
    ssize_t len;
    while ((len = http_reader_body(reader, &data, NEVER, &err)) > 0)
        buffer_append(notes, data, len);
    return len == 0;
}

static bool parse(struct feed feed, struct buffer *notes)
{
    bool reply = feed.len > 4 && memcmp(feed.data, "HTTP", 4) == 0, accepted = true, last = false;
    struct peer peer = peer_of(feed);
    struct http_reader *reader = http_reader_new(&peer.socket.base);
    for (struct error err; accepted && !last && http_reader_await(reader, NEVER, &err) == 0;)
        accepted = note_message(reader, reply ? HTTP_MESSAGE_RESPONSE : HTTP_MESSAGE_REQUEST, notes,
                                &last);
    http_reader_free(reader);
    return accepted;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
    require_same_in_pieces(data, len, parse);
    return 0;
}
