/* The control plane's routes: a table that the router and the tests walk. */
#pragma once

#include "api/api.h"
#include "api/fields.h"

#define ROUTE_PARAMETER_LIMIT 2

/* A request that has matched a route, shown a valid key, and sent nothing that the route lacks. */
struct call {
    struct api *api;
    struct service *service;
    struct http_request *request;
    const struct route *route;
    struct caller caller;
    struct principal who;
    char *parameters[ROUTE_PARAMETER_LIMIT]; /* the path's {segments}, decoded, in order */
    struct url_query query;
    json_t *body;            /* an object, if the route has fields */
    struct attempt *attempt; /* if it came with an Idempotency-Key */
    bool is_part;            /* another node has sent it, and adds up the answers; see parts.h */
};

struct route {
    const char *method;
    const char *path; /* as "/sandboxes/{sandboxID}/pause" */
    enum permission permission;
    /* Replies and returns 0, or fails without replying. */
    int (*handle)(struct call *call, struct error *err);
    const struct field *fields; /* of its JSON body; NULL if it reads none */
    const char *const *query;   /* the names that it takes, ended by NULL; NULL for none */
    bool unrepeatable; /* a failure says `Should-Retry: false`, as it may have half happened */
    bool keyed;        /* honours Idempotency-Key */
    bool takes_bearer; /* the key may come as `Authorization: Bearer` */
};

/* Ends with a zeroed row. The first match wins. */
extern const struct route api_routes[];

/* Answers any request that is not traffic to a sandbox. */
void routes_handle(struct api *api, struct http_request *request);

/* A new string: the first segment of a request's route, if it has that {name}. Else NULL. */
char *routes_parameter(const struct http_request *request, const char *name);

/* Takes the reference to body, which is NULL for none. Returns 0, for a handler to pass on. */
int call_reply(struct call *call, int status, json_t *body);
