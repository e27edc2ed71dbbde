/* Passes one request on to another HTTP server, and its response back, WebSockets included. */
#pragma once

#include "http/server.h"
#include "http/transport.h"

/*
 * Each edit replaces the request's headers of that name, or removes them if its value is NULL; the
 * list ends with a zeroed row. upstream serves this request alone, and its receive should fail when
 * the client hangs up. A fault before the reply has begun is returned. A later one cuts the
 * connection, as does HTTP_IDLE_TIMEOUT with no traffic in either direction.
 */
int http_relay(struct http_request *request, struct transport *upstream,
               const struct http_header *edits, struct error *err);

struct http_head;

/* What differs when the next server is one of ours. */
struct http_hop {
    const struct http_header *edits;
    struct http_header credential; /* one more edit */
    const char *proof;             /* a header of the response that the client is not to see */
    /* Called before any of the response is passed on. */
    int (*check)(void *context, const struct http_head *head, struct error *err);
    void *context;
};

/*
 * The same, but time limits are left to that server, and upstream is not closed for the request's
 * sake. Gives 1 if it can take another.
 */
int http_relay_onward(struct http_request *request, struct transport *upstream,
                      const struct http_hop *hop, struct error *err);
