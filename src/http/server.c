#include "http/server.h"

#include <errno.h>
#include <poll.h>
#include <stdatomic.h>
#include <sys/queue.h>
#include <sys/socket.h>

#include "base/file.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/thread.h"
#include "http/tls.h"
#include "http/transaction.h"

/* Past the limit, this many at a time are told why. Any more are just closed. */
#define REFUSAL_LIMIT 64

struct connection {
    struct http_server *server;
    int fd;
    bool surplus;
    LIST_ENTRY(connection) link;
};

struct http_server {
    struct http_server_options options;
    char *address;
    int listener;
    pthread_t acceptor;
    atomic_bool stopping;

    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t emptied;
    LIST_HEAD(, connection) connections;
    size_t connection_count;
    /* Each connection's thread joins the one that left before it; the last is joined at the end. */
    pthread_t last_to_leave;
    bool any_has_left;
};

static void refuse_head(const struct http_server *server, struct http_request *request,
                        const struct error *err)
{
    if (err->kind == ERROR_TIMEOUT)
        server->options.refuse(request, 408, "the request's headers took too long to arrive");
    else if (err->kind != ERROR_DISCONNECTED)
        server->options.refuse(request, err->kind == ERROR_TOO_LARGE ? 431 : 400, err->message);
}

/* Says whether another request may follow. */
static bool serve_request(const struct connection *connection, struct socket_transport *socket,
                          struct http_reader *reader)
{
    const struct http_server_options *options = &connection->server->options;
    struct transaction transaction;
    struct error err;
    transaction_init(&transaction, socket, reader);
    if (connection->surplus)
        options->refuse(&transaction.request, 503, "the server has too many connections");
    else if (transaction_read_head(&transaction, deadline_in(options->head_timeout), &err) < 0)
        refuse_head(connection->server, &transaction.request, &err);
    else
        options->handle(options->context, &transaction.request);
    return transaction_conclude(&transaction);
}

static void serve_requests(const struct connection *connection, struct socket_transport *socket)
{
    struct http_reader *reader = http_reader_new(&socket->base);
    int64_t patience = connection->server->options.head_timeout;
    struct error err;
    while (http_reader_await(reader, deadline_in(patience), &err) == 0 &&
           !connection->server->stopping && serve_request(connection, socket, reader))
        patience = HTTP_IDLE_TIMEOUT;
    http_reader_free(reader);
    socket_linger(socket);
}

/* With the lock held, so that a stop never shuts down a descriptor that has been reused. */
static void remove_connection(struct connection *connection)
{
    struct http_server *server = connection->server;
    LIST_REMOVE(connection, link);
    close_fd(&connection->fd);
    free(connection);
    if (--server->connection_count == 0)
        pthread_cond_signal(&server->emptied);
}

static void leave(struct connection *connection)
{
    struct http_server *server = connection->server;
    pthread_mutex_lock(&server->lock);
    bool follows_another = server->any_has_left;
    pthread_t other = server->last_to_leave;
    server->last_to_leave = pthread_self();
    server->any_has_left = true;
    remove_connection(connection);
    pthread_mutex_unlock(&server->lock);
    if (follows_another)
        pthread_join(other, NULL);
}

static void run_connection(void *argument)
{
    struct connection *connection = argument;
    struct tls *tls = connection->server->options.tls;
    struct socket_transport socket;
    struct error err;
    socket_transport_init(&socket, connection->fd);
    if (tls && tls_session_start(tls, &socket, &err) < 0)
        log_warn("%s", err.message);
    else
        serve_requests(connection, &socket);
    tls_session_free(&socket);
    leave(connection);
}

static struct connection *add_connection(struct http_server *server, int *fd)
{
    LOCK(&server->lock);
    size_t limit = server->options.connection_limit;
    if (server->connection_count >= limit + REFUSAL_LIMIT)
        return NULL;
    struct connection *connection = xmalloc(sizeof(*connection));
    *connection = (struct connection){
        .server = server,
        .fd = take_fd(fd),
        .surplus = server->connection_count++ >= limit,
    };
    LIST_INSERT_HEAD(&server->connections, connection, link);
    return connection;
}

static int accept_one(struct http_server *server, struct error *err)
{
    fd_wait(server->listener, POLLIN, NEVER);
    AUTO_CLOSE int fd = accept4(server->listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (fd < 0) {
        bool harmless = errno == EAGAIN || errno == ECONNABORTED || server->stopping;
        return harmless ? 0 : error_system(err, errno, "accept a connection");
    }
    struct connection *connection = add_connection(server, &fd);
    pthread_t joined_by_the_next;
    if (!connection ||
        thread_start(&joined_by_the_next, "http", run_connection, connection, err) == 0)
        return 0;
    LOCK(&server->lock);
    remove_connection(connection);
    return -1;
}

static void run_acceptor(void *argument)
{
    struct http_server *server = argument;
    while (!server->stopping) {
        struct error err;
        if (accept_one(server, &err) < 0) {
            log_warn("%s", err.message);
            clock_sleep(250 * MILLISECOND); /* descriptors or threads have run out */
        }
    }
}

static void server_free(struct http_server *server)
{
    close_fd(&server->listener);
    free(server->address);
    free(server);
}

struct http_server *http_server_start(const struct http_server_options *options, struct error *err)
{
    int listener = socket_listen(options->listen, err);
    if (listener < 0)
        return NULL;

    struct http_server *server = xcalloc(1, sizeof(*server));
    server->options = *options;
    server->options.connection_limit = options->connection_limit ?: HTTP_CONNECTION_LIMIT;
    server->options.head_timeout = options->head_timeout ?: HTTP_HEAD_TIMEOUT;
    server->listener = listener;
    server->address = socket_local_address(listener);
    if (thread_start(&server->acceptor, "accept", run_acceptor, server, err) == 0)
        return server;
    server_free(server);
    return NULL;
}

const char *http_server_address(const struct http_server *server)
{
    return server->address;
}

static void cut_connections(struct http_server *server)
{
    LOCK(&server->lock);
    struct connection *connection;
    LIST_FOREACH (connection, &server->connections, link)
        shutdown(connection->fd, SHUT_RDWR);
    while (server->connection_count > 0) {
        if (!condition_wait(&server->emptied, &server->lock, deadline_in(5 * SECOND)))
            log_warn("waiting for %zu requests to end", server->connection_count);
    }
}

void http_server_stop(struct http_server *server)
{
    server->stopping = true;
    shutdown(server->listener, SHUT_RDWR);
    pthread_join(server->acceptor, NULL);
    cut_connections(server);
    if (server->any_has_left)
        pthread_join(server->last_to_leave, NULL);
    server_free(server);
}
