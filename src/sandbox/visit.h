/* A request's hold on a sandbox. It holds up no pause, fork or kill. */
#pragma once

#include "base/error.h"
#include "base/json.h"

struct guest;
struct sandbox;

enum visit_kind {
    VISIT_LINGERING, /* the sandbox may sleep, and the visit's streams stay open */
    VISIT_OBSERVING, /* it stays awake meanwhile, but its idle time goes on */
    VISIT_CALLING,   /* it stays awake, and its idle time begins anew afterwards */
};

struct visit {
    struct sandbox *sandbox; /* NULL for a guest that never sleeps */
    struct guest *guest;
    json_t *env;         /* the sandbox's variables, E2B's own among them; never changed */
    const char *user;    /* who acts when the request names no one */
    const char *workdir; /* where, when it names no place; NULL for the user's home */
    int client_fd;       /* waits for the guest end when its peer hangs up; -1 for none */
    enum visit_kind kind;
};

/* For a visit that from now on only waits for whatever the guest may send. */
void visit_linger(struct visit *visit);

/*
 * A lingering visit that has more to say wakes the sandbox, which stays up until visit_relax().
 * That is due after a failure too. These three are safe from any thread.
 */
int visit_rouse(const struct visit *visit, struct error *err);
void visit_relax(const struct visit *visit);

/* Begins its idle time anew. */
void visit_stir(const struct visit *visit);

/* Ends a visit. A zeroed one is fine. */
void visit_end(struct visit *visit);

#define AUTO_VISIT __attribute__((cleanup(visit_end)))
