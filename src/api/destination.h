/* Which sandbox and port a request is for. That is decided before its path is looked at. */
#pragma once

#include "http/server.h"

struct destination {
    char sandbox_id[64]; /* as it was sent: it need not exist */
    uint16_t port;
};

/*
 * Returns 1 for traffic to a sandbox and 0 for the server itself. A Host like PORT-ID.anything
 * decides, unless it is the server's own domain (which may be NULL); else the E2b-Sandbox-Id and
 * E2b-Sandbox-Port headers do. So a page that a guest serves cannot steer its origin elsewhere.
 */
int destination_find(const struct http_request *request, const char *domain,
                     struct destination *out, struct error *err);
