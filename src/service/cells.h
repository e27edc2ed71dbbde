/* The code interpreter's actions. */
#pragma once

#include "sandbox/cell.h"
#include "service/service.h"

/* Needs the sandbox's token. Gives 0 once the cell has ended, even by raising. */
int service_run_cell(struct service *service, const struct visitor *visitor,
                     const struct cell *cell, struct cell_sink sink, struct error *err);

/*
 * E2B's clients send no access token with these, so they are open to whoever may reach the
 * sandbox's ports. An access token that is sent must be right, and then no other is needed.
 */
struct port_visitor {
    struct visitor visitor;
    const char *traffic_token; /* NULL if none was sent */
};

/* Each does this itself; a route does it first, before it reads a body. Wakes nothing. */
int service_admit_to_contexts(struct service *service, const struct port_visitor *who,
                              struct error *err);

int service_create_context(struct service *service, const struct port_visitor *who,
                           const struct cell_context *context, struct error *err);
int service_list_contexts(struct service *service, const struct port_visitor *who,
                          struct context_receiver receiver, struct error *err);
int service_restart_context(struct service *service, const struct port_visitor *who, const char *id,
                            struct error *err);
int service_delete_context(struct service *service, const struct port_visitor *who, const char *id,
                           struct error *err);
