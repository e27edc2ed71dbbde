/* A thread for each direction, so that neither waits for the other. */
#include "runtime/lambda_tunnel.h"

#include <errno.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/base64.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/random.h"
#include "base/thread.h"
#include "http/client.h"
#include "http/tls.h"
#include "wire/lambda.h"
#include "wire/websocket.h"

#define PIECE_SIZE (32 * KiB)
#define PING_INTERVAL (15 * SECOND)
#define LONGEST_SILENCE (4 * PING_INTERVAL)

struct tunnel {
    struct socket_transport web;
    struct http_reader *reader;
    int outer, inner; /* a pair: the first is the caller's to use */
    pthread_mutex_t sending;
    pthread_t threads[2];
    size_t thread_count;
};

static int send_frame(struct tunnel *tunnel, enum websocket_opcode opcode, const void *data,
                      size_t len, struct error *err)
{
    AUTO_BUFFER struct buffer frame = { 0 };
    websocket_append(&frame, opcode, data, len, true);
    LOCK(&tunnel->sending);
    return tunnel->web.base.ops->send(&tunnel->web.base, frame.data, frame.len, err);
}

static void carry_up(void *pointer)
{
    struct tunnel *tunnel = pointer;
    uint8_t piece[PIECE_SIZE];
    struct error err;
    int64_t ping_at = deadline_in(PING_INTERVAL);
    for (int result = 0; result == 0;) {
        if (clock_now() >= ping_at || !fd_wait(tunnel->inner, POLLIN, ping_at)) {
            ping_at = deadline_in(PING_INTERVAL);
            result = send_frame(tunnel, WEBSOCKET_PING, "", 0, &err);
            continue;
        }
        ssize_t len = read(tunnel->inner, piece, sizeof(piece));
        result = len > 0 ? send_frame(tunnel, WEBSOCKET_BINARY, piece, len, &err) : -1;
    }
    tunnel_cut(tunnel);
}

static int deliver(struct tunnel *tunnel, struct buffer *input, struct error *err)
{
    struct websocket_frame frame;
    int found;
    for (; (found = websocket_parse(input, &frame, err)) > 0; buffer_consume(input, frame.size)) {
        if (frame.opcode == WEBSOCKET_CLOSE)
            return error_set(err, ERROR_DISCONNECTED, "it was closed");
        if (frame.opcode == WEBSOCKET_BINARY && write_all(tunnel->inner, frame.data, frame.len) < 0)
            return error_system(err, errno, "pass its bytes on");
        if (frame.opcode == WEBSOCKET_PING &&
            send_frame(tunnel, WEBSOCKET_PONG, frame.data, frame.len, err) < 0)
            return -1;
    }
    return found;
}

static void carry_down(void *pointer)
{
    struct tunnel *tunnel = pointer;
    AUTO_BUFFER struct buffer input = { 0 };
    struct error err = { .message = "it has ended" };
    const uint8_t *data;
    ssize_t len;
    while ((len = http_reader_raw(tunnel->reader, &data, deadline_in(LONGEST_SILENCE), &err)) > 0) {
        buffer_append(&input, data, len);
        if (deliver(tunnel, &input, &err) < 0)
            break;
    }
    log_debug("a WebSocket to Lambda: %s", err.message);
    tunnel_cut(tunnel);
}

static int shake_hands(struct tunnel *tunnel, const struct tunnel_target *target, int64_t deadline,
                       struct error *err)
{
    uint8_t nonce[16];
    random_bytes(nonce, sizeof(nonce));
    AUTO_BUFFER struct buffer key = { 0 }, request = { 0 };
    base64_encode(&key, nonce, sizeof(nonce));
    buffer_printf(
        &request,
        "GET " LAMBDA_CHANNEL_PATH " HTTP/1.1\r\nHost: %s\r\n"
        "Upgrade: websocket\r\nConnection: Upgrade\r\n"
        "Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: %s\r\n"
        "X-aws-proxy-auth: %s\r\nX-aws-proxy-port: %d\r\n" LAMBDA_SECRET_HEADER ": %s\r\n\r\n",
        target->endpoint, buffer_text(&key), target->token, LAMBDA_AGENT_PORT, target->secret);
    tunnel->reader = http_reader_new(&tunnel->web.base);
    struct http_head head;
    if (tunnel->web.base.ops->send(&tunnel->web.base, request.data, request.len, err) < 0 ||
        http_reader_head(tunnel->reader, HTTP_MESSAGE_RESPONSE, &head, deadline, err) < 0)
        return -1;
    if (head.status != 101)
        return error_set(err, head.status == 403 ? ERROR_FORBIDDEN : ERROR_UNAVAILABLE,
                         "it answers %d", head.status);
    return 0;
}

static int start_threads(struct tunnel *tunnel, struct error *err)
{
    static void (*const carriers[])(void *) = { carry_up, carry_down };
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
        return error_system(err, errno, "make a pair of sockets");
    tunnel->outer = pair[0];
    tunnel->inner = pair[1];
    for (size_t i = 0; i < ARRAY_LEN(carriers); tunnel->thread_count = ++i) {
        if (thread_start(&tunnel->threads[i], "tunnel", carriers[i], tunnel, err) < 0)
            return -1;
    }
    return 0;
}

struct tunnel *tunnel_open(const struct tunnel_target *target, int64_t deadline, struct error *err)
{
    struct tunnel *tunnel = xmalloc(sizeof(*tunnel));
    *tunnel = (struct tunnel){ .outer = -1, .inner = -1 };
    AUTO_FREE char *url = xasprintf("https://%s", target->endpoint);
    if (http_dial(url, target->tls, deadline, &tunnel->web, err) == 0 &&
        shake_hands(tunnel, target, deadline, err) == 0 && start_threads(tunnel, err) == 0)
        return tunnel;
    error_prefix(err, "the MicroVM's endpoint");
    tunnel_close(tunnel);
    return NULL;
}

int tunnel_socket(const struct tunnel *tunnel)
{
    return tunnel->outer;
}

void tunnel_cut(struct tunnel *tunnel)
{
    if (!tunnel)
        return;
    shutdown(tunnel->inner, SHUT_RDWR);
    shutdown(tunnel->web.fd, SHUT_RDWR);
}

void tunnel_close(struct tunnel *tunnel)
{
    if (!tunnel)
        return;
    tunnel_cut(tunnel);
    for (size_t i = 0; i < tunnel->thread_count; i++)
        pthread_join(tunnel->threads[i], NULL);
    if (tunnel->reader)
        http_reader_free(tunnel->reader);
    tls_session_free(&tunnel->web);
    close_fd(&tunnel->web.fd);
    close_fd(&tunnel->outer);
    close_fd(&tunnel->inner);
    free(tunnel);
}
