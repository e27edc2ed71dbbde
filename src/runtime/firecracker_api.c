#include "runtime/firecracker_api.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/memory.h"

#define REPLY_LIMIT (64 * KiB)
#define FIRST_PAUSE (MILLISECOND / 4)
#define LONGEST_PAUSE (20 * MILLISECOND)

int firecracker_api_open(struct firecracker_api *api, const struct jail *jail, struct error *err)
{
    api->jail = jail;
    return (api->scratch = jail_open_scratch(jail, err)) < 0 ? -1 : 0;
}

static void disconnect(struct firecracker_api *api)
{
    if (!api->reader)
        return;
    http_reader_free(take_pointer(&api->reader));
    close_fd(&api->socket.fd);
}

void firecracker_api_close(struct firecracker_api *api)
{
    disconnect(api);
    close_fd(&api->scratch);
}

static int fail_ended(struct error *err)
{
    return error_set(err, ERROR_INTERNAL, "Firecracker has ended");
}

/* Before another try. Each pause is longer than the last. */
static int pause_for(const struct firecracker_api *api, const char *whom, int64_t *pause,
                     int64_t deadline, struct error *err)
{
    if (jail_ended(api->jail, 0))
        return fail_ended(err);
    if (clock_now() > deadline)
        return error_set(err, ERROR_TIMEOUT, "%s did not answer in time", whom);
    clock_sleep(*pause);
    *pause = MIN(*pause * 3 / 2, LONGEST_PAUSE);
    return 0;
}

static int dial(const struct firecracker_api *api, const char *name, int64_t deadline,
                struct error *err)
{
    struct sockaddr_un address = { .sun_family = AF_UNIX };
    snprintf(address.sun_path, sizeof(address.sun_path), "/proc/self/fd/%d/%s", api->scratch, name);
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return error_system(err, errno, "create a socket");
    for (int64_t pause = FIRST_PAUSE;
         connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0;) {
        if (errno != ENOENT && errno != ECONNREFUSED && errno != EAGAIN)
            return error_system(err, errno, "connect to Firecracker's %s socket", name);
        if (pause_for(api, "Firecracker", &pause, deadline, err) < 0)
            return -1;
    }
    return take_fd(&fd);
}

static int ensure_connection(struct firecracker_api *api, int64_t deadline, struct error *err)
{
    if (api->reader)
        return 0;
    socket_transport_init(&api->socket, dial(api, FIRECRACKER_API_SOCKET, deadline, err));
    if (api->socket.fd < 0)
        return -1;
    api->reader = http_reader_new(&api->socket.base);
    return 0;
}

/* Gives the reply's status. */
static int exchange(struct firecracker_api *api, const struct buffer *request, struct buffer *reply,
                    int64_t deadline, struct error *err)
{
    struct transport *transport = &api->socket.base;
    struct http_head head;
    if (transport->ops->send(transport, request->data, request->len, err) < 0 ||
        http_reader_head(api->reader, HTTP_MESSAGE_RESPONSE, &head, deadline, err) < 0)
        return -1;
    const uint8_t *data;
    ssize_t len;
    while ((len = http_reader_body(api->reader, &data, deadline, err)) > 0) {
        if (reply->len + len > REPLY_LIMIT)
            return error_set(err, ERROR_TOO_LARGE, "it is endless");
        buffer_append(reply, data, len);
    }
    return len < 0 ? -1 : head.status;
}

/* The transport's own words are a server's, about its client. */
static void explain(struct error *err)
{
    if (err->kind == ERROR_TIMEOUT)
        error_fill(err, ERROR_TIMEOUT, "Firecracker did not answer in time");
    else if (err->kind == ERROR_DISCONNECTED)
        fail_ended(err);
    else
        error_fill(err, ERROR_INTERNAL, "Firecracker's reply: %s", err->message);
}

json_t *firecracker_query(struct firecracker_api *api, const char *method, const char *path,
                          json_t *body, int64_t deadline, struct error *err)
{
    AUTO_BUFFER struct buffer text = { 0 };
    if (body)
        json_append(&text, body);
    json_decref(body);
    AUTO_BUFFER struct buffer request = { 0 };
    buffer_printf(&request, "%s %s HTTP/1.1\r\nContent-Length: %zu\r\n\r\n%s", method, path,
                  text.len, buffer_text(&text));
    if (ensure_connection(api, deadline, err) < 0)
        return NULL;

    AUTO_BUFFER struct buffer reply = { 0 };
    int status = exchange(api, &request, &reply, deadline, err);
    if (status < 0) {
        disconnect(api); /* a late reply must not pass for that of the next request */
        explain(err);
        return NULL;
    }
    AUTO_JSON json_t *answer = reply.len ? json_parse_object(reply.data, reply.len, err) : NULL;
    if (status / 100 == 2)
        return answer ? take_pointer(&answer) : json_object();
    error_fill(err, ERROR_INTERNAL, "Firecracker refused %s: %s", path,
               json_get_text(answer, "fault_message", "no reason"));
    return NULL;
}

int firecracker_call(struct firecracker_api *api, const char *method, const char *path,
                     json_t *body, int64_t deadline, struct error *err)
{
    AUTO_JSON json_t *answer = firecracker_query(api, method, path, body, deadline, err);
    return answer ? 0 : -1;
}

/* Firecracker closes a connection that the guest refuses. */
static bool is_accepted(int fd, unsigned port, int64_t deadline)
{
    char line[32];
    int len = snprintf(line, sizeof(line), "CONNECT %u\n", port);
    return send(fd, line, len, MSG_NOSIGNAL) == len && fd_wait(fd, POLLIN, deadline) &&
           recv(fd, line, 1, MSG_PEEK) == 1;
}

int firecracker_dial_guest(struct firecracker_api *api, unsigned port, int64_t deadline,
                           struct error *err)
{
    for (int64_t pause = FIRST_PAUSE;;) {
        AUTO_CLOSE int fd = dial(api, FIRECRACKER_VSOCK_SOCKET, deadline, err);
        if (fd < 0)
            return -1;
        if (is_accepted(fd, port, deadline))
            return take_fd(&fd);
        if (pause_for(api, "the sandbox", &pause, deadline, err) < 0)
            return -1;
    }
}
