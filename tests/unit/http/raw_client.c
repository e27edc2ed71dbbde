#include "http/raw_client.h"

#include <arpa/inet.h>
#include <poll.h>
#include <unistd.h>

#include "base/clock.h"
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
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    assert_int_equal(connect(fd, (struct sockaddr *)&server, sizeof(server)), 0);
    return fd;
}

void client_send(int fd, const char *text)
{
    assert_int_equal(send(fd, text, strlen(text), MSG_NOSIGNAL), strlen(text));
}

static ssize_t receive(int fd, struct buffer *seen, size_t size)
{
    if (!fd_wait(fd, POLLIN, deadline_in(20 * SECOND)))
        fail_msg("nothing came after \"%s\"", buffer_text(seen));
    ssize_t len = read(fd, buffer_reserve(seen, size), size);
    buffer_commit(seen, MAX(len, 0));
    return len;
}

void client_expect(int fd, const char *text, struct buffer *seen)
{
    buffer_clear(seen);
    while (!strstr(buffer_text(seen), text)) {
        if (receive(fd, seen, 1) != 1)
            fail_msg("\"%s\" lacks \"%s\"", buffer_text(seen), text);
    }
}

void client_read_to_end(int fd, struct buffer *seen)
{
    ssize_t len;
    while ((len = receive(fd, seen, 4 * KiB)) > 0)
        continue;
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
