/* Carries bytes both ways between a guest's socket and a server's, neither of which blocks. */
#pragma once

#include <stdbool.h>

#include "net/requests.h"

/* One direction. It reads only when it has nothing left to write, which is the back-pressure. */
struct flow {
    int from;
    int to;
    struct requests *screen; /* or NULL */
    struct buffer pending;
    bool ended;
};

void flow_free(struct flow *flow);

#define AUTO_FLOW __attribute__((cleanup(flow_free)))

/* Takes bytes that were read from its socket. */
int flow_accept(struct flow *flow, const void *data, size_t len, struct error *err);

/* `out` is from the guest. Returns once both have ended, or the guest's socket has been cut. */
int flows_pump(struct flow *out, struct flow *in, struct error *err);
