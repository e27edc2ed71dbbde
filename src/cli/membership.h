/* Makes a node's parts the cluster's, in this order. On a single node each does nothing. */
#pragma once

#include "cli/node.h"

/* Gives the operator's key as a new string: this node's, or else the cluster's. */
char *membership_obtain_key(struct node *node, struct error *err);

/* Once the store is configured, and before anything else uses the remote. */
int membership_join(struct node *node, const struct config *config, struct error *err);

/* Once all the parts are open. Returns when they have what the cluster has. */
int membership_share(struct node *node, struct error *err);

/* Before the fleet starts. */
void membership_mind_sandboxes(struct node *node, const struct config *config);

/* Once it listens. */
void membership_announce(struct node *node);

/* Before any part is closed. */
void membership_halt(struct node *node);
