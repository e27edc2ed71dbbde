/*
 * What answers at the hub's address: the guests' name server, and the relay of net/web.h. One
 * thread listens for all links; each contact has a thread while it lasts.
 */
#pragma once

#include "net/contacts.h"
#include "net/resolver.h"

struct gateway;

/* All three must outlast the gateway, and the contacts that it has begun. */
struct gateway *gateway_start(int hub, struct contacts *contacts, struct resolver *resolver,
                              struct error *err);

/* No contact begins after this. Free the gateway only once those that had begun have ended. */
void gateway_stop(struct gateway *gateway);
void gateway_free(struct gateway *gateway);
