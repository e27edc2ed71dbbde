/* TLS 1.2 and 1.3 for accepted sockets, with a certificate that can change while serving. */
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

/* The same for a dialled socket: shakes hands, and checks that the certificate is host's. */
int tls_session_dial(struct socket_transport *socket, const char *host, int64_t deadline,
                     struct error *err);

/* Does nothing for a plain socket. */
void tls_session_free(struct socket_transport *socket);
