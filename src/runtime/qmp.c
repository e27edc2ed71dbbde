#include "runtime/qmp.h"

#include <errno.h>
#include <poll.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"

#define LINE_LIMIT (64 * KiB)
#define READ_SIZE (4 * KiB)

static json_t *receive(struct qmp *qmp, int64_t deadline, struct error *err)
{
    const uint8_t *end;
    while (!qmp->input.len || !(end = memchr(qmp->input.data, '\n', qmp->input.len))) {
        if (qmp->input.len > LINE_LIMIT) {
            error_set(err, ERROR_INTERNAL, "QEMU's monitor sent an endless line");
            return NULL;
        }
        if (clock_now() > deadline || !fd_wait(qmp->fd, POLLIN, deadline)) {
            error_set(err, ERROR_TIMEOUT, "QEMU did not answer in time");
            return NULL;
        }
        ssize_t n = recv(qmp->fd, buffer_reserve(&qmp->input, READ_SIZE), READ_SIZE, MSG_DONTWAIT);
        if (n == 0 || (n < 0 && errno != EAGAIN && errno != EINTR)) {
            error_set(err, ERROR_INTERNAL, "QEMU has ended");
            return NULL;
        }
        buffer_commit(&qmp->input, MAX(n, 0));
    }

    size_t len = end - qmp->input.data + 1;
    /* A line that does not parse is the tail of one that an earlier server began to read. */
    json_t *message = json_parse_object(qmp->input.data, len, err) ?: json_object();
    buffer_consume(&qmp->input, len);
    if (text_equal(json_get_text(message, "event", ""), "SHUTDOWN"))
        qmp->guest_shut_down =
            json_is_true(json_object_get(json_object_get(message, "data"), "guest"));
    return message;
}

static int send_line(struct qmp *qmp, const struct buffer *line, int fd, struct error *err)
{
    union {
        struct cmsghdr header;
        char space[CMSG_SPACE(sizeof(int))];
    } rights = { .header = { CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS } };
    memcpy(CMSG_DATA(&rights.header), &fd, sizeof(fd));
    struct msghdr message = {
        .msg_iov = &(struct iovec){ line->data, line->len },
        .msg_iovlen = 1,
        .msg_control = fd < 0 ? NULL : &rights,
        .msg_controllen = fd < 0 ? 0 : sizeof(rights),
    };
    /* Commands are short and go one at a time, so a full socket means that QEMU is stuck. */
    if (sendmsg(qmp->fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL) != (ssize_t)line->len)
        return error_system(err, errno, "write to QEMU's monitor");
    return 0;
}

json_t *qmp_query(struct qmp *qmp, const char *command, json_t *arguments, int fd, int64_t deadline,
                  struct error *err)
{
    json_int_t id = qmp->next_id++;
    AUTO_JSON json_t *request =
        json_pack("{ss so* sI}", "execute", command, "arguments", arguments, "id", id);
    AUTO_BUFFER struct buffer line = { 0 };
    json_append(&line, request);
    if (send_line(qmp, &line, fd, err) < 0)
        return NULL;

    for (;;) {
        AUTO_JSON json_t *reply = receive(qmp, deadline, err);
        if (!reply)
            return NULL;
        json_t *answered = json_object_get(reply, "id");
        if (!answered || json_integer_value(answered) != id)
            continue;
        json_t *result = json_object_get(reply, "return");
        if (!result)
            error_set(err, ERROR_INTERNAL, "QEMU refused %s: %s", command,
                      json_get_text(json_object_get(reply, "error"), "desc", "no reason"));
        return json_incref(result);
    }
}

int qmp_run(struct qmp *qmp, const char *command, json_t *arguments, int fd, int64_t deadline,
            struct error *err)
{
    AUTO_JSON json_t *result = qmp_query(qmp, command, arguments, fd, deadline, err);
    return result ? 0 : -1;
}

int qmp_await_event(struct qmp *qmp, const char *event, int64_t deadline, struct error *err)
{
    for (;;) {
        AUTO_JSON json_t *message = receive(qmp, deadline, err);
        if (!message)
            return -1;
        if (text_equal(json_get_text(message, "event", ""), event))
            return 0;
    }
}

void qmp_close(struct qmp *qmp)
{
    close_fd(&qmp->fd);
    buffer_free(&qmp->input);
}
