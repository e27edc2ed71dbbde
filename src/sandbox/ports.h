/* A TCP connection to a port inside a guest, made by its agent. It outlives a pause. */
#pragma once

#include "http/transport.h"
#include "sandbox/errand.h"
#include "sandbox/visit.h"

/* Zeroed means closed. */
struct port {
    struct transport transport; /* its waits fail when the visit's client hangs up */
    struct errand errand;
    const struct visit *visit;
    bool connected;
    bool unanswered; /* nothing has come yet, and the sandbox is kept awake for it */
};

/*
 * The dial travels with the first send, which saves a round trip, so the caller must speak first.
 * If nothing listens there, receiving fails with ERROR_PORT_CLOSED. The visit must outlast the
 * port, and may linger: once the first bytes have come, only traffic keeps the sandbox awake.
 */
int port_dial(const struct visit *visit, uint16_t number, struct port *out, struct error *err);

/* Also due after a dial that failed. */
void port_close(struct port *port);
