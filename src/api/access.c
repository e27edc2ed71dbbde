/*
 * No query and no header is ever written down: they hold signatures and tokens. Nor is the path of
 * a request to a guest's port, nor an error that quotes what the client sent.
 */
#include "api/access.h"

#include <stdio.h>

#include "base/metrics.h"

#define PATH_SHOWN 200
#define NO_ROUTE "unmatched"

static struct metric requests = { "ramet_http_requests_total",
                                  METRIC_COUNTER,
                                  "Requests that have ended.",
                                  { "plane", "method", "route", "code" } };
static struct metric durations = { "ramet_http_request_duration_seconds",
                                   METRIC_HISTOGRAM,
                                   "From a request's head to the end of its reply, a stream's too.",
                                   { "plane", "method", "route" } };
static struct metric in_flight = { "ramet_http_requests_in_flight", METRIC_GAUGE,
                                   "Requests in progress." };

static const char *const plane_names[] = {
    [PLANE_CONTROL] = "control",
    [PLANE_ENVD] = "envd",
    [PLANE_INTERPRETER] = "interpreter",
    [PLANE_PORT] = "port",
};

static _Thread_local struct access *current;

/* How a request ended, as text. */
struct outcome {
    const char *method; /* one of a few */
    char path[PATH_SHOWN + 1];
    char status[12]; /* empty if the client left before any reply */
};

void access_begin(struct access *access, struct http_request *request, unsigned sample_percent)
{
    /* Machines ask for these every few seconds, and their traces would bury the others. */
    bool is_routine = text_equal(request->path, "/health") || text_equal(request->path, "/metrics");
    trace_begin(http_header(request, "X-Request-Id"), http_header(request, "traceparent"),
                http_header(request, "tracestate"), is_routine ? 0 : sample_percent);
    *access = (struct access){ request, span_begin(NULL), .route = NO_ROUTE };
    current = access;
    metric_add(&in_flight, NULL, 1);
}

void access_route(enum plane plane, const char *route)
{
    current->plane = plane;
    current->route = route ?: NO_ROUTE;
}

void access_sandbox(const char *sandbox_id)
{
    TEXT_COPY(current->sandbox_id, sandbox_id ?: "");
}

void access_principal(const struct principal *who)
{
    current->who = *who;
}

void access_failure(const struct error *err, bool is_fault)
{
    current->is_fault = is_fault;
    if (err->kind != ERROR_INVALID && err->kind != ERROR_FORBIDDEN)
        TEXT_COPY(current->failure, err->message);
}

static const char *known_method(const char *method)
{
    static const char *const known[] = {
        "GET", "POST", "DELETE", "PUT", "PATCH", "HEAD", "OPTIONS"
    };
    for (size_t i = 0; i < ARRAY_LEN(known); i++) {
        if (text_equal(method, known[i]))
            return known[i];
    }
    return "_OTHER";
}

static int64_t end_span(struct access *access, const struct outcome *outcome)
{
    char name[128];
    snprintf(name, sizeof(name), "%s %s", outcome->method, access->route);
    access->span.name = name;
    access->span.serves = true;
    access->span.fault = access->is_fault ? access->failure : NULL;
    const struct log_field attributes[] = {
        { "http.request.method", outcome->method },
        { "http.route", access->route },
        { "http.response.status_code", outcome->status, .is_number = true },
        { "url.path", outcome->path },
        { "ramet.plane", plane_names[access->plane] },
        { "ramet.request.id", trace_current.request_id },
        { "ramet.tenant", access->who.tenant },
        { "ramet.sandbox.id", access->sandbox_id },
        { 0 },
    };
    int64_t duration = span_end(&access->span, attributes);
    access->span.name = NULL;
    return duration;
}

static void count(const struct access *access, const struct outcome *outcome, int64_t duration)
{
    const char *plane = plane_names[access->plane];
    const char class[] = { outcome->status[0], 'x', 'x', '\0' };
    const char *code = !*outcome->status             ? "none"
                       : access->plane == PLANE_PORT ? class
                                                     : outcome->status;
    metric_add(&requests, LABELS(plane, outcome->method, access->route, code), 1);
    metric_observe(&durations, LABELS(plane, outcome->method, access->route), duration);
    metric_add(&in_flight, NULL, -1);
}

/* At the usual level the log tells what was changed, and not what was looked at or streamed. */
static enum log_level level_of(const struct access *access, const char *method)
{
    if (access->is_fault)
        return LOG_LEVEL_WARN;
    bool reads = text_equal(method, "GET") || text_equal(method, "HEAD");
    bool changes = access->plane == PLANE_CONTROL && !reads && *access->who.tenant;
    return changes ? LOG_LEVEL_INFO : LOG_LEVEL_DEBUG;
}

static void write_line(const struct access *access, const struct outcome *outcome, int64_t duration)
{
    enum log_level level = level_of(access, outcome->method);
    if (level < log_configuration().level)
        return;
    char milliseconds[32];
    snprintf(milliseconds, sizeof(milliseconds), "%.3f", (double)duration / MILLISECOND);
    const struct log_field fields[] = {
        { "plane", plane_names[access->plane] },
        { "method", outcome->method },
        { "path", outcome->path },
        { "status", outcome->status, .is_number = true },
        { "durationMs", milliseconds, .is_number = true },
        { "tenant", access->who.tenant },
        { "keyID", access->who.key_id },
        { "sandboxID", access->sandbox_id },
        { "error", access->failure },
        { 0 },
    };
    log_fields(level, "request", fields);
}

void access_end(struct access *access)
{
    const struct http_request *request = access->request;
    struct outcome outcome = { known_method(request->method) };
    if (access->plane != PLANE_PORT)
        TEXT_COPY(outcome.path, request->path);
    if (http_reply_has_begun(request))
        snprintf(outcome.status, sizeof(outcome.status), "%d", http_reply_status(request));

    int64_t duration = end_span(access, &outcome);
    count(access, &outcome, duration);
    write_line(access, &outcome, duration);
    current = NULL;
    trace_end();
}
