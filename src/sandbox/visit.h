/* A request's hold on a sandbox that is awake. It holds up no pause, fork or kill. */
#pragma once

#include "base/json.h"

struct guest;
struct sandbox;

struct visit {
    struct sandbox *sandbox;
    struct guest *guest;
    json_t *env;         /* the sandbox's variables, E2B's own among them; never changed */
    const char *user;    /* who acts when the request names no one */
    const char *workdir; /* where, when it names no place; NULL for the user's home */
    int client_fd;       /* waits for the guest end when its peer hangs up; -1 for none */
};

/* Ends a visit. A zeroed one is fine. */
void visit_end(struct visit *visit);

#define AUTO_VISIT __attribute__((cleanup(visit_end)))
