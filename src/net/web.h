/*
 * The relay behind domain rules. It reads the name that a connection asks for, looks that name up
 * itself and connects there. The address that the guest dialled plays no part, so a forged name
 * leads only to the host whose name it is.
 */
#pragma once

#include "net/contacts.h"
#include "net/resolver.h"

/* Serves a contact to one of those ports until it ends. It dials from the hub, behind the guard. */
void web_relay(struct contact *contact, uint16_t port, struct resolver *resolver, int hub);
