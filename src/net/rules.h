/*
 * Keeps each link under its own rules, its tenant's wall and its owner's passes, in the kernel and
 * in the relay, whichever of the three changes. net/network.h says what the calls do.
 */
#pragma once

#include "net/contacts.h"
#include "net/filter.h"

struct rules;

/* Both must outlast it. */
struct rules *rules_new(struct filter *filter, struct contacts *contacts, bool allow_by_default);
void rules_free(struct rules *rules);

int rules_set(struct rules *rules, unsigned link, const struct egress *egress, struct error *err);

/* The relay refuses the link everything from now on. What the kernel holds is left as it is. */
void rules_forget(struct rules *rules, unsigned link);

int rules_set_wall(struct rules *rules, const char *tenant, struct wall *wall, struct error *err);
int rules_set_passes(struct rules *rules, const char *owner, json_t *hosts, struct error *err);
