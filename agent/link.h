/* Moves bytes between the session and the pipe to the host, without ever blocking. */
#pragma once

#include "loop.h"
#include "wire/session.h"

struct link {
    struct source source;
    struct source listener;
    struct session *session;
    void (*greet)(const struct greeting *greeting);
    bool host_away; /* a socket stays so; a virtio port until the host connects again */
};

/*
 * Takes the descriptor: the pipe, or a vsock that listens, on which each connection from the host
 * replaces the last. greet(), unless NULL, sees each greeting before it is answered.
 */
int link_open(struct link *link, int fd, bool listens,
              void (*greet)(const struct greeting *greeting), struct error *err);

/* Takes the bytes that were put in session_input(), and answers a greeting among them. */
void link_received(struct link *link, size_t len);

/* Sends what the pipe takes now. The loop wakes when it would take more. */
void link_flush(struct link *link);
