/*
 * Requests from one node to another. A request carries a *pass*, which only a holder of the
 * cluster's secret can make, and which only the node that it was made for takes. The reply carries
 * the *proof* that this node holds the secret too. No clock is involved. Safe from any thread.
 */
#pragma once

#include "cluster/members.h"
#include "http/pool.h"

#define PASS_HEADER "X-Ramet-Pass"
#define PROOF_HEADER "X-Ramet-Proof"
#define PASS_SIZE 112
#define PROOF_SIZE 65

/* What only nodes may ask. api/peers.c has the table. */
#define PEER_PATH "/ramet/peer/v1/"

struct peers;

/* tls is borrowed. */
struct peers *peers_new(const char *secret, const char *own_id, struct tls_client *tls);

/* From now on every call fails, also those in progress. Both take NULL. */
void peers_halt(struct peers *peers);
void peers_free(struct peers *peers);

/* For tls_session_dial() to a node whose URL is https. */
struct tls_client *peers_tls(struct peers *peers);

/* A new pass for one request to a node. */
void peers_make_pass(struct peers *peers, const char *to, char out[PASS_SIZE]);

/* Whether a reply's proof, or NULL, answers that pass. */
bool peers_check_proof(struct peers *peers, const char *pass, const char *proof);

/*
 * Gives 0 if a request has no pass. With a good one it gives 1 and the sender, vouches for the
 * connection and adds the proof to the reply. Any other is ERROR_UNAUTHENTICATED. peers may be
 * NULL.
 */
int peers_admit(struct peers *peers, struct http_request *request, char from[ID_SIZE],
                struct error *err);

struct peer_call {
    const char *method;
    const char *target;            /* a path, with its query */
    const struct strings *headers; /* each "Name: value"; or NULL */
    const json_t *body;            /* or NULL */
    int64_t deadline;
};

/*
 * One request, on a connection that is kept. Any status is a success. No reply, or one without the
 * proof, is ERROR_DISCONNECTED or ERROR_TIMEOUT. Free the reply, which starts zeroed, either way.
 */
int peers_call(struct peers *peers, const struct member *to, const struct peer_call *call,
               struct http_answer *answer, struct error *err);
