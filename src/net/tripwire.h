/* Hears of the packets that the hub's firewall refuses, and reports each to the contacts' table. */
#pragma once

#include "net/contacts.h"

struct tripwire;

/* The table must outlast it. */
struct tripwire *tripwire_open(int hub, struct contacts *contacts, struct error *err);

/* Takes NULL. */
void tripwire_close(struct tripwire *tripwire);
