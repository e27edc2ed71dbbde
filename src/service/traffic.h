/* What all traffic to a sandbox shares, and its actions that concern neither commands nor files. */
#pragma once

#include "sandbox/usage.h"
#include "service/service.h"

/* Every action does this itself; a route does it first, before it reads a body. */
int service_admit(struct service *service, const struct visitor *visitor, struct error *err);

/*
 * For the actions in this folder that are not recorded: checks the token, then wakes the sandbox.
 * Fails with ERROR_UNAUTHENTICATED, or with ERROR_SANDBOX_GONE if it is unknown, ended or paused.
 */
int service_visit(struct service *service, const struct visitor *visitor, struct visit *out,
                  struct error *err);

/* A new reference to the sandbox's variables, which must not be changed. */
json_t *service_variables(struct service *service, const struct visitor *visitor,
                          struct error *err);

/* The load is measured over a tenth of a second. It keeps no sandbox awake. */
int service_usage(struct service *service, const struct visitor *visitor, struct usage *out,
                  double *cpu_percent, struct error *err);
