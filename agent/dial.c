#include "dial.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/text.h"
#include "machine.h"
#include "network.h"

/*
 * A busy guest may be starting the server that is asked for, so its closed port is tried again.
 * The wait stays under the 5 s that common HTTP clients give a request.
 */
#define STARTUP_PATIENCE (3 * SECOND)
#define RETRY_INTERVAL (100 * MILLISECOND)

union address {
    struct sockaddr any;
    struct sockaddr_in ipv4;
    struct sockaddr_in6 ipv6;
    struct sockaddr_un local;
};

struct dial {
    uint16_t port; /* 0 for a Unix socket */
    union address candidates[3];
    size_t count;
    size_t current;
    int64_t give_up_at;
    bool last_round;
    bool connected;
    bool sending_ended;
};

/* The kernel may pick the closed port itself as the source, and join the socket to itself. */
static bool is_joined_to_itself(int fd, uint16_t port)
{
    union address local = { 0 };
    socklen_t len = sizeof(local);
    return port && getsockname(fd, &local.any, &len) == 0 && ntohs(local.ipv4.sin_port) == port;
}

/* Connecting again is how a socket that does not block tells how the first attempt went. */
static int try_connect(int fd, const union address *address)
{
    if (connect(fd, &address->any, sizeof(address->local)) == 0 || errno == EISCONN)
        return PROGRESS_DONE;
    return errno == EINPROGRESS || errno == EALREADY ? PROGRESS_WAIT : PROGRESS_BROKEN;
}

static int establish(struct request *request, struct error *err)
{
    struct dial *dial = request->state;
    struct source *source = &request->source;
    for (; dial->current < dial->count; dial->current++, source_close(source)) {
        const union address *address = &dial->candidates[dial->current];
        if (source->fd < 0)
            source->fd =
                socket(address->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
        if (source->fd < 0 && errno != EAFNOSUPPORT)
            return error_system(err, errno, "create a socket");

        int progress = try_connect(source->fd, address);
        if (progress == PROGRESS_WAIT) {
            source_wait_for(source, EPOLLOUT);
            return PROGRESS_WAIT;
        }
        if (progress == PROGRESS_DONE && !is_joined_to_itself(source->fd, dial->port)) {
            setsockopt(source->fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
            dial->connected = true;
            return reply_done(request);
        }
    }
    if (dial->last_round)
        return error_set(err, ERROR_PORT_CLOSED, "nothing listens on port %u", dial->port);
    /* An idle guest gets one more round, as its server may have begun to listen just now. */
    dial->last_round = clock_now() >= dial->give_up_at || !machine_is_busy();
    dial->current = 0;
    request_wake_at(request, dial->last_round ? 0 : deadline_in(RETRY_INTERVAL));
    return PROGRESS_WAIT;
}

/*
 * Returns whether bytes wait for room. What a server no longer takes is dropped, because it may
 * have answered early, and that answer must still arrive.
 */
static bool send_to_port(struct request *request)
{
    struct dial *dial = request->state;
    const uint8_t *data;
    size_t len = wire_stream_peek(request->stream, &data);
    if (len) {
        ssize_t n = write(request->source.fd, data, len);
        size_t taken = n >= 0 ? (size_t)n : errno == EAGAIN ? 0 : len;
        wire_stream_consume(request->stream, taken);
        if (taken < len)
            return true;
    }
    if (wire_stream_ended(request->stream) && !dial->sending_ended) {
        shutdown(request->source.fd, SHUT_WR);
        dial->sending_ended = true;
    }
    return false;
}

static int receive_from_port(struct request *request)
{
    size_t room = wire_stream_room(request->stream);
    if (request->ended || !room)
        return 0;
    ssize_t n = read(request->source.fd, wire_stream_reserve(request->stream, room), room);
    if (n > 0)
        wire_stream_commit(request->stream, n);
    else if (n == 0)
        request_end_output(request);
    return n < 0 && errno != EAGAIN ? -1 : 0;
}

static int step_dial(struct request *request, struct error *err)
{
    struct dial *dial = request->state;
    /* A host that closes after both ends is still owed the delivery of its last bytes. */
    bool both_ended = request->ended && wire_stream_ended(request->stream);
    if (wire_stream_abandoned(request->stream) && !both_ended)
        return PROGRESS_BROKEN;
    if (!dial->connected) {
        int progress = establish(request, err);
        if (!dial->connected)
            return progress;
    }

    bool blocked = send_to_port(request);
    if (receive_from_port(request) < 0)
        return PROGRESS_BROKEN;
    if (request->ended && dial->sending_ended)
        return PROGRESS_DONE;
    bool receiving = !request->ended && wire_stream_room(request->stream);
    source_wait_for(&request->source, (blocked ? EPOLLOUT : 0) | (receiving ? EPOLLIN : 0));
    return PROGRESS_WAIT;
}

static const struct job job = { .step = step_dial, .outlives_host = true };

static int dial_path(struct request *request, const char *path)
{
    struct dial *dial = xmalloc(sizeof(*dial));
    *dial = (struct dial){ .candidates[0].local = { AF_UNIX }, .count = 1, .last_round = true };
    TEXT_COPY(dial->candidates[0].local.sun_path, path);
    return request_continue(request, &job, dial);
}

int dial_port(struct request *request, const struct message *message, struct error *err)
{
    const char *path = message_text(message, FIELD_PATH, NULL);
    if (path)
        return dial_path(request, path);
    uint64_t port = message_number(message, FIELD_PORT, 0);
    if (port < 1 || port > UINT16_MAX)
        return error_set(err, ERROR_INVALID, "there is no port %ju", (uintmax_t)port);

    in_port_t wire_port = htons(port);
    struct in_addr own = network_own_address();
    struct dial *dial = xmalloc(sizeof(*dial));
    *dial = (struct dial){
        .port = port,
        .candidates = { { .ipv4 = { AF_INET, wire_port, { htonl(INADDR_LOOPBACK) } } },
                        { .ipv6 = { AF_INET6, wire_port, .sin6_addr = IN6ADDR_LOOPBACK_INIT } },
                        { .ipv4 = { AF_INET, wire_port, own } } },
        .count = own.s_addr == INADDR_ANY ? 2 : 3,
        .give_up_at = deadline_in(STARTUP_PATIENCE),
    };
    return request_continue(request, &job, dial);
}
