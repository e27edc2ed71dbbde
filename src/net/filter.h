/* The part of each link's policy that the kernel enforces, as elements of the hub's sets. */
#pragma once

#include "net/policy.h"

struct filter;

/* Learns what the sets hold already, from a server that came before. */
struct filter *filter_open(int hub, struct error *err);
void filter_close(struct filter *filter);

bool filter_has_rules(const struct filter *filter, unsigned link);

/*
 * Replaces a link's rules in one transaction, or in none if they are the same. A zeroed policy
 * removes them. Calls for different links may run at once.
 */
int filter_set(struct filter *filter, unsigned link, const struct policy *policy,
               struct error *err);
