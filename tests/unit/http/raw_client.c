#include "http/raw_client.h"

#include <arpa/inet.h>
#include <unistd.h>

#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"
#include "unit.h"

int client_connect(const char *address)
{
    uint64_t port = 0;
    assert_true(text_to_u64(text_after(address, "127.0.0.1:"), UINT16_MAX, &port));
    struct sockaddr_in server = {
        .sin_family = AF_INET,
        .sin_port = htons(port),
        .sin_addr.s_addr = htonl(INADDR_LOOPBACK),
    };
    const struct timeval patience = { .tv_sec = 20 };
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    assert_int_equal(setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience)), 0);
    assert_int_equal(connect(fd, (struct sockaddr *)&server, sizeof(server)), 0);
    return fd;
}

void client_send(int fd, const char *text)
{
    assert_int_equal(send(fd, text, strlen(text), MSG_NOSIGNAL), strlen(text));
}

void client_expect(int fd, const char *text, struct buffer *seen)
{
    buffer_clear(seen);
    while (!strstr(buffer_text(seen), text)) {
        if (read(fd, buffer_reserve(seen, 1), 1) != 1)
            fail_msg("\"%s\" lacks \"%s\"", buffer_text(seen), text);
        buffer_commit(seen, 1);
    }
}

void client_read_to_end(int fd, struct buffer *seen)
{
    ssize_t len;
    while ((len = read(fd, buffer_reserve(seen, 4 * KiB), 4 * KiB)) > 0)
        buffer_commit(seen, len);
    assert_int_equal(len, 0);
}

char *client_ask(const char *address, const char *request)
{
    AUTO_CLOSE int fd = client_connect(address);
    AUTO_BUFFER struct buffer seen = { 0 };
    client_send(fd, request);
    shutdown(fd, SHUT_WR);
    client_read_to_end(fd, &seen);
    return xstrdup(buffer_text(&seen));
}
