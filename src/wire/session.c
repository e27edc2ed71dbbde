/*
 * The table of streams, the epochs, and the bytes on their way to and from the pipe.
 *
 * The host's streams have odd ids and the guest's even ones. A stream is new only if its id is
 * above all that its side has used, so a request that is sent again never runs twice. For that,
 * first frames must leave in the order of their ids: a stream joins the queue when it is opened,
 * and each epoch rebuilds the queue from the sorted table.
 *
 * A stream is forgotten once it is closed here and the peer wants nothing more of it. The last
 * word is always a reset, which is also the reply to an unknown id, so losing one costs nothing.
 */
#include "wire/session.h"

#include <inttypes.h>
#include <string.h>

#include "base/memory.h"
#include "wire/stream.h"

#define INPUT_STEP (2 * FRAME_PAYLOAD_LIMIT)

/* Frames are made only this far ahead of the pipe, which keeps turns between streams short. */
#define OUTPUT_AHEAD FRAME_PAYLOAD_LIMIT

/* Only resets can pass OUTPUT_AHEAD, and only a peer that provokes them unread gets this far. */
#define OUTPUT_LIMIT (1 * MiB)

enum phase {
    PHASE_ADRIFT,   /* before the first greeting, or after input that made no sense */
    PHASE_GREETING, /* sent by the host, or received by the guest, and not answered */
    PHASE_ESTABLISHED,
};

struct session {
    enum session_side side;
    enum phase phase;
    struct greeting greeting;
    uint64_t peer_version;
    struct buffer input, output;
    uint64_t overhead;

    struct backlog backlog;
    struct wire_stream **streams; /* sorted by id */
    size_t count, capacity;
    size_t own_count; /* of those, how many this side opened */
    uint64_t next_id, highest_peer_id;
    size_t accept_limit;
};

struct session *session_new(enum session_side side)
{
    struct session *session = xcalloc(1, sizeof(*session));
    session->side = side;
    session->next_id = side == SESSION_HOST ? 1 : 2;
    session->accept_limit = side == SESSION_HOST ? 0 : SIZE_MAX;
    TAILQ_INIT(&session->backlog.to_send);
    TAILQ_INIT(&session->backlog.changed);
    return session;
}

void session_free(struct session *session)
{
    for (size_t i = 0; i < session->count; i++)
        stream_free(session->streams[i]);
    free(session->streams);
    buffer_free(&session->input);
    buffer_free(&session->output);
    free(session);
}

void session_accept_streams(struct session *session)
{
    session->accept_limit = WIRE_STREAM_LIMIT;
}

struct session *wire_stream_session(const struct wire_stream *stream)
{
    return CONTAINER_OF(stream->backlog, struct session, backlog);
}

static bool is_own(const struct session *session, uint64_t id)
{
    return id % 2 == session->next_id % 2;
}

