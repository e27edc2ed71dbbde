#include "http/socket.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"
#include "http/server.h"

#define LINGER_TIMEOUT (30 * SECOND)
#define LINGER_SILENCE (2 * SECOND)

/* Gives the host as a new string, and points *port into the address. */
static char *split_address(const char *address, const char **port, struct error *err)
{
    const char *colon = strrchr(address, ':');
    uint64_t number;
    if (!colon || colon == address || !text_to_u64(colon + 1, UINT16_MAX, &number)) {
        error_fill(err, ERROR_INVALID, "expected HOST:PORT, as in 127.0.0.1:8000, not \"%s\"",
                   address);
        return NULL;
    }
    *port = colon + 1;
    size_t len = colon - address;
    bool bracketed = address[0] == '[' && colon[-1] == ']';
    return bracketed ? xstrndup(address + 1, len - 2) : xstrndup(address, len);
}

int socket_check_address(const char *address, struct error *err)
{
    const char *port;
    AUTO_FREE char *host = split_address(address, &port, err);
    return host ? 0 : -1;
}

static int listen_on(const struct addrinfo *place)
{
    const int on = 1;
    AUTO_CLOSE int fd = socket(place->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    /* Accepted sockets inherit the last two. */
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) < 0 ||
        setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &on, sizeof(on)) < 0 ||
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)) < 0 ||
        bind(fd, place->ai_addr, place->ai_addrlen) < 0 || listen(fd, SOMAXCONN) < 0)
        return -1;
    return take_fd(&fd);
}

int socket_listen(const char *address, struct error *err)
{
    const char *port;
    AUTO_FREE char *host = split_address(address, &port, err);
    if (!host)
        return -1;

    const struct addrinfo hints = { .ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV };
    struct addrinfo *places;
    int failure = getaddrinfo(host, port, &hints, &places);
    if (failure)
        return error_set(err, ERROR_INVALID, "listen on %s: %s", address, gai_strerror(failure));

    /* A port in use ends the search, or two servers could share a name such as localhost. */
    int fd = -1;
    for (struct addrinfo *place = places; place && fd < 0 && failure != EADDRINUSE;
         place = place->ai_next) {
        fd = listen_on(place);
        failure = errno;
    }
    freeaddrinfo(places);
    return fd < 0 ? error_system(err, failure, "listen on %s", address) : fd;
}

static int dial_one(const struct addrinfo *place, int64_t deadline)
{
    const int on = 1;
    AUTO_CLOSE int fd = socket(place->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)) < 0 ||
        (connect(fd, place->ai_addr, place->ai_addrlen) < 0 && errno != EINPROGRESS))
        return -1;
    int failure = ETIMEDOUT;
    if (fd_wait(fd, POLLOUT, deadline))
        getsockopt(fd, SOL_SOCKET, SO_ERROR, &failure, &(socklen_t){ sizeof(failure) });
    errno = failure;
    return failure ? -1 : take_fd(&fd);
}

int socket_dial(const char *host, const char *port, int64_t deadline, struct error *err)
{
    const struct addrinfo hints = { .ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV };
    struct addrinfo *places;
    int failure = getaddrinfo(host, port, &hints, &places);
    if (failure)
        return error_set(err, ERROR_INTERNAL, "look up %s: %s", host, gai_strerror(failure));
    int fd = -1;
    for (struct addrinfo *place = places; place && fd < 0; place = place->ai_next) {
        fd = dial_one(place, deadline);
        failure = errno;
    }
    freeaddrinfo(places);
    return fd < 0 ? error_system(err, failure, "connect") : fd;
}

void socket_watch_peer(int fd)
{
    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){ 1 }, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &(int){ 5 }, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPINTVL, &(int){ 1 }, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, &(int){ 10000 }, sizeof(int));
}

char *socket_local_address(int fd)
{
    struct sockaddr_storage address;
    socklen_t len = sizeof(address);
    char host[NI_MAXHOST] = "";
    char port[NI_MAXSERV] = "";
    if (getsockname(fd, (struct sockaddr *)&address, &len) == 0)
        getnameinfo((struct sockaddr *)&address, len, host, sizeof(host), port, sizeof(port),
                    NI_NUMERICHOST | NI_NUMERICSERV);
    return xasprintf(strchr(host, ':') ? "[%s]:%s" : "%s:%s", host, port);
}

int socket_wait(const struct socket_transport *socket, short events, int64_t deadline,
                struct error *err)
{
    struct pollfd watched[] = {
        { .fd = socket->fd, .events = events },
        { .fd = events == POLLIN ? socket->interrupt_fd : -1, .events = POLLIN },
    };
    int ready;
    do
        ready = poll(watched, ARRAY_LEN(watched), deadline_poll_timeout(deadline));
    while (ready < 0 && errno == EINTR);

    if (ready < 0)
        return error_system(err, errno, "wait for the client");
    if (ready == 0)
        return error_set(err, ERROR_TIMEOUT, "timed out waiting for the client");
    if (watched[1].revents)
        return error_set(err, ERROR_DISCONNECTED, "the reply has ended");
    return 0;
}

/* After a failed call: waits if it would have blocked. */
static int wait_to_retry(const struct socket_transport *socket, short events, int64_t deadline,
                         struct error *err)
{
    if (errno != EAGAIN && errno != EINTR)
        return error_set(err, ERROR_DISCONNECTED, "the client has gone");
    return socket_wait(socket, events, deadline, err);
}

static ssize_t plain_receive(struct transport *transport, void *out, size_t size, int64_t deadline,
                             struct error *err)
{
    struct socket_transport *socket = CONTAINER_OF(transport, struct socket_transport, base);
    for (;;) {
        ssize_t len = recv(socket->fd, out, size, 0);
        if (len >= 0)
            return len;
        if (wait_to_retry(socket, POLLIN, deadline, err) < 0)
            return -1;
    }
}

static int plain_send(struct transport *transport, const void *data, size_t len, struct error *err)
{
    struct socket_transport *socket = CONTAINER_OF(transport, struct socket_transport, base);
    for (size_t done = 0; done < len;) {
        ssize_t sent = send(socket->fd, (const char *)data + done, len - done, MSG_NOSIGNAL);
        if (sent >= 0)
            done += sent;
        else if (wait_to_retry(socket, POLLOUT, deadline_in(HTTP_IDLE_TIMEOUT), err) < 0)
            return -1;
    }
    return 0;
}

static void plain_finish(struct transport *transport)
{
    shutdown(CONTAINER_OF(transport, struct socket_transport, base)->fd, SHUT_WR);
}

void socket_transport_init(struct socket_transport *socket, int fd)
{
    static const struct transport_ops ops = {
        .receive = plain_receive,
        .send = plain_send,
        .finish = plain_finish,
    };
    *socket = (struct socket_transport){ .base.ops = &ops, .fd = fd, .interrupt_fd = -1 };
}

void socket_linger(struct socket_transport *socket)
{
    socket->base.ops->finish(&socket->base);
    char discarded[16 * KiB];
    struct error ignored;
    for (int64_t end = deadline_in(LINGER_TIMEOUT); clock_now() < end;) {
        if (plain_receive(&socket->base, discarded, sizeof(discarded), deadline_in(LINGER_SILENCE),
                          &ignored) <= 0)
            return;
    }
}
