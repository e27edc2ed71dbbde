/* TLS 1.2 and 1.3: for accepted sockets, with a certificate that can change, and for dialled. */
#pragma once

#include "http/socket.h"

struct tls;

/* Both are PEM files; the first holds the whole chain. */
struct tls *tls_open(const char *certificate, const char *key, struct error *err);

/* Reads the files again, for new connections. If that fails, what was there stays. */
int tls_reload(struct tls *tls, struct error *err);

/* tls may be NULL. */
void tls_close(struct tls *tls);

/* Makes the transport speak TLS. Its first receive does the handshake. */
int tls_session_start(struct tls *tls, struct socket_transport *socket, struct error *err);

/* Whom a client trusts, and who it says that it is. Safe from any thread. */
struct tls_client;

/* PEM files. The first takes the place of the system's authorities. Each may be NULL. */
struct tls_client *tls_client_open(const char *authority, const char *certificate, const char *key,
                                   struct error *err);

/* client may be NULL. */
void tls_client_close(struct tls_client *client);

/*
 * Makes a dialled socket speak TLS: shakes hands, and checks that the certificate is host's. With
 * client NULL it trusts the system's authorities, which are slow to read.
 */
int tls_session_dial(struct tls_client *client, struct socket_transport *socket, const char *host,
                     int64_t deadline, struct error *err);

/* Does nothing for a plain socket. */
void tls_session_free(struct socket_transport *socket);
