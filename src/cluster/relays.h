/*
 * Takes clients' requests to other nodes, on connections that are kept, and remembers where
 * sandboxes were last seen. A request ends when its client hangs up or its node is lost. Nothing
 * here touches etcd. Safe from any thread.
 */
#pragma once

#include "cluster/peers.h"
#include "http/server.h"

/* In a reply, the node that gave it. In the operator's request, the one that is to. */
#define NODE_HEADER "X-Ramet-Node"

struct relays;

/* Before members_start(). It is freed after members_stop(), and takes NULL then. */
struct relays *relays_new(struct members *members, struct peers *peers);
void relays_free(struct relays *relays);

struct members *relays_members(struct relays *relays);
struct peers *relays_peers(struct relays *relays);

/*
 * Appends a struct member for each node with guests that answers, as this one does whatever the
 * table says, and gives their number. The ids of those that do not, but are not lost, go to silent
 * unless that is NULL.
 */
size_t relays_list_nodes(struct relays *relays, struct buffer *out, struct strings *silent);

void relays_note_place(struct relays *relays, const char *sandbox_id, const char *node);

/* Where a sandbox was last seen, or else made. False if that is no node that answers. */
bool relays_guess_place(struct relays *relays, const char *sandbox_id, struct member *out);

/*
 * Passes a request on and its reply back, with edits as for http_relay(), and notes where its
 * sandbox is unless that is NULL. Gives 0 if the node could not be reached, so that the request is
 * untouched. Gives 1 once the reply has begun.
 */
int relays_forward(struct relays *relays, const struct member *to, struct http_request *request,
                   const struct http_header *edits, const char *sandbox_id, struct error *err);

/*
 * One request on behalf of a client, with that client's Host, as peers_call(). Any failure is
 * ERROR_UNAVAILABLE.
 */
int relays_ask(struct relays *relays, const struct member *to, const struct http_request *client,
               const struct peer_call *call, struct http_answer *answer, struct error *err);
