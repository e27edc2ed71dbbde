/* What a guest that has replaced its agent sends to the host, after a true answer. */
#include "fuzz.h"
#include "wire/frame.h"
#include "wire/protocol.h"

#define OPEN_STREAMS 3

static int receive(struct session *host, struct feed feed)
{
    struct error err;
    while (feed.len > 0) {
        const uint8_t *data;
        uint8_t *room = session_input(host, &feed.piece);
        ssize_t len = feed_next(&feed, &data, &err);
        memcpy(room, data, len);
        if (session_received(host, len, &err) < 0)
            return -1;
    }
    return 0;
}

static void send_all(struct session *host)
{
    const uint8_t *data;
    for (size_t len; (len = session_output(host, &data));)
        session_sent(host, len);
}

static void read_messages(struct wire_stream *stream)
{
    for (;;) {
        const uint8_t *data;
        size_t len = wire_stream_peek(stream, &data), cursor = 0, bytes;
        REQUIRE(len <= WIRE_WINDOW);
        struct message message;
        struct error err;
        ssize_t size = message_parse(data, len, &message, &err);
        if (size <= 0)
            return;
        message_number(&message, FIELD_PID, 0);
        message_bytes(&message, FIELD_DATA, &bytes);
        REQUIRE(bytes < (size_t)size);
        for (const char *text; (text = message_next_text(&message, FIELD_PATH, &cursor));)
            REQUIRE(strlen(text) < (size_t)size);
        protocol_read_error(&message, &err);
        wire_stream_consume(stream, size);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
    struct session *host = session_new(SESSION_HOST);
    struct answer answer = { .nonce = { 1 }, .version = WIRE_VERSION };
    session_greet(host, &(struct greeting){ .version = WIRE_VERSION, .nonce = { 1 } });
    send_all(host);
    REQUIRE(receive(host, (struct feed){ (uint8_t *)&answer, sizeof(answer) }) == 0);
    REQUIRE(session_established(host));

    struct error err;
    for (int i = 0; i < OPEN_STREAMS; i++)
        wire_stream_write(session_open(host, &err), "request", 7);
    /* In two halves, so that the second can answer what the host made of the first. */
    for (size_t half = 0, cut = len / 2; half < 2; half++) {
        send_all(host);
        if (receive(host, (struct feed){ data + half * cut, half ? len - cut : cut }) < 0)
            break;
        for (struct wire_stream *stream; (stream = session_next_changed(host));) {
            read_messages(stream);
            if (wire_stream_ended(stream) || wire_stream_abandoned(stream))
                wire_stream_close(stream);
        }
    }
    session_free(host);
    return 0;
}
