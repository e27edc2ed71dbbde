/* The one door. Every request becomes a call in this folder, which checks who asks, then acts. */
#pragma once

#include <stdbool.h>

#include "base/error.h"
#include "sandbox/visit.h"

struct builds;
struct fleet;
struct images;
struct service;
struct templates;

struct service *service_new(struct fleet *fleet, struct templates *templates, struct images *images,
                            struct builds *builds, const char *api_key);
void service_free(struct service *service);

/* Who asks, on the control plane. */
struct caller {
    const char *api_key; /* NULL if none was sent */
};

/* Who asks, and about which sandbox, in traffic to a sandbox. */
struct visitor {
    const char *sandbox_id;
    const char *token; /* NULL if none was sent */
    const char *user;  /* the acting user; NULL for the sandbox's default */
    int client_fd;     /* the connection that the request came on; -1 for none */
};

/* Every control action does this itself; a route may do it first, before it reads a body. */
int service_authenticate(struct service *service, const struct caller *caller, struct error *err);

/*
 * For the actions in this folder: checks the token, then wakes the sandbox if it sleeps. Fails with
 * ERROR_UNAUTHENTICATED, or with ERROR_SANDBOX_GONE if it is unknown, ended or paused.
 */
int service_enter(struct service *service, const struct visitor *visitor, struct visit *out,
                  struct error *err);

/* envd's health check, which E2B's contract leaves open. Wakes nothing. */
bool service_sandbox_is_running(struct service *service, const char *sandbox_id);
