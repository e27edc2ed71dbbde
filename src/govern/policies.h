/* The policy of each tenant. Safe from any thread. */
#pragma once

#include "govern/principal.h"
#include "govern/rulebook.h"

struct audit;
struct catalog;
struct commons;
struct network;
struct policies;

/* Puts their walls up, so it must come before any link is adopted. */
struct policies *policies_open(struct catalog *catalog, struct network *network,
                               struct audit *audit, struct error *err);
void policies_close(struct policies *policies);

/* Makes them the cluster's, before the commons start. */
void policies_share(struct policies *policies, struct commons *commons);

/* Gives a hold, or NULL if the tenant has never had a policy. */
struct rulebook *policies_find(struct policies *policies, const char *tenant);

/* Records the change and makes it. On return it holds, for open connections too. */
int policies_put(struct policies *policies, const struct principal *who, const char *tenant,
                 struct rulebook *book, struct error *err);
