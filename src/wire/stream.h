/* One stream's bytes and state, for the files of this room. */
#pragma once

#include <sys/queue.h>

#include "wire/frame.h"

/* The streams of a session that need something done. */
struct backlog {
    TAILQ_HEAD(, wire_stream) to_send; /* served in turn, a frame each */
    TAILQ_HEAD(, wire_stream) changed;
    bool urgent; /* the peer waits for something that is still to be sent */
};

struct wire_stream {
    uint64_t id;
    void *owner;
    struct backlog *backlog;
    TAILQ_ENTRY(wire_stream) send_link, change_link;
    bool queued, changed; /* whether it is on those lists */

    struct buffer outgoing; /* from the offset `acked` on */
    uint64_t acked, sent;
    struct buffer incoming; /* from the offset `consumed` on */
    uint64_t consumed, reported;

    bool unconfirmed; /* opened here, and the peer has not mentioned it */
    bool adopted;
    bool ended, closed;
    bool peer_ended, peer_closed, reset;
};

enum stream_verdict {
    STREAM_FINE,
    STREAM_OUT_OF_STEP, /* the two sides remember different pasts */
    STREAM_OVERRUN,     /* the peer ignored the window */
};

struct wire_stream *stream_new(struct backlog *backlog, uint64_t id);
void stream_free(struct wire_stream *stream);

/* Has a frame sent for it: soon if urgent, else with the next that is. */
void stream_schedule(struct wire_stream *stream, bool urgent);
void stream_unschedule(struct wire_stream *stream);

void stream_mark_changed(struct wire_stream *stream);
void stream_unmark_changed(struct wire_stream *stream);

/* The peer has let go of it, or must be treated so. */
void stream_mark_reset(struct wire_stream *stream);

enum stream_verdict stream_receive(struct wire_stream *stream, const struct frame *frame,
                                   const uint8_t *payload);

/* Appends its next frame, and puts it at the back of the queue if it has more. */
void stream_send(struct wire_stream *stream, enum session_side side, struct buffer *out);
