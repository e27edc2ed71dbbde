/* A stream of bytes in both directions: a socket, TLS over one, or a port inside a guest. */
#pragma once

#include <sys/types.h>

#include "base/error.h"

struct transport;

/* One thread may receive while another sends. A peer that has gone is ERROR_DISCONNECTED. */
struct transport_ops {
    /* Gives at least one byte, or 0 at the end. After ERROR_TIMEOUT it may be called again. */
    ssize_t (*receive)(struct transport *transport, void *out, size_t size, int64_t deadline,
                       struct error *err);
    /* Sends all of it, or fails once the peer has kept it waiting too long. */
    int (*send)(struct transport *transport, const void *data, size_t len, struct error *err);
    /* Tells the peer that nothing more will be sent. */
    void (*finish)(struct transport *transport);
};

struct transport {
    const struct transport_ops *ops;
};
