/* The channel to an agent behind Lambda's proxy: one WebSocket, offered as a plain socket. */
#pragma once

#include "base/error.h"

struct tls_client;
struct tunnel;

struct tunnel_target {
    const char *endpoint; /* HOST[:PORT] */
    const char *token;    /* for the proxy */
    const char *secret;   /* for the agent */
    struct tls_client *tls;
};

/* A token that the proxy refuses is ERROR_FORBIDDEN. */
struct tunnel *tunnel_open(const struct tunnel_target *target, int64_t deadline, struct error *err);

/* It stays the tunnel's, and ends when the WebSocket does or has been silent for too long. */
int tunnel_socket(const struct tunnel *tunnel);

/* Ends that socket. Safe from any thread. Both take NULL. */
void tunnel_cut(struct tunnel *tunnel);
void tunnel_close(struct tunnel *tunnel);
