#include "store/protocol.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/file.h"
#include "store/layer_file.h"
#include "store/layout.h"
#include "store/parts.h"

#define PROTOCOL_MAGIC "RAMETSTO"
#define PROTOCOL_VERSION 4
#define CONNECT_TIMEOUT_SECONDS 30

/* The same in every version, so that two versions can tell that they differ. */
struct envelope {
    char magic[8];
    uint32_t version;
    uint32_t body_len;
};

void protocol_encode_list(const struct strings *names, struct buffer *out)
{
    for (size_t i = 0; i < names->count; i++)
        buffer_append(out, names->items[i], strlen(names->items[i]) + 1);
}

void protocol_decode_list(const struct buffer *body, struct strings *out)
{
    const char *text = buffer_text(body);
    for (size_t at = 0; at < body->len; at += strlen(text + at) + 1)
        strings_add(out, text + at);
}

int protocol_check_name(const char *what, const char *name, struct error *err)
{
    size_t len = strspn(name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-");
    if (len == 0 || len >= STORE_NAME_SIZE || name[len] != '\0')
        return error_set(err, ERROR_INVALID,
                         "the %s name \"%.100s\" is not 1 to %d letters, digits, '-' and '_'", what,
                         name, STORE_NAME_SIZE - 1);
    return 0;
}

int protocol_check_size(const char *what, uint64_t size, struct error *err)
{
    if (size == 0 || size % LAYER_BLOCK != 0 || size > LAYER_SIZE_LIMIT)
        return error_set(err, ERROR_INVALID,
                         "the %s size %" PRIu64
                         " is not a multiple of 4 KiB, from 4 KiB to %" PRIu64 " GiB",
                         what, size, LAYER_SIZE_LIMIT / GiB);
    return 0;
}

static struct sockaddr_un address_in(int data_dir)
{
    struct sockaddr_un address = { .sun_family = AF_UNIX };
    snprintf(address.sun_path, sizeof(address.sun_path), "/proc/self/fd/%d/" SOCKET_FILE, data_dir);
    return address;
}

int protocol_listen(int data_dir, struct error *err)
{
    struct sockaddr_un address = address_in(data_dir);
    unlinkat(data_dir, SOCKET_FILE, 0);
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0 ||
        listen(fd, SOMAXCONN) < 0)
        return error_system(err, errno, "listen on " SOCKET_FILE);
    return take_fd(&fd);
}

int protocol_connect(int data_dir, struct error *err)
{
    struct sockaddr_un address = address_in(data_dir);
    struct timeval timeout = { .tv_sec = CONNECT_TIMEOUT_SECONDS };
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof(timeout)) < 0)
        return error_system(err, errno, "connect to the store");
    if (TEMP_FAILURE_RETRY(connect(fd, (struct sockaddr *)&address, sizeof(address))) == 0)
        return take_fd(&fd);
    if (errno == ENOENT || errno == ECONNREFUSED)
        return error_set(err, ERROR_DISCONNECTED, "the store is not running");
    return error_system(err, errno, "connect to the store");
}

/* Sends with POLLOUT, receives with POLLIN. */
static int transfer(int fd, short direction, void *data, size_t len, int64_t deadline,
                    struct error *err)
{
    for (size_t done = 0; done < len;) {
        uint8_t *next = (uint8_t *)data + done;
        ssize_t n = direction == POLLOUT ? send(fd, next, len - done, MSG_DONTWAIT | MSG_NOSIGNAL)
                                         : recv(fd, next, len - done, MSG_DONTWAIT);
        if (n > 0)
            done += n;
        else if (n == 0 || errno == EPIPE || errno == ECONNRESET)
            return error_set(err, ERROR_DISCONNECTED, "the connection to the store has ended");
        else if (errno != EAGAIN)
            return error_system(err, errno, "talk to the store");
        else if (!fd_wait(fd, direction, deadline))
            return error_set(err, ERROR_TIMEOUT, "the store did not answer in time");
    }
    return 0;
}

int protocol_send(int fd, const void *head, size_t head_size, const struct buffer *body,
                  int64_t deadline, struct error *err)
{
    size_t body_len = body ? body->len : 0;
    if (body_len > PARTS_LIMIT)
        return error_set(err, ERROR_TOO_LARGE,
                         "a snapshot's parts may take at most %" PRIu64 " MiB", PARTS_LIMIT / MiB);
    struct envelope envelope = { PROTOCOL_MAGIC, PROTOCOL_VERSION, body_len };
    AUTO_BUFFER struct buffer start = { 0 };
    buffer_append(&start, &envelope, sizeof(envelope));
    buffer_append(&start, head, head_size);
    if (transfer(fd, POLLOUT, start.data, start.len, deadline, err) < 0)
        return -1;
    return body ? transfer(fd, POLLOUT, body->data, body->len, deadline, err) : 0;
}

int protocol_receive(int fd, void *head, size_t head_size, struct buffer *body, int64_t deadline,
                     struct error *err)
{
    struct envelope envelope;
    if (transfer(fd, POLLIN, &envelope, sizeof(envelope), deadline, err) < 0)
        return -1;
    if (memcmp(envelope.magic, PROTOCOL_MAGIC, sizeof(envelope.magic)) != 0 ||
        envelope.version != PROTOCOL_VERSION || envelope.body_len > PARTS_LIMIT)
        return error_set(err, ERROR_UNSUPPORTED,
                         "the running store speaks protocol %u, not %d: end it with `ramet down`",
                         envelope.version, PROTOCOL_VERSION);
    if (transfer(fd, POLLIN, head, head_size, deadline, err) < 0 ||
        transfer(fd, POLLIN, buffer_reserve(body, envelope.body_len), envelope.body_len, deadline,
                 err) < 0)
        return -1;
    buffer_commit(body, envelope.body_len);
    return 0;
}

int protocol_call(int fd, const struct request *request, const struct buffer *body,
                  struct buffer *answer, int64_t deadline, struct error *err)
{
    AUTO_BUFFER struct buffer unwanted = { 0 };
    if (protocol_send(fd, request, sizeof(*request), body, deadline, err) < 0)
        return -1;
    return protocol_take_reply(fd, answer ?: &unwanted, deadline, err);
}

int protocol_take_reply(int fd, struct buffer *answer, int64_t deadline, struct error *err)
{
    struct reply reply;
    if (protocol_receive(fd, &reply, sizeof(reply), answer, deadline, err) < 0)
        return -1;
    if (!reply.failed)
        return 0;
    error_fill(err, reply.kind, "%s", buffer_text(answer));
    err->errnum = reply.errnum;
    return -1;
}
