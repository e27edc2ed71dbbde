#include "net/peer.h"

#include <arpa/inet.h>
#include <errno.h>
#include <poll.h>

#include "base/clock.h"

static int wait_for(const struct peer *peer, short events)
{
    struct pollfd fds[] = { { peer->fd, events }, { peer->abandon, 0 } };
    int timeout = deadline_poll_timeout(peer->deadline);
    int ready = timeout == 0 ? 0 : poll(fds, ARRAY_LEN(fds), timeout);
    if (ready != 0 && !fds[1].revents)
        return 0;
    errno = ready == 0 ? ETIMEDOUT : ECANCELED;
    return -1;
}

int peer_connect(const struct peer *peer, const void *address, socklen_t len)
{
    if (connect(peer->fd, address, len) == 0)
        return 0;
    if (errno != EINPROGRESS || wait_for(peer, POLLOUT) < 0)
        return -1;
    int failure = 0;
    getsockopt(peer->fd, SOL_SOCKET, SO_ERROR, &failure, &(socklen_t){ sizeof(failure) });
    errno = failure;
    return failure ? -1 : 0;
}

int peer_send(const struct peer *peer, const void *data, size_t len)
{
    for (size_t done = 0; done < len;) {
        ssize_t sent = send(peer->fd, (const char *)data + done, len - done, MSG_NOSIGNAL);
        if (sent >= 0)
            done += sent;
        else if (errno != EAGAIN || wait_for(peer, POLLOUT) < 0)
            return -1;
    }
    return 0;
}

int peer_receive(const struct peer *peer, struct buffer *out, size_t limit)
{
    ssize_t len;
    do {
        if (wait_for(peer, POLLIN) < 0)
            return -1;
        len = recv(peer->fd, buffer_reserve(out, limit), limit, 0);
    } while (len < 0 && errno == EAGAIN);
    if (len == 0)
        errno = ENODATA;
    if (len <= 0)
        return -1;
    buffer_commit(out, len);
    return 0;
}

int peer_send_framed(const struct peer *peer, const struct buffer *message)
{
    AUTO_BUFFER struct buffer frame = { 0 };
    buffer_append(&frame, &(uint16_t){ htons(message->len) }, sizeof(uint16_t));
    buffer_append(&frame, message->data, message->len);
    return peer_send(peer, frame.data, frame.len);
}

static int receive_exactly(const struct peer *peer, struct buffer *out, size_t len)
{
    buffer_clear(out);
    while (out->len < len)
        if (peer_receive(peer, out, len - out->len) < 0)
            return -1;
    return 0;
}

int peer_receive_framed(const struct peer *peer, struct buffer *out)
{
    if (receive_exactly(peer, out, sizeof(uint16_t)) < 0)
        return -1;
    return receive_exactly(peer, out, out->data[0] << 8 | out->data[1]);
}
