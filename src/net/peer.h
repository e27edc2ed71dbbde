/* Whole messages over a non-blocking socket, within a deadline. These set errno. */
#pragma once

#include <sys/socket.h>

#include "base/buffer.h"

struct peer {
    int fd;
    int64_t deadline;
    int abandon; /* a wait ends when this descriptor hangs up or fails; may be -1 */
};

int peer_connect(const struct peer *peer, const void *address, socklen_t len);
int peer_send(const struct peer *peer, const void *data, size_t len);

/* Appends one datagram, or some bytes of a stream, up to limit. The end is ENODATA. */
int peer_receive(const struct peer *peer, struct buffer *out, size_t limit);

/* On a stream, each DNS message follows its length. The one received replaces out's contents. */
int peer_send_framed(const struct peer *peer, const struct buffer *message);
int peer_receive_framed(const struct peer *peer, struct buffer *out);
