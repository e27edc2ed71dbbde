#include "base/memory.h"
#include "unit.h"
#include "wire/frame.h"
#include "wire/pipe.h"

static const uint8_t zeros[2 * WIRE_WINDOW];

static int connect_pipe(void **state)
{
    struct pipe *pipe = *state = xmalloc(sizeof(*pipe));
    pipe_open(pipe);
    pipe_greet(pipe);
    pipe_settle(pipe);
    return 0;
}

static int free_pipe(void **state)
{
    pipe_close(*state);
    free(*state);
    return 0;
}

static struct wire_stream *open_with(struct session *session, const char *text, bool end)
{
    struct error err;
    struct wire_stream *stream = session_open(session, &err);
    assert_non_null(stream);
    wire_stream_write(stream, text, strlen(text));
    if (end)
        wire_stream_end(stream);
    return stream;
}

static struct wire_stream *accept_next(struct pipe *pipe)
{
    pipe_settle(pipe);
    struct wire_stream *stream = session_next_changed(pipe->guest);
    assert_non_null(stream);
    return stream;
}

static size_t available(const struct wire_stream *stream)
{
    const uint8_t *data;
    return wire_stream_peek(stream, &data);
}

static void assert_holds(const struct wire_stream *stream, const char *text)
{
    const uint8_t *data;
    assert_int_equal(wire_stream_peek(stream, &data), strlen(text));
    assert_memory_equal(data, text, strlen(text));
}

static struct wire_stream *adopt_in_new_host(struct pipe *pipe, uint64_t id, uint64_t offset)
{
    struct error err;
    session_free(pipe->host);
    pipe->host = session_new(SESSION_HOST);
    struct wire_stream *stream = session_adopt(pipe->host, id, offset, &err);
    assert_non_null(stream);
    pipe_greet(pipe);
    pipe_settle(pipe);
    return stream;
}

static int forge(struct pipe *pipe, struct frame frame, struct error *err)
{
    frame_append(&pipe->to_host, &frame, zeros);
    return pipe_deliver(&pipe->to_host, pipe->host, SIZE_MAX, err);
}

static void test_a_call_is_one_frame_each_way(void **state)
{
    struct pipe *pipe = *state;
    struct wire_stream *near = open_with(pipe->host, "ping", true);
    size_t one_frame = frame_size(&(struct frame){ .len = 4 });
    assert_int_equal(pipe_collect(pipe->host, &pipe->to_guest, SIZE_MAX), one_frame);

    struct wire_stream *far = accept_next(pipe);
    assert_true(wire_stream_ended(far));
    wire_stream_consume(far, 4);
    assert_false(pipe_settle(pipe));
    wire_stream_write(far, "pong", 4);
    wire_stream_end(far);
    wire_stream_close(far);
    assert_int_equal(pipe_collect(pipe->guest, &pipe->to_host, SIZE_MAX), one_frame);

    pipe_settle(pipe);
    assert_holds(near, "pong");
    assert_true(wire_stream_ended(near));
    wire_stream_consume(near, 4);
    wire_stream_close(near);
    assert_false(pipe_settle(pipe));
    session_hurry(pipe->host);
    assert_true(pipe_settle(pipe));
}

static void test_a_request_cut_at_any_byte_arrives_once(void **state)
{
    struct pipe *pipe = *state;
    const char *request = "before" GREETING_MAGIC "after";
    for (size_t kept = 0, len = 1; kept <= len; kept++) {
        struct wire_stream *near = open_with(pipe->host, request, true);
        len = pipe_collect(pipe->host, &pipe->to_guest, SIZE_MAX);
        assert_null(memmem(pipe->to_guest.data, len, GREETING_MAGIC, GREETING_MAGIC_LEN));
        pipe->to_guest.len = kept;
        pipe_greet(pipe);

        struct wire_stream *far = accept_next(pipe);
        assert_holds(far, request);
        assert_null(session_next_changed(pipe->guest));
        wire_stream_reset(far);
        wire_stream_reset(near);
        pipe_settle(pipe);
    }
}

