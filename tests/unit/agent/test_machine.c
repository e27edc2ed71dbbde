#include "host.h"

#include <errno.h>
#include <netinet/in.h>
#include <unistd.h>

#include "base/file.h"
#include "base/memory.h"

/* Binds a free port of the loopback address. */
static int hold_port(uint16_t *port)
{
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    struct sockaddr_in address = { AF_INET, 0, { htonl(INADDR_LOOPBACK) } };
    socklen_t len = sizeof(address);
    assert_int_equal(bind(fd, (struct sockaddr *)&address, len), 0);
    assert_int_equal(getsockname(fd, (struct sockaddr *)&address, &len), 0);
    *port = ntohs(address.sin_port);
    return fd;
}

/* Returns the server's end of a dialled connection. */
static int dial(struct channel_stream **stream)
{
    uint16_t port;
    AUTO_CLOSE int listener = hold_port(&port);
    assert_int_equal(listen(listener, 1), 0);
    *stream = begin(DIAL, NUMBER(PORT, port));
    expect(*stream, REPLY_DONE);
    return accept4(listener, NULL, NULL, SOCK_CLOEXEC);
}

static size_t count_to_end(int fd)
{
    char chunk[4096];
    size_t total = 0;
    for (ssize_t n; (n = read(fd, chunk, sizeof(chunk))) > 0;)
        total += n;
    return total;
}

static void a_server_answers_after_the_host_has_ended(void **state)
{
    struct channel_stream *stream;
    AUTO_CLOSE int server = dial(&stream);
    send_text(stream, "question");
    assert_int_equal(count_to_end(server), 8);
    assert_int_equal(write_all(server, "answer", 6), 0);
    close_fd(&server);
    assert_string_equal(read_to_end(stream), "answer");
}

static void the_hosts_last_bytes_arrive_after_it_has_closed(void **state)
{
    struct channel_stream *stream;
    AUTO_CLOSE int server = dial(&stream);
    assert_int_equal(shutdown(server, SHUT_WR), 0);
    assert_string_equal(read_to_end(stream), "");
    AUTO_FREE char *last = xasprintf("%*s", 200000, "");
    channel_close(send_text(stream, last));
    assert_int_equal(count_to_end(server), 200000);
}

static void a_reset_closes_the_connection(void **state)
{
    struct channel_stream *stream;
    AUTO_CLOSE int server = dial(&stream);
    channel_close(stream);
    assert_int_equal(count_to_end(server), 0);
}

static void a_closed_port_is_named(void **state)
{
    uint16_t port;
    AUTO_CLOSE int deaf = hold_port(&port);
    AUTO_CLOSE int deaf_ipv6 = socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0);
    struct sockaddr_in6 address = { AF_INET6, htons(port), .sin6_addr = IN6ADDR_LOOPBACK_INIT };
    if (bind(deaf_ipv6, (struct sockaddr *)&address, sizeof(address)) < 0 && errno == EADDRINUSE)
        skip();
    expect_error(begin(DIAL, NUMBER(PORT, port)), ERROR_PORT_CLOSED, "nothing listens");
    expect_error(begin(DIAL, NUMBER(PORT, 65536)), ERROR_INVALID, "no port 65536");
}

static void metrics_are_consistent(void **state)
{
    const struct message *metrics = expect(ask(METRICS, NO_FIELDS), REPLY_METRICS);
    assert_true(message_number(metrics, FIELD_CPU_COUNT, 0) >= 1);
    static const uint8_t parts[][2] = { { FIELD_CPU_BUSY, FIELD_CPU_TOTAL },
                                        { FIELD_MEMORY_USED, FIELD_MEMORY_TOTAL },
                                        { FIELD_MEMORY_CACHE, FIELD_MEMORY_TOTAL },
                                        { FIELD_DISK_USED, FIELD_DISK_TOTAL } };
    for (size_t i = 0; i < ARRAY_LEN(parts); i++)
        assert_in_range(message_number(metrics, parts[i][0], 0), 1,
                        message_number(metrics, parts[i][1], 0));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        agent_test(a_server_answers_after_the_host_has_ended),
        agent_test(the_hosts_last_bytes_arrive_after_it_has_closed),
        agent_test(a_reset_closes_the_connection),
        agent_test(a_closed_port_is_named),
        agent_test(metrics_are_consistent),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
