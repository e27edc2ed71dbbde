#include "wire/pipe.h"

#include "unit.h"

void pipe_open(struct pipe *pipe)
{
    *pipe = (struct pipe){
        .host = session_new(SESSION_HOST),
        .guest = session_new(SESSION_GUEST),
        .greeting = { .version = WIRE_VERSION, .nonce = "nonce of", .sandbox_id = "sandbox" },
    };
}

void pipe_close(struct pipe *pipe)
{
    session_free(pipe->host);
    session_free(pipe->guest);
    buffer_free(&pipe->to_guest);
    buffer_free(&pipe->to_host);
}

void pipe_greet(struct pipe *pipe)
{
    /* No byte of it is zero, or a frame after a torn nonce could supply the rest. */
    int64_t epoch = ++pipe->greeting.wall_clock;
    for (int i = 0; i < 8; i++)
        pipe->greeting.nonce[8 + i] = 0xa0 | ((epoch >> (4 * i)) & 15);
    session_greet(pipe->host, &pipe->greeting);
}

size_t pipe_collect(struct session *from, struct buffer *way, size_t limit)
{
    const uint8_t *data;
    size_t len = session_output(from, &data);
    len = MIN(len, limit);
    if (len) {
        buffer_append(way, data, len);
        session_sent(from, len);
    }
    return len;
}

int pipe_deliver(struct buffer *way, struct session *to, size_t limit, struct error *err)
{
    if (way->len == 0)
        return 0;
    size_t room;
    uint8_t *input = session_input(to, &room);
    size_t len = MIN(MIN(way->len, limit), room);
    memcpy(input, way->data, len);
    buffer_consume(way, len);
    return session_received(to, len, err);
}

void pipe_deliver_to_guest(struct pipe *pipe, size_t limit)
{
    struct error err;
    assert_ok(pipe_deliver(&pipe->to_guest, pipe->guest, limit, &err));
    const struct greeting *greeting = session_greeting(pipe->guest);
    if (!greeting)
        return;
    assert_string_equal(greeting->sandbox_id, pipe->greeting.sandbox_id);
    assert_in_range(greeting->wall_clock, 1, pipe->greeting.wall_clock);
    session_answer(pipe->guest);
    pipe->answers++;
}

bool pipe_settle(struct pipe *pipe)
{
    struct error err;
    for (bool moved = false;; moved = true) {
        pipe_collect(pipe->host, &pipe->to_guest, SIZE_MAX);
        pipe_collect(pipe->guest, &pipe->to_host, SIZE_MAX);
        if (!pipe->to_guest.len && !pipe->to_host.len)
            return moved;
        pipe_deliver_to_guest(pipe, SIZE_MAX);
        assert_ok(pipe_deliver(&pipe->to_host, pipe->host, SIZE_MAX, &err));
    }
}
