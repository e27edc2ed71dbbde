/* Waits until a change to the commons (see govern/commons.h) holds on the other nodes too. */
#pragma once

#include "cluster/peers.h"

/* Takes "revision", and answers 204 when the node's keepers have had it. */
#define CATCH_UP_PATH PEER_PATH "catch-up"

/* A node that does not answer in a few seconds is left to learn of it from etcd. */
void spread_revision(struct members *members, struct peers *peers, int64_t revision);

/* Asks this node itself, as the others would: a check of its URL. */
int spread_to_self(struct members *members, struct peers *peers, struct error *err);
