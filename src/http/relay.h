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
