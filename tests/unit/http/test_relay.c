/* The test is both the client and, at the other end of a socket pair, the upstream server. */
#include <sys/socket.h>

#include "base/file.h"
#include "base/memory.h"
#include "http/raw_client.h"
#include "http/relay.h"
#include "http/socket.h"
#include "unit.h"

#define GET "GET /a?b HTTP/1.1\r\nHost: h\r\n"
#define POST "POST / HTTP/1.1\r\nHost: h\r\n"
#define OK "HTTP/1.1 200 OK\r\n"
#define UPGRADE "Upgrade: websocket\r\nConnection: Upgrade\r\n\r\n"

static struct http_server *server;
static _Atomic int relay_end;
static int client, upstream;

static void refuse(struct http_request *request, int status, const char *message)
{
    http_reply(request, status, NULL, message, strlen(message));
}

static void handle(void *context, struct http_request *request)
{
    static const struct http_header edits[] = { { "Host", "masked" }, { "Secret", NULL }, { 0 } };
    AUTO_CLOSE int fd = relay_end;
    struct socket_transport transport;
    struct error err;
    socket_transport_init(&transport, fd);
    if (http_relay(request, &transport.base, edits, &err) < 0)
        refuse(request, err.kind == ERROR_DISCONNECTED ? 502 : 400, err.message);
}

static void new_upstream(void)
{
    int pair[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, pair), 0);
    relay_end = pair[0];
    upstream = pair[1];
}

static int set_up(void **state)
{
    client = client_connect(http_server_address(server));
    new_upstream();
    return 0;
}

static int tear_down(void **state)
{
    close_fd(&client);
    close_fd(&upstream);
    return 0;
}

/* Exactly this comes next. */
static void expect(int fd, const char *text)
{
    AUTO_BUFFER struct buffer seen = { 0 };
    client_expect(fd, text, &seen);
    assert_string_equal(buffer_text(&seen), text);
}

static void expect_end(int fd)
{
    AUTO_BUFFER struct buffer seen = { 0 };
    client_read_to_end(fd, &seen);
    assert_string_equal(buffer_text(&seen), "");
}

static void skip_head(int fd)
{
    AUTO_BUFFER struct buffer seen = { 0 };
    client_expect(fd, "\r\n\r\n", &seen);
}

static void test_heads_are_rebuilt_and_the_connection_is_kept(void **state)
{
    client_send(client, GET "secret: 1\r\nConnection: x-hop\r\nX-Hop: 1\r\nKept:  1 \r\n\r\n");
    expect(upstream, "GET /a?b HTTP/1.1\r\nKept: 1\r\nHost: masked\r\nConnection: close\r\n\r\n");
    client_send(upstream, "HTTP/1.1 103 Early Hints\r\n\r\n"
                          "HTTP/1.0 200 Fine\r\nSet-Cookie: a\r\nSet-Cookie: b\r\n"
                          "Connection: close\r\nContent-Length: 2\r\n\r\nhi" OK "\r\nsmuggled");
    expect(client, OK "Content-Length: 2\r\nSet-Cookie: a\r\nSet-Cookie: b\r\n\r\nhi");

    close_fd(&upstream);
    new_upstream();
    client_send(client, "HEAD / HTTP/1.1\r\nHost: h\r\n\r\n");
    skip_head(upstream);
    client_send(upstream, OK "Content-Length: 7\r\n\r\n");
    expect(client, OK "Content-Length: 7\r\n\r\n");
    expect_end(upstream);
}

static void test_bodies_stream_both_ways_at_once(void **state)
{
    client_send(client, POST "Expect: 100-continue\r\nTransfer-Encoding: chunked\r\n\r\n");
    expect(client, "HTTP/1.1 100 Continue\r\n\r\n");
    expect(upstream, "POST / HTTP/1.1\r\nHost: masked\r\nConnection: close\r\n"
                     "Transfer-Encoding: chunked\r\n\r\n");
    client_send(upstream, OK "\r\n");
    expect(client, OK "Transfer-Encoding: chunked\r\n\r\n");
    client_send(client, "02;x=y\r\nup\r\n");
    expect(upstream, "2\r\nup\r\n");
    client_send(upstream, "down");
    expect(client, "4\r\ndown\r\n");
    client_send(client, "0\r\nTrailer: dropped\r\n\r\n");
    expect(upstream, "0\r\n\r\n");
    close_fd(&upstream);
    expect(client, "0\r\n\r\n");
}

static void test_an_answer_may_come_before_the_body(void **state)
{
    client_send(client, POST "Content-Length: 1000\r\n\r\n");
    skip_head(upstream);
    client_send(upstream, "HTTP/1.1 413 No\r\nContent-Length: 0\r\n\r\n");
    expect(client,
           "HTTP/1.1 413 Content Too Large\r\nContent-Length: 0\r\nConnection: close\r\n\r\n");
    expect_end(client);
}

static void test_a_broken_response_is_not_made_to_look_whole(void **state)
{
    client_send(client, GET "\r\n");
    skip_head(upstream);
    client_send(upstream, OK "Transfer-Encoding: chunked\r\n\r\n2\r\nab\r\n");
    close_fd(&upstream);
    expect(client, OK "Transfer-Encoding: chunked\r\n\r\n2\r\nab\r\n");
    expect_end(client);
}

static void test_an_upgrade_keeps_early_bytes(void **state)
{
    client_send(client, GET UPGRADE "early");
    expect(upstream, "GET /a?b HTTP/1.1\r\nUpgrade: websocket\r\nHost: masked\r\n"
                     "Connection: Upgrade\r\n\r\n");
    client_send(upstream, "HTTP/1.1 101 Switching Protocols\r\n" UPGRADE "hello");
    expect(client, "HTTP/1.1 101 Switching Protocols\r\n" UPGRADE "hello");
    expect(upstream, "early");
    client_send(client, "ping");
    expect(upstream, "ping");
    close_fd(&upstream);
    expect_end(client);
}

static void test_what_is_not_a_response_is_a_bad_gateway(void **state)
{
    static const char *const responses[] = {
        "",
        "SSH-2.0-OpenSSH\r\n",
        "HTTP/1.1 101 Switching Protocols\r\n" UPGRADE,
        "HTTP/1.1 042 Low\r\n\r\n",
        OK "Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n",
        OK "A: b\r\n folded\r\n\r\n",
    };
    for (size_t i = 0; i < ARRAY_LEN(responses); i++) {
        if (i > 0)
            new_upstream();
        client_send(client, GET "\r\n");
        skip_head(upstream);
        client_send(upstream, responses[i]);
        close_fd(&upstream);
        AUTO_BUFFER struct buffer seen = { 0 };
        client_expect(client, "no usable HTTP response", &seen);
        assert_contains(buffer_text(&seen), "HTTP/1.1 502");
    }
}

int main(void)
{
#define CASE(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
    const struct CMUnitTest tests[] = {
        CASE(test_heads_are_rebuilt_and_the_connection_is_kept),
        CASE(test_bodies_stream_both_ways_at_once),
        CASE(test_an_answer_may_come_before_the_body),
        CASE(test_a_broken_response_is_not_made_to_look_whole),
        CASE(test_an_upgrade_keeps_early_bytes),
        CASE(test_what_is_not_a_response_is_a_bad_gateway),
    };
    const struct http_server_options options = { "127.0.0.1:0", handle, refuse };
    struct error err;
    server = http_server_start(&options, &err);
    if (!server)
        return 1;
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    http_server_stop(server);
    return failures;
}
