/* TCP: listening and dialling, and a connected socket as a transport. */
#pragma once

#include "http/transport.h"

struct socket_transport {
    struct transport base;
    int fd;           /* does not block */
    int interrupt_fd; /* unless it is -1, a receive that would wait fails once this is readable */
    struct tls_session *tls; /* or NULL */
};

/* Gives a socket that listens on HOST:PORT or [HOST]:PORT and does not block. */
int socket_listen(const char *address, struct error *err);

/* Gives a connected socket that does not block. */
int socket_dial(const char *host, const char *port, int64_t deadline, struct error *err);

/* Has the kernel break a connection whose peer has been out of reach for some seconds. */
void socket_watch_peer(int fd);

/* Checks the form of such an address, and looks nothing up. */
int socket_check_address(const char *address, struct error *err);

/* A new string in that same form. */
char *socket_local_address(int fd);

/* The descriptor stays the caller's. */
void socket_transport_init(struct socket_transport *socket, int fd);

/* Waits for POLLIN or POLLOUT. */
int socket_wait(const struct socket_transport *socket, short events, int64_t deadline,
                struct error *err);

/*
 * Finishes, then discards what arrives until the peer closes. To close with bytes unread would
 * reset the connection, and a client that is still sending would never see its reply.
 */
void socket_linger(struct socket_transport *socket);
