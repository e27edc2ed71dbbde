/*
 * Every frame states all that its sender knows of the stream, with absolute offsets. So hearing
 * one twice is harmless, and a new epoch needs no more than each side saying it all again.
 */
#include "wire/stream.h"

#include <string.h>

#include "base/memory.h"

/* Consuming this much is acknowledged at once; less waits for a frame that goes anyway. */
#define ACK_THRESHOLD (WIRE_WINDOW / 4)

struct wire_stream *stream_new(struct backlog *backlog, uint64_t id)
{
    struct wire_stream *stream = xmalloc(sizeof(*stream));
    *stream = (struct wire_stream){ .id = id, .backlog = backlog };
    return stream;
}

void stream_free(struct wire_stream *stream)
{
    stream_unschedule(stream);
    stream_unmark_changed(stream);
    buffer_free(&stream->outgoing);
    buffer_free(&stream->incoming);
    free(stream);
}

void stream_schedule(struct wire_stream *stream, bool urgent)
{
    if (stream->reset)
        return;
    if (!stream->queued)
        TAILQ_INSERT_TAIL(&stream->backlog->to_send, stream, send_link);
    stream->queued = true;
    stream->backlog->urgent |= urgent;
}

void stream_unschedule(struct wire_stream *stream)
{
    if (stream->queued)
        TAILQ_REMOVE(&stream->backlog->to_send, stream, send_link);
    stream->queued = false;
}

void stream_mark_changed(struct wire_stream *stream)
{
    if (stream->changed || stream->closed)
        return;
    TAILQ_INSERT_TAIL(&stream->backlog->changed, stream, change_link);
    stream->changed = true;
}

void stream_unmark_changed(struct wire_stream *stream)
{
    if (stream->changed)
        TAILQ_REMOVE(&stream->backlog->changed, stream, change_link);
    stream->changed = false;
}

static uint64_t written(const struct wire_stream *stream)
{
    return stream->acked + stream->outgoing.len;
}

/* How many bytes are unsent and inside the window. */
static size_t sendable(const struct wire_stream *stream)
{
    return stream->acked + MIN(stream->outgoing.len, WIRE_WINDOW) - stream->sent;
}

/* The peer reads no more, so what it was not given is dropped. */
static void abandon(struct wire_stream *stream)
{
    stream->peer_closed = true;
    stream->sent = stream->acked;
    buffer_clear(&stream->outgoing);
    stream_mark_changed(stream);
}

void stream_mark_reset(struct wire_stream *stream)
{
    abandon(stream);
    stream_unschedule(stream);
    stream->reset = true;
}

static enum stream_verdict receive_ack(struct wire_stream *stream, uint64_t ack)
{
    if (stream->adopted || stream->peer_closed || ack <= stream->acked)
        return STREAM_FINE;
    if (ack > written(stream))
        return STREAM_OUT_OF_STEP;

    bool unsent = stream->sent < written(stream);
    buffer_consume(&stream->outgoing, ack - stream->acked);
    stream->acked = ack;
    stream->sent = MAX(stream->sent, ack);
    if (unsent)
        stream_schedule(stream, true);
    stream_mark_changed(stream);
    return STREAM_FINE;
}

static enum stream_verdict receive_payload(struct wire_stream *stream, const struct frame *frame,
                                           const uint8_t *payload)
{
    /* Nobody can send the rest of a request now, or take back a refusal of the reply. */
    if (frame->flags & FRAME_ADOPTED)
        return stream->peer_ended && !stream->peer_closed ? STREAM_FINE : STREAM_OUT_OF_STEP;

    uint64_t received = stream->consumed + stream->incoming.len;
    if (frame->offset > received)
        return STREAM_OUT_OF_STEP;
    uint64_t overlap = received - frame->offset;
    bool ends = frame->flags & FRAME_END;
    if (overlap > frame->len)
        return ends ? STREAM_OUT_OF_STEP : STREAM_FINE;

    size_t fresh = frame->len - overlap;
    if (fresh && stream->peer_ended)
        return STREAM_OUT_OF_STEP;
    if (stream->incoming.len + fresh > WIRE_WINDOW)
        return STREAM_OVERRUN;
    if (fresh) {
        if (stream->incoming.len == 0)
            buffer_clear(&stream->incoming); /* back to the pages that are already in use */
        buffer_append(&stream->incoming, payload + overlap, fresh);
    }
    if (fresh || (ends && !stream->peer_ended))
        stream_mark_changed(stream);
    stream->peer_ended |= ends;
    return STREAM_FINE;
}

