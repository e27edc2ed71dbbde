/* The control plane's routes: a table that the router and the tests walk. */
#pragma once

#include "api/api.h"

#define ROUTE_PARAMETER_LIMIT 2

/* A request that has matched a route and shown a valid key. */
struct call {
    struct api *api;
    struct service *service;
    struct http_request *request;
    struct caller caller;
    char *parameters[ROUTE_PARAMETER_LIMIT]; /* the path's {segments}, decoded, in order */
    struct url_query query;
};

struct route {
    const char *method;
    const char *path; /* as "/sandboxes/{sandboxID}/pause" */
    /* Replies and returns 0, or fails without replying. */
    int (*handle)(struct call *call, struct error *err);
    bool unrepeatable; /* a failure says `Should-Retry: false`, as it may have half happened */
};

/* Ends with a zeroed row. The first match wins. */
extern const struct route api_routes[];