/* Where the stream is in the table, or would be. */
static size_t position_of(const struct session *session, uint64_t id)
{
    size_t low = 0;
    for (size_t high = session->count; low < high;) {
        size_t middle = (low + high) / 2;
        if (session->streams[middle]->id < id)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static struct wire_stream *find_stream(const struct session *session, uint64_t id)
{
    size_t at = position_of(session, id);
    return at < session->count && session->streams[at]->id == id ? session->streams[at] : NULL;
}

static struct wire_stream *add_stream(struct session *session, uint64_t id)
{
    if (session->count == session->capacity) {
        session->capacity = MAX(2 * session->capacity, 8);
        session->streams = xreallocarray(session->streams, session->capacity, sizeof(void *));
    }
    size_t at = position_of(session, id);
    struct wire_stream **slot = &session->streams[at];
    memmove(slot + 1, slot, (session->count++ - at) * sizeof(void *));
    session->own_count += is_own(session, id);
    *slot = stream_new(&session->backlog, id);
    return *slot;
}

static void remove_stream(struct session *session, struct wire_stream *stream)
{
    size_t at = position_of(session, stream->id);
    struct wire_stream **slot = &session->streams[at];
    memmove(slot, slot + 1, (--session->count - at) * sizeof(void *));
    session->own_count -= is_own(session, stream->id);
    stream_free(stream);
}

/* A reset that is not sent now is asked for again by the peer's first frame of the next epoch. */
static void send_reset(struct session *session, uint64_t id, bool urgent)
{
    if (session->phase != PHASE_ESTABLISHED || session->output.len >= OUTPUT_LIMIT)
        return;
    frame_append(&session->output, &(struct frame){ .stream = id, .flags = FRAME_RESET }, NULL);
    session->backlog.urgent |= urgent;
}

/* Epochs */

static void begin_greeting(struct session *session)
{
    session->phase = PHASE_GREETING;
    buffer_clear(&session->input);
    buffer_clear(&session->output);
}

static void establish(struct session *session, uint64_t peer_version)
{
    session->phase = PHASE_ESTABLISHED;
    session->peer_version = peer_version;
    explicit_bzero(&session->greeting, sizeof(session->greeting));
    for (size_t i = 0; i < session->count; i++) {
        struct wire_stream *stream = session->streams[i];
        stream->sent = stream->acked;
        stream_unschedule(stream);
        stream_schedule(stream, true);
    }
}

void session_greet(struct session *session, const struct greeting *greeting)
{
    begin_greeting(session);
    session->greeting = *greeting;
    greeting_append(&session->output, greeting);
    session->backlog.urgent = true;
}

const struct greeting *session_greeting(const struct session *session)
{
    return session->phase == PHASE_GREETING ? &session->greeting : NULL;
}

void session_answer(struct session *session)
{
    struct answer answer = { .version = WIRE_VERSION, .highest_stream = session->highest_peer_id };
    memcpy(answer.nonce, session->greeting.nonce, sizeof(answer.nonce));
    buffer_append(&session->output, &answer, sizeof(answer));
    session->backlog.urgent = true;
    establish(session, session->greeting.version);
}

bool session_established(const struct session *session)
{
    return session->phase == PHASE_ESTABLISHED;
}

uint64_t session_peer_version(const struct session *session)
{
    return session->peer_version;
}

/* Receiving */

static void keep_tail(struct buffer *input, size_t len)
{
    if (input->len > len)
        buffer_consume(input, input->len - len);
}

/* Skips what the guest sent in earlier epochs, up to and including its answer. */
static int receive_answer(struct session *session, struct error *err)
{
    struct buffer *input = &session->input;
    struct answer answer;
    const uint8_t *start =
        memmem(input->data, input->len, session->greeting.nonce, sizeof(answer.nonce));
    if (!start || (size_t)(start - input->data) + sizeof(answer) > input->len) {
        keep_tail(input, sizeof(answer) - 1);
        return 0;
    }
    memcpy(&answer, start, sizeof(answer));
    buffer_consume(input, start - input->data + sizeof(answer));

    if (answer.version == 0 || answer.version > WIRE_VERSION)
        return error_set(err, ERROR_UNSUPPORTED,
                         "the agent speaks protocol version %" PRIu64 ", and this server up to %d",
                         answer.version, WIRE_VERSION);
    if (answer.highest_stream >= STREAM_ID_LIMIT / 2)
        return error_set(err, ERROR_DISCONNECTED, "the agent claims an impossible stream id");
    session->next_id = MAX(session->next_id, (answer.highest_stream + 1) | 1);
    establish(session, answer.version);
    return 0;
}

/* The stream that a frame with an unknown id opens, if it does. */
static struct wire_stream *accept_stream(struct session *session, const struct frame *frame)
{
    if (is_own(session, frame->stream) || frame->stream <= session->highest_peer_id)
        return NULL;
    session->highest_peer_id = frame->stream;
    if (!(frame->flags & FRAME_OPEN) ||
        session->count - session->own_count >= session->accept_limit)
        return NULL;
    struct wire_stream *stream = add_stream(session, frame->stream);
    stream_mark_changed(stream);
    return stream;
}

static void receive_reset(struct session *session, struct wire_stream *stream)
{
    if (stream->closed)
        remove_stream(session, stream);
    else if (!stream->reset)
        stream_mark_reset(stream);
}

static int receive_frame(struct session *session, const struct frame *frame, const uint8_t *payload,
                         struct error *err)
{
    session->overhead += frame_size(frame);
    struct wire_stream *stream = find_stream(session, frame->stream);
    if (frame->flags & FRAME_RESET) {
        if (stream)
            receive_reset(session, stream);
        return 0;
    }
    if (!stream)
        stream = accept_stream(session, frame);
    if (!stream || stream->reset) {
        send_reset(session, frame->stream, true);
        return 0;
    }

    size_t held = stream->incoming.len;
    enum stream_verdict verdict = stream_receive(stream, frame, payload);
    session->overhead -= stream->incoming.len - held;
    if (verdict == STREAM_OVERRUN)
        return error_set(err, ERROR_DISCONNECTED, "the agent sent more than a stream's window");
    if (verdict == STREAM_OUT_OF_STEP || (stream->closed && stream->peer_closed)) {
        send_reset(session, stream->id, true);
        receive_reset(session, stream);
    }
    return 0;
}

static int receive_frames(struct session *session, struct error *err)
{
    struct buffer *input = &session->input;
    struct frame frame;
    enum frame_status status;
    while ((status = frame_parse(input, &frame)) == FRAME_WHOLE) {
        if (receive_frame(session, &frame, input->data + sizeof(frame), err) < 0)
            return -1;
        buffer_consume(input, frame_size(&frame));
    }
    if (status == FRAME_BROKEN)
        return error_set(err, ERROR_DISCONNECTED, "the agent sent a malformed frame");
    return 0;
}

static int receive_as_host(struct session *session, struct error *err)
{
    if (session->phase == PHASE_ADRIFT)
        buffer_clear(&session->input);
    if ((session->phase == PHASE_GREETING && receive_answer(session, err) < 0) ||
        (session->phase == PHASE_ESTABLISHED && receive_frames(session, err) < 0)) {
        session->phase = PHASE_ADRIFT;
        return -1;
    }
    return 0;
}

/* No frame can take in a byte of a greeting, so whatever the frames leave is searched for one. */
static void receive_as_guest(struct session *session)
{
    struct error ignored;
    if (session->phase == PHASE_ESTABLISHED && receive_frames(session, &ignored) < 0)
        session->phase = PHASE_ADRIFT;
    if (greeting_parse_tail(&session->input, &session->greeting))
        begin_greeting(session);
    if (session->phase != PHASE_ESTABLISHED)
        keep_tail(&session->input, GREETING_LIMIT);
}

uint8_t *session_input(struct session *session, size_t *room)
{
    if (session->input.len == 0)
        buffer_clear(&session->input);
    *room = INPUT_STEP;
    return buffer_reserve(&session->input, INPUT_STEP);
}

int session_received(struct session *session, size_t len, struct error *err)
{
    buffer_commit(&session->input, len);
    if (session->side == SESSION_HOST)
        return receive_as_host(session, err);
    receive_as_guest(session);
    return 0;
}

uint64_t session_overhead(const struct session *session)
{
    return session->overhead;
}

/* Sending */

size_t session_output(struct session *session, const uint8_t **data)
{
    struct backlog *backlog = &session->backlog;
    if (!backlog->urgent)
        return 0;
    while (session->phase == PHASE_ESTABLISHED && session->output.len < OUTPUT_AHEAD &&
           !TAILQ_EMPTY(&backlog->to_send))
        stream_send(TAILQ_FIRST(&backlog->to_send), session->side, &session->output);
    backlog->urgent = session->output.len > 0;
    *data = session->output.data;
    return session->output.len;
}

void session_sent(struct session *session, size_t len)
{
    buffer_consume(&session->output, len);
    if (session->output.len == 0) {
        buffer_clear(&session->output);
        session->backlog.urgent = !TAILQ_EMPTY(&session->backlog.to_send);
    }
}

void session_hurry(struct session *session)
{
    session->backlog.urgent = true;
}

bool session_is_drained(const struct session *session)
{
    for (size_t i = 0; i < session->count; i++) {
        const struct wire_stream *stream = session->streams[i];
        if (stream->incoming.len > 0 || stream->sent < stream->acked + stream->outgoing.len ||
            wire_stream_room(stream) == 0)
            return false;
    }
    return !session->backlog.urgent;
}

/* Streams */

static struct wire_stream *add_own_stream(struct session *session, uint64_t id, struct error *err)
{
    if (session->own_count >= WIRE_STREAM_LIMIT) {
        error_fill(err, ERROR_EXHAUSTED, "%d streams to the sandbox are open already",
                   WIRE_STREAM_LIMIT);
        return NULL;
    }
    session->next_id = MAX(session->next_id, id + 2);
    struct wire_stream *stream = add_stream(session, id);
    stream_schedule(stream, false);
    return stream;
}

struct wire_stream *session_open(struct session *session, struct error *err)
{
    assert(session->side == SESSION_GUEST || session->peer_version);
    struct wire_stream *stream = add_own_stream(session, session->next_id, err);
    if (stream)
        stream->unconfirmed = true;
    return stream;
}

struct wire_stream *session_adopt(struct session *session, uint64_t id, uint64_t offset,
                                  struct error *err)
{
    assert(session->side == SESSION_HOST && !session->peer_version);
    if (!is_own(session, id) || id >= STREAM_ID_LIMIT - 2 || find_stream(session, id)) {
        error_fill(err, ERROR_INVALID, "stream %" PRIu64 " cannot be adopted", id);
        return NULL;
    }
    struct wire_stream *stream = add_own_stream(session, id, err);
    if (stream) {
        stream->adopted = stream->ended = true;
        stream->consumed = offset;
    }
    return stream;
}

struct wire_stream *session_next_changed(struct session *session)
{
    struct wire_stream *stream = TAILQ_FIRST(&session->backlog.changed);
    if (stream)
        stream_unmark_changed(stream);
    return stream;
}

/* A guest that has said all it will is not worth an interrupt. The host has a timer for that. */
static bool is_farewell_urgent(const struct wire_stream *stream)
{
    return wire_stream_session(stream)->side == SESSION_GUEST || !stream->peer_ended ||
           !stream->ended;
}

void wire_stream_close(struct wire_stream *stream)
{
    if (!stream->ended || stream->peer_closed) {
        wire_stream_reset(stream);
        return;
    }
    stream_unmark_changed(stream);
    stream->closed = true;
    buffer_free(&stream->incoming);
    stream_schedule(stream, is_farewell_urgent(stream));
}

void wire_stream_reset(struct wire_stream *stream)
{
    struct session *session = wire_stream_session(stream);
    if (!stream->reset)
        send_reset(session, stream->id, is_farewell_urgent(stream));
    remove_stream(session, stream);
}
