/* The two sockets that Firecracker makes in its jail's scratch folder: its API, and the vsock. */
#pragma once

#include "base/json.h"
#include "http/reader.h"
#include "http/socket.h"
#include "runtime/jail.h"

#define FIRECRACKER_API_SOCKET "api"
#define FIRECRACKER_VSOCK_SOCKET "vsock"

struct firecracker_api {
    const struct jail *jail;
    int scratch;
    struct socket_transport socket;
    struct http_reader *reader; /* NULL while it is not connected */
};

/* For a jail that may have only just started: the first request waits for it to listen. */
int firecracker_api_open(struct firecracker_api *api, const struct jail *jail, struct error *err);
void firecracker_api_close(struct firecracker_api *api);

/* Makes a request and takes its body, which may be NULL. Gives the reply's as a new object. */
json_t *firecracker_query(struct firecracker_api *api, const char *method, const char *path,
                          json_t *body, int64_t deadline, struct error *err);

/* The same, for a request whose reply says nothing. */
int firecracker_call(struct firecracker_api *api, const char *method, const char *path,
                     json_t *body, int64_t deadline, struct error *err);

/*
 * Gives a new connection to a vsock port, once the guest listens there. Firecracker's own line,
 * "OK" and a number, is the first thing to be read from it.
 */
int firecracker_dial_guest(struct firecracker_api *api, unsigned port, int64_t deadline,
                           struct error *err);
