/* What is kept of each request: its id, one line of the log, its span and its place in the metrics.
 */
#pragma once

#include "base/span.h"
#include "govern/principal.h"
#include "http/server.h"

enum plane {
    PLANE_CONTROL,
    PLANE_ENVD,
    PLANE_INTERPRETER,
    PLANE_PORT, /* a guest's own server: its paths and statuses are not ours */
};

struct access {
    struct http_request *request;
    struct span span;
    enum plane plane;
    const char *route;
    char sandbox_id[64];
    struct principal who; /* zeroed if that is not known */
    char failure[512];
    bool is_fault;
};

/* Between these two, the thread works for the request. */
void access_begin(struct access *access, struct http_request *request, unsigned sample_percent);
void access_end(struct access *access);

/* These are about the thread's request. The route is a table's. It and the id may be NULL. */
void access_route(enum plane plane, const char *route);
void access_sandbox(const char *sandbox_id);
void access_principal(const struct principal *who);

/* A fault is the server's, and is logged as a warning. */
void access_failure(const struct error *err, bool is_fault);
