/* A connection whose peer sends a feed, and listens to nothing. */
#pragma once

#include "fuzz.h"
#include "http/socket.h"

struct peer {
    struct socket_transport socket;
    struct feed feed;
};

static ssize_t peer_receive(struct transport *transport, void *out, size_t size, int64_t deadline,
                            struct error *err)
{
    struct feed *feed = &((struct peer *)transport)->feed;
    const uint8_t *data;
    feed->piece = MIN(feed->piece, size);
    ssize_t len = feed_next(feed, &data, err);
    memcpy(out, data, len);
    return len;
}

static int peer_send(struct transport *transport, const void *data, size_t len, struct error *err)
{
    return 0;
}

static inline struct peer peer_of(struct feed feed)
{
    static const struct transport_ops ops = { peer_receive, peer_send };
    return (struct peer){ { { &ops }, .fd = -1, .interrupt_fd = -1 }, feed };
}