static void test_a_greeting_torn_at_any_byte_is_ignored(void **state)
{
    struct pipe *pipe = *state;
    for (size_t kept = 0, len = 1; kept < len; kept++) {
        unsigned answers = pipe->answers;
        pipe_greet(pipe);
        len = pipe_collect(pipe->host, &pipe->to_guest, SIZE_MAX);
        pipe->to_guest.len = kept;
        pipe_settle(pipe);
        assert_int_equal(pipe->answers, answers);

        pipe_greet(pipe);
        pipe_collect(pipe->host, &pipe->to_guest, SIZE_MAX);
        while (pipe->to_guest.len)
            pipe_deliver_to_guest(pipe, 1);
        pipe_settle(pipe);
        assert_true(session_established(pipe->host));
    }
}

static void test_a_longer_greeting_is_understood(void **state)
{
    struct pipe *pipe = *state;
    struct error err;
    struct greeting sent = { .version = 7, .entropy = { [31] = 0xfe }, .sandbox_id = "later" };
    greeting_append(&pipe->to_guest, &sent);
    pipe->to_guest.len = 2 * sizeof(sent);
    buffer_printf(&pipe->to_guest, "abcd%02zx00" GREETING_MAGIC, sizeof(sent) + 2);
    assert_ok(pipe_deliver(&pipe->to_guest, pipe->guest, SIZE_MAX, &err));

    assert_memory_equal(session_greeting(pipe->guest), &sent, sizeof(sent));
    assert_false(pipe_collect(pipe->guest, &pipe->to_host, SIZE_MAX));
    session_answer(pipe->guest);
    assert_int_equal(session_peer_version(pipe->guest), 7);
}

static void test_a_slow_reader_stalls_only_its_stream(void **state)
{
    struct pipe *pipe = *state;
    struct wire_stream *near = open_with(pipe->host, "", false);
    wire_stream_write(near, zeros, sizeof(zeros));
    struct wire_stream *far = accept_next(pipe);
    assert_int_equal(available(far), WIRE_WINDOW);
    assert_int_equal(wire_stream_room(near), 0);

    open_with(pipe->host, "other", true);
    assert_holds(accept_next(pipe), "other");

    for (size_t left = sizeof(zeros); left > 0; left--) {
        if (available(far) == 0)
            pipe_settle(pipe);
        wire_stream_consume(far, 1);
    }
    pipe_settle(pipe);
    assert_true(wire_stream_room(near) >= WIRE_WINDOW / 2);
}

static void test_streams_take_turns(void **state)
{
    struct pipe *pipe = *state;
    wire_stream_write(open_with(pipe->host, "", false), zeros, WIRE_WINDOW);
    open_with(pipe->host, "small", true);
    pipe_collect(pipe->host, &pipe->to_guest, SIZE_MAX);
    pipe_collect(pipe->host, &pipe->to_guest, 100);
    pipe_deliver_to_guest(pipe, SIZE_MAX);
    assert_int_equal(available(session_next_changed(pipe->guest)), FRAME_PAYLOAD_LIMIT);
    assert_holds(session_next_changed(pipe->guest), "small");
}

static void test_an_early_reply_stops_the_upload(void **state)
{
    struct pipe *pipe = *state;
    struct wire_stream *near = open_with(pipe->host, "", false);
    wire_stream_write(near, zeros, sizeof(zeros));
    struct wire_stream *far = accept_next(pipe);
    wire_stream_write(far, "no", 2);
    wire_stream_end(far);
    wire_stream_close(far);
    pipe_settle(pipe);
    assert_true(wire_stream_abandoned(near));
    assert_true(wire_stream_ended(near));
    assert_holds(near, "no");
}

