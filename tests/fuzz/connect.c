/* A whole request of the Connect protocol: its headers, its frames and their JSON. */
#include "api/connect.h"

#include "http/transaction.h"
#include "peer.h"

static bool note_stream(struct http_request *request, struct buffer *notes)
{
    struct connect_stream stream = { 0 };
    struct error err;
    int result = connect_open(&stream, request, &err) < 0 ? -1 : 1;
    while (result > 0) {
        AUTO_JSON json_t *message = NULL;
        if ((result = connect_read(&stream, SECOND, &message, &err)) > 0) {
            REQUIRE(json_is_object(message));
            json_append(notes, message);
        }
    }
    connect_free(&stream);
    return result == 0;
}

static bool note_unary(struct http_request *request, struct buffer *notes)
{
    struct error err;
    AUTO_JSON json_t *message = connect_read_unary(request, &err);
    if (message)
        json_append(notes, message);
    else
        connect_reply_error(request, &err);
    return message;
}

static bool parse(struct feed feed, struct buffer *notes)
{
    struct peer peer = peer_of(feed);
    struct http_reader *reader = http_reader_new(&peer.socket.base);
    struct transaction call;
    struct error err;
    transaction_init(&call, &peer.socket, reader);
    bool accepted =
        transaction_read_head(&call, NEVER, &err) == 0 &&
        !http_header(&call.request, "Connect-Timeout-Ms") && /* it would race with the clock */
        (http_has_type(&call.request, CONNECT_STREAM_TYPE) ? note_stream
                                                           : note_unary)(&call.request, notes);
    transaction_conclude(&call);
    http_reader_free(reader);
    return accepted;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
    require_same_in_pieces(data, len, parse);
    return 0;
}
