/* A host and a guest session, joined by a pipe that a test can hold up, cut and write into. */
#pragma once

#include "base/buffer.h"
#include "wire/session.h"

struct pipe {
    struct session *host, *guest;
    struct buffer to_guest, to_host; /* written and not yet read */
    struct greeting greeting;        /* the latest that was sent */
    unsigned answers;
};

void pipe_open(struct pipe *pipe);
void pipe_close(struct pipe *pipe);

/* Has the host greet with a nonce that was never used. */
void pipe_greet(struct pipe *pipe);

/* Moves up to limit bytes of a session's output into the pipe; returns how many. */
size_t pipe_collect(struct session *from, struct buffer *way, size_t limit);

/* Gives a session up to limit bytes in one read. */
int pipe_deliver(struct buffer *way, struct session *to, size_t limit, struct error *err);

/* The same for the guest, which then answers a greeting if it has found one. */
void pipe_deliver_to_guest(struct pipe *pipe, size_t limit);

/* Moves everything both ways until nothing is left to move; returns whether anything was. */
bool pipe_settle(struct pipe *pipe);