static void test_adoption_goes_on_from_the_offset(void **state)
{
    struct pipe *pipe = *state;
    struct error err;
    uint64_t id = wire_stream_id(open_with(pipe->host, "run", true));
    struct wire_stream *far = accept_next(pipe);
    uint64_t highest = wire_stream_id(open_with(pipe->host, "in flight", true));
    struct wire_stream *inherited = accept_next(pipe);
    wire_stream_write(far, "0123456789", 10);

    assert_holds(adopt_in_new_host(pipe, id, 4), "456789");
    assert_true(wire_stream_was_reset(inherited));
    assert_true(wire_stream_id(session_open(pipe->host, &err)) > highest);
}

static void test_adoption_that_cannot_work_is_reset(void **state)
{
    struct pipe *pipe = *state;
    const struct {
        bool request_ended;
        uint64_t id_shift, offset;
    } cases[] = {
        { false, 0, 5 },  /* half a request */
        { true, 0, 4 },   /* less was kept than was acknowledged */
        { true, 0, 11 },  /* more was kept than was written */
        { true, 100, 5 }, /* a request that never arrived */
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct wire_stream *near = open_with(pipe->host, "run", cases[i].request_ended);
        struct wire_stream *far = accept_next(pipe);
        wire_stream_write(far, "0123456789", 10);
        pipe_settle(pipe);
        wire_stream_consume(near, 5);
        session_hurry(pipe->host);
        pipe_settle(pipe);

        near = adopt_in_new_host(pipe, wire_stream_id(near) + cases[i].id_shift, cases[i].offset);
        assert_true(wire_stream_was_reset(near) && !wire_stream_ended(near));
        assert_true(wire_stream_was_reset(far));
        wire_stream_close(far);
    }
}

static void test_the_guest_opens_streams_only_by_leave(void **state)
{
    struct pipe *pipe = *state;
    struct wire_stream *refused = open_with(pipe->guest, "hello", false);
    pipe_settle(pipe);
    assert_true(wire_stream_was_reset(refused));
    assert_null(session_next_changed(pipe->host));

    struct error err;
    session_accept_streams(pipe->host);
    for (uint64_t i = 0; i < 2 * WIRE_STREAM_LIMIT; i++)
        assert_ok(forge(pipe, (struct frame){ .stream = 100 + 2 * i, .flags = FRAME_OPEN }, &err));
    size_t accepted = 0;
    while (session_next_changed(pipe->host))
        accepted++;
    assert_int_equal(accepted, WIRE_STREAM_LIMIT);
}

static void test_own_streams_are_limited(void **state)
{
    struct pipe *pipe = *state;
    struct error err;
    struct wire_stream *last = NULL;
    for (int i = 0; i < WIRE_STREAM_LIMIT; i++)
        last = open_with(pipe->host, "", false);
    assert_null(session_open(pipe->host, &err));
    assert_int_equal(err.kind, ERROR_EXHAUSTED);
    wire_stream_reset(last);
    assert_non_null(session_open(pipe->host, &err));
}

static void test_malformed_frames_break_the_epoch(void **state)
{
    struct pipe *pipe = *state;
    struct error err;
    const struct frame frames[] = {
        { .stream = 0 },
        { .stream = UINT64_MAX },
        { .stream = 1, .flags = 1 << 24 },
        { .stream = 1, .len = FRAME_PAYLOAD_LIMIT + 1 },
    };
    for (size_t i = 0; i < ARRAY_LEN(frames); i++) {
        assert_fails(forge(pipe, frames[i], &err), "malformed");
        assert_false(session_established(pipe->host));
        pipe_greet(pipe);
        pipe_settle(pipe);
    }
    frame_append(&pipe->to_host, &(struct frame){ .stream = 1 }, NULL);
    pipe->to_host.data[pipe->to_host.len - 1] = 'x';
    assert_fails(pipe_deliver(&pipe->to_host, pipe->host, SIZE_MAX, &err), "malformed");
}