enum stream_verdict stream_receive(struct wire_stream *stream, const struct frame *frame,
                                   const uint8_t *payload)
{
    stream->unconfirmed = false;
    enum stream_verdict verdict = receive_ack(stream, frame->ack);
    if (verdict == STREAM_FINE && !stream->closed)
        verdict = receive_payload(stream, frame, payload);
    if (frame->flags & FRAME_CLOSED && !stream->peer_closed)
        abandon(stream);
    return verdict;
}

static uint32_t current_flags(const struct wire_stream *stream)
{
    uint32_t flags = stream->closed ? FRAME_CLOSED : 0;
    if (stream->adopted)
        return flags | FRAME_ADOPTED;
    if (stream->unconfirmed)
        flags |= FRAME_OPEN;
    if (stream->ended && !stream->peer_closed && stream->sent == written(stream))
        flags |= FRAME_END;
    return flags;
}

void stream_send(struct wire_stream *stream, enum session_side side, struct buffer *out)
{
    struct frame frame = {
        .stream = stream->id,
        .offset = stream->sent,
        .ack = stream->consumed,
        .len = MIN(sendable(stream), FRAME_PAYLOAD_LIMIT),
    };
    const uint8_t *payload = NULL;
    if (frame.len) {
        payload = stream->outgoing.data + (stream->sent - stream->acked);
        if (side == SESSION_HOST)
            frame.len = frame_safe_len(payload, frame.len);
    }
    stream->sent += frame.len;
    stream->reported = stream->consumed;
    frame.flags = current_flags(stream);
    frame_append(out, &frame, payload);

    stream_unschedule(stream);
    if (sendable(stream))
        stream_schedule(stream, true);
}

uint64_t wire_stream_id(const struct wire_stream *stream)
{
    return stream->id;
}

void *wire_stream_owner(const struct wire_stream *stream)
{
    return stream->owner;
}

void wire_stream_set_owner(struct wire_stream *stream, void *owner)
{
    stream->owner = owner;
}

size_t wire_stream_peek(const struct wire_stream *stream, const uint8_t **data)
{
    *data = stream->incoming.data;
    return stream->incoming.len;
}

void wire_stream_consume(struct wire_stream *stream, size_t len)
{
    if (len == 0)
        return;
    buffer_consume(&stream->incoming, len);
    stream->consumed += len;
    stream_schedule(stream, stream->consumed - stream->reported >= ACK_THRESHOLD);
}

bool wire_stream_ended(const struct wire_stream *stream)
{
    return stream->peer_ended;
}

bool wire_stream_abandoned(const struct wire_stream *stream)
{
    return stream->peer_closed;
}

bool wire_stream_was_reset(const struct wire_stream *stream)
{
    return stream->reset;
}

size_t wire_stream_room(const struct wire_stream *stream)
{
    return WIRE_WINDOW - MIN(stream->outgoing.len, WIRE_WINDOW);
}

uint8_t *wire_stream_reserve(struct wire_stream *stream, size_t len)
{
    assert(!stream->ended);
    if (stream->outgoing.len == 0)
        buffer_clear(&stream->outgoing);
    return buffer_reserve(&stream->outgoing, len);
}

void wire_stream_commit(struct wire_stream *stream, size_t len)
{
    if (stream->peer_closed)
        return;
    buffer_commit(&stream->outgoing, len);
    if (sendable(stream))
        stream_schedule(stream, true);
}

void wire_stream_write(struct wire_stream *stream, const void *data, size_t len)
{
    if (len == 0)
        return;
    memcpy(wire_stream_reserve(stream, len), data, len);
    wire_stream_commit(stream, len);
}

void wire_stream_end(struct wire_stream *stream)
{
    if (!stream->ended && !stream->peer_closed)
        stream_schedule(stream, true);
    stream->ended = true;
}