static void test_the_window_is_enforced(void **state)
{
    struct pipe *pipe = *state;
    struct error err;
    struct frame frame = { .len = FRAME_PAYLOAD_LIMIT };
    frame.stream = wire_stream_id(open_with(pipe->host, "", true));
    for (; frame.offset < WIRE_WINDOW; frame.offset += frame.len)
        assert_ok(forge(pipe, frame, &err));
    frame.len = 1;
    assert_fails(forge(pipe, frame, &err), "window");
}

static void test_impossible_offsets_reset_the_stream(void **state)
{
    struct pipe *pipe = *state;
    struct error err;
    struct frame frames[] = {
        { .offset = UINT64_MAX, .len = 8 },
        { .offset = 4, .ack = UINT64_MAX },
        { .offset = 4, .len = 1 },           /* past the end */
        { .offset = 1, .flags = FRAME_END }, /* an end before the end */
    };
    for (size_t i = 0; i < ARRAY_LEN(frames); i++) {
        struct wire_stream *near = open_with(pipe->host, "x", false);
        uint64_t id = frames[i].stream = wire_stream_id(near);
        assert_ok(forge(pipe, (struct frame){ .stream = id, .len = 4, .flags = FRAME_END }, &err));
        assert_ok(forge(pipe, frames[i], &err));
        assert_true(wire_stream_was_reset(near));
        assert_int_equal(available(near), 4);
    }
}

static void test_unread_resets_do_not_pile_up(void **state)
{
    struct pipe *pipe = *state;
    struct error err;
    for (size_t sent = 0; sent < 4 * MiB; sent += sizeof(struct frame))
        assert_ok(forge(pipe, (struct frame){ .stream = 99 }, &err));
    assert_in_range(pipe_collect(pipe->host, &pipe->to_guest, SIZE_MAX), 1, 2 * MiB);
}

static void test_bad_answers_are_refused(void **state)
{
    struct pipe *pipe = *state;
    struct error err;
    const struct {
        struct answer answer;
        const char *reason;
    } cases[] = {
        { { .version = WIRE_VERSION + 1 }, "version" },
        { { .version = 0 }, "version" },
        { { .version = WIRE_VERSION, .highest_stream = UINT64_MAX }, "stream id" },
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        pipe_greet(pipe);
        struct answer answer = cases[i].answer;
        memcpy(answer.nonce, pipe->greeting.nonce, sizeof(answer.nonce));
        buffer_append(&pipe->to_host, &answer, sizeof(answer));
        assert_fails(pipe_deliver(&pipe->to_host, pipe->host, SIZE_MAX, &err), cases[i].reason);
    }
}

#define PIPE_TEST(name) cmocka_unit_test_setup_teardown(name, connect_pipe, free_pipe)

int main(void)
{
    const struct CMUnitTest tests[] = {
        PIPE_TEST(test_a_call_is_one_frame_each_way),
        PIPE_TEST(test_a_request_cut_at_any_byte_arrives_once),
        PIPE_TEST(test_a_greeting_torn_at_any_byte_is_ignored),
        PIPE_TEST(test_a_longer_greeting_is_understood),
        PIPE_TEST(test_a_slow_reader_stalls_only_its_stream),
        PIPE_TEST(test_streams_take_turns),
        PIPE_TEST(test_an_early_reply_stops_the_upload),
        PIPE_TEST(test_adoption_goes_on_from_the_offset),
        PIPE_TEST(test_adoption_that_cannot_work_is_reset),
        PIPE_TEST(test_the_guest_opens_streams_only_by_leave),
        PIPE_TEST(test_own_streams_are_limited),
        PIPE_TEST(test_malformed_frames_break_the_epoch),
        PIPE_TEST(test_the_window_is_enforced),
        PIPE_TEST(test_impossible_offsets_reset_the_stream),
        PIPE_TEST(test_unread_resets_do_not_pile_up),
        PIPE_TEST(test_bad_answers_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
