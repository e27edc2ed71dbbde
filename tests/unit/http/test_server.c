#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <semaphore.h>
#include <sys/socket.h>

#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"
#include "http/crowd.h"
#include "http/raw_client.h"
#include "http/server.h"
#include "unit.h"

#define GET(path) "GET " path " HTTP/1.1\r\nHost: h\r\n"
#define POST(path) "POST " path " HTTP/1.1\r\nHost: h\r\n"
#define CHUNKED "Transfer-Encoding: chunked\r\n\r\n"

static sem_t hung_up;

static void reply_text(struct http_request *request, int status, const char *text)
{
    http_reply(request, status, "text/plain", text, strlen(text));
}

static void echo(struct http_request *request)
{
    struct error err;
    const uint8_t *data;
    ssize_t len;
    while ((len = http_read(request, &data, deadline_in(HTTP_BODY_TIMEOUT), &err)) > 0) {
        if (!http_reply_has_begun(request))
            http_begin(request, 200, NULL, HTTP_CHUNKED);
        http_write(request, data, len, &err);
    }
    if (len == 0)
        http_end(request, NULL, 0);
}

static void gather(struct http_request *request)
{
    AUTO_BUFFER struct buffer body = { 0 };
    struct error err;
    if (http_read_all(request, 16, &body, &err) < 0)
        reply_text(request, err.kind == ERROR_TOO_LARGE ? 413 : 400, err.message);
    else
        reply_text(request, 200, buffer_text(&body));
}

static void handle(void *context, struct http_request *request)
{
    struct error err;
    if (text_equal(request->path, "/echo")) {
        echo(request);
    } else if (text_equal(request->path, "/gather")) {
        gather(request);
    } else if (text_equal(request->path, "/refuse")) {
        reply_text(request, 401, "refused");
    } else if (text_equal(request->path, "/guest")) {
        http_spare(request);
        reply_text(request, 401, "the guest's own");
    } else if (text_equal(request->path, "/standing")) {
        reply_text(request, 200, http_is_barred(request) ? "barred" : "welcome");
    } else if (text_equal(request->path, "/inject")) {
        http_add_header(request, "X-Name", "%s", "a\r\nX-Evil: 1");
        http_reply(request, 204, NULL, NULL, 0);
    } else if (text_equal(request->path, "/short")) {
        http_begin(request, 200, NULL, 10);
        http_end(request, "abc", 3);
    } else if (text_equal(request->path, "/hang")) {
        if (*request->query)
            (text_equal(request->query, "vouched") ? http_vouch : http_spare)(request);
        http_begin(request, 200, NULL, HTTP_CHUNKED);
        http_write(request, "waiting", 7, &err);
        if (fd_wait(http_descriptor(request), POLLRDHUP, deadline_in(20 * SECOND)))
            sem_post(&hung_up);
    } else {
        AUTO_FREE char *text = xasprintf("<%s|%s|%s>", request->path, request->query,
                                         http_header(request, "x-seen") ?: "none");
        reply_text(request, 200, text);
    }
}

static struct http_server *start(struct http_server_options options)
{
    struct error err;
    options.listen = "127.0.0.1:0";
    options.handle = handle;
    options.refuse = reply_text;
    struct http_server *server = http_server_start(&options, &err);
    if (!server)
        fail_msg("%s", err.message);
    return server;
}

static const char *address;

static void assert_answer(const char *request, const char *part)
{
    AUTO_FREE char *answer = client_ask(address, request);
    assert_contains(answer, part);
}

static void test_pipelined_requests_are_answered_in_order(void **state)
{
    AUTO_FREE char *answer =
        client_ask(address, GET("/a%2Fb?x=1?y") "Empty:\r\nX-Seen:  v \r\n\r\n" //
                   POST("/unread") "Content-Length: 3\r\n\r\nabc"               //
                                   "HEAD /c HTTP/1.1\r\nHost: h\r\n\r\n");
    assert_string_equal(
        answer, "HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nContent-Length: 16\r\n\r\n"
                "</a%2Fb|x=1?y|v>"
                "HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nContent-Length: 15\r\n\r\n"
                "</unread||none>"
                "HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nContent-Length: 10\r\n\r\n");
}

static void test_a_request_may_arrive_byte_by_byte(void **state)
{
    AUTO_CLOSE int fd = client_connect(address);
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
    const char *request =
        POST("/gather") CHUNKED "2;x=y\r\nab\r\n1\r\nc\r\n0\r\nTrailer: t\r\n\r\n";
    for (const char *at = request; *at; at++) {
        client_send(fd, (char[]){ *at, '\0' });
        clock_sleep(MILLISECOND);
    }
    AUTO_BUFFER struct buffer seen = { 0 };
    client_expect(fd, "Content-Length: 3\r\n\r\nabc", &seen);
    client_send(fd, request);
    client_expect(fd, "Content-Length: 3\r\n\r\nabc", &seen);
}

static void test_a_reply_streams_while_the_body_arrives(void **state)
{
    AUTO_CLOSE int fd = client_connect(address);
    AUTO_BUFFER struct buffer seen = { 0 };
    client_send(fd, POST("/echo") "Expect: 100-continue\r\n" CHUNKED);
    client_expect(fd, "HTTP/1.1 100 Continue\r\n\r\n", &seen);
    client_send(fd, "3\r\none\r\n");
    client_expect(fd, "chunked\r\n\r\n3\r\none\r\n", &seen);
    client_send(fd, "3\r\ntwo\r\n0\r\n\r\n" GET("/next") "\r\n");
    client_expect(fd, "3\r\ntwo\r\n0\r\n\r\n", &seen);
    client_expect(fd, "</next||none>", &seen);
}

static void test_http_1_0_gets_no_chunks(void **state)
{
    assert_answer("POST /echo HTTP/1.0\r\nContent-Length: 2\r\n\r\nhi", "close\r\n\r\nhi");
}

static void test_an_early_refusal_reaches_a_client_that_keeps_sending(void **state)
{
    AUTO_CLOSE int fd = client_connect(address);
    AUTO_FREE char *megabyte = xasprintf("%*s", (int)MiB, "");
    client_send(fd, POST("/refuse") "Content-Length: 33554432\r\n\r\n");
    for (int i = 0; i < 32; i++)
        client_send(fd, megabyte);
    AUTO_BUFFER struct buffer seen = { 0 };
    client_read_to_end(fd, &seen);
    assert_contains(buffer_text(&seen), "Connection: close\r\n\r\nrefused");
}

static void test_a_body_past_the_limit_is_refused_unseen(void **state)
{
    AUTO_FREE char *answer =
        client_ask(address, POST("/gather") "Expect: 100-continue\r\nContent-Length: 17\r\n\r\n");
    assert_non_null(text_after(answer, "HTTP/1.1 413"));
    assert_answer(POST("/gather") CHUNKED "11\r\n0123456789abcdefg\r\n", "longer than 16 bytes");
    assert_answer(POST("/gather") CHUNKED "10\r\n0123456789abcdef\r\n0\r\n\r\n", "200 OK");
    assert_answer(POST("/gather") "Content-Length: 5\r\n\r\nab", "the body is incomplete");
}

static void test_ambiguous_requests_are_refused(void **state)
{
    static const char *const requests[] = {
        POST("/gather") "Content-Length: 4\r\n" CHUNKED "0\r\n\r\n",
        POST("/gather") "Transfer-Encoding: chunked\r\nContent-Length: 4\r\n\r\n0\r\n\r\n",
        POST("/gather") "Transfer-Encoding:\r\nContent-Length: 1\r\n\r\na",
        POST("/gather") "Content-Length: 1\r\nContent-Length: 1\r\n\r\na",
        POST("/gather") "Content-Length: +1\r\n\r\na",
        POST("/gather") "Content-Length : 1\r\n\r\na",
        POST("/gather") "Content-Length:\r\n\r\n",
        POST("/gather") "Content-Length: 18446744073709551615\r\n\r\n",
        POST("/gather") "Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n",
        POST("/gather") "Transfer-Encoding: xchunked\r\n\r\n0\r\n\r\n",
        POST("/gather") "Transfer-Encoding: chunked\r\n" CHUNKED "0\r\n\r\n",
        POST("/gather") CHUNKED "1\r\nabc\r\n0\r\n\r\n",
        POST("/gather") CHUNKED "1\na\r\n0\r\n\r\n",
        POST("/gather") CHUNKED "1;x\ny\r\na\r\n0\r\n\r\n",
        POST("/gather") CHUNKED "1;x=\"\n\"\r\na\r\n0\r\n\r\n",
        POST("/gather") CHUNKED "1\rxa\r\n0\r\n\r\n",
        POST("/gather") CHUNKED "1\r\na\n\n0\r\n\r\n",
        POST("/gather") CHUNKED "0\r\n\n",
        POST("/gather") CHUNKED "0\r\nA: b\n\n",
        POST("/gather") CHUNKED "0\r\nA: b\r\n\n",
        POST("/gather") CHUNKED "0x1\r\na\r\n0\r\n\r\n",
        "POST /gather HTTP/1.0\r\n" CHUNKED "0\r\n\r\n",
        GET("/") "A: b\r\n c\r\n\r\n",
        GET("/") "A: b\nC: d\r\n\r\n",
        GET("/") "A: b\rC: d\r\n\r\n",
        GET("/") ": b\r\n\r\n",
        POST("/gather") "Transfer-Encoding : chunked\r\n\r\n0\r\n\r\n",
        GET("/") "Host: other\r\n\r\n",
        "GET / HTTP/1.1\r\n\r\n",
        "GET / HTTP/2.0\r\nHost: h\r\n\r\n",
        "GET /\r\n\r\n",
        "GET http://other/ HTTP/1.1\r\nHost: h\r\n\r\n",
        "CONNECT other:1 HTTP/1.1\r\nHost: h\r\n\r\n",
        "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
    };
    for (size_t i = 0; i < ARRAY_LEN(requests); i++) {
        AUTO_FREE char *both = xasprintf("%s%s", requests[i], GET("/hidden") "\r\n");
        AUTO_FREE char *answer = client_ask(address, both);
        if (!text_after(answer, "HTTP/1.1 400") || strstr(answer, "hidden"))
            fail_msg("%s\ngot %s", requests[i], answer);
    }
}

static void test_heads_and_trailers_have_limits(void **state)
{
    AUTO_FREE char *fits = xasprintf(GET("/") "A: %0*d\r\n\r\n", (int)HTTP_HEAD_LIMIT - 100, 0);
    assert_answer(fits, "200 OK");
    AUTO_FREE char *long_head = xasprintf(GET("/") "A: %0*d", (int)HTTP_HEAD_LIMIT, 0);
    assert_answer(long_head, "HTTP/1.1 431");
    AUTO_FREE char *long_trailer =
        xasprintf(POST("/gather") CHUNKED "0\r\nA: %0*d", (int)HTTP_HEAD_LIMIT, 0);
    assert_answer(long_trailer, "longer than 64 KiB");

    AUTO_BUFFER struct buffer many = { 0 };
    buffer_append_text(&many, GET("/"));
    for (int i = 0; i < HTTP_HEADER_COUNT_LIMIT; i++)
        buffer_append_text(&many, "A: b\r\n");
    buffer_append_text(&many, "\r\n");
    assert_answer(buffer_text(&many), "more than 256 headers");
}

static void test_a_header_value_cannot_start_a_line(void **state)
{
    assert_answer(GET("/inject") "\r\n", "204 No Content\r\nX-Name: a  X-Evil: 1\r\n\r\n");
}

static void test_a_reply_that_falls_short_ends_the_connection(void **state)
{
    AUTO_FREE char *answer = client_ask(address, GET("/short") "\r\n" GET("/next") "\r\n");
    assert_string_equal(answer, "HTTP/1.1 200 OK\r\nContent-Length: 10\r\n\r\nabc");
}

static int open_stream(const char *to, const char *standing)
{
    AUTO_BUFFER struct buffer seen = { 0 };
    int fd = client_connect(to);
    AUTO_FREE char *request = xasprintf(GET("/hang?%s") "\r\n", standing);
    client_send(fd, request);
    client_expect(fd, "waiting\r\n", &seen);
    return fd;
}

static void test_a_handler_sees_a_hang_up(void **state)
{
    int fd = open_stream(address, "");
    close_fd(&fd);
    struct timespec until = clock_timespec(deadline_in(20 * SECOND));
    assert_int_equal(sem_clockwait(&hung_up, CLOCK_MONOTONIC, &until), 0);
}

static void assert_ends_in_silence(int fd)
{
    AUTO_BUFFER struct buffer seen = { 0 };
    client_read_to_end(fd, &seen);
    assert_int_equal(seen.len, 0);
}

static void test_a_full_server_cuts_the_anonymous_and_then_refuses(void **state)
{
    struct http_server *server = start((struct http_server_options){ .limits.connections = 3 });
    const char *to = http_server_address(server);
    AUTO_CLOSE int vouched = open_stream(to, "vouched");
    AUTO_CLOSE int stuck = open_stream(to, "");
    AUTO_CLOSE int idle = client_connect(to);
    AUTO_CLOSE int spared = open_stream(to, "spared");
    assert_ends_in_silence(stuck);
    assert_false(fd_wait(idle, POLLIN, 0));
    AUTO_CLOSE int last = open_stream(to, "vouched");
    assert_ends_in_silence(idle);
    AUTO_FREE char *answer = client_ask(to, GET("/") "\r\n");
    assert_contains(answer, "503 Service Unavailable");
    assert_false(fd_wait(vouched, POLLIN, 0) || fd_wait(spared, POLLIN, 0));

    http_server_stop(server);
    for (int i = 0; i < 4; i++)
        assert_int_equal(sem_trywait(&hung_up), 0);
    assert_ends_in_silence(vouched);
}

static void test_an_address_gets_more_connections_once_it_is_trusted(void **state)
{
    struct http_server *server = start((struct http_server_options){
        .limits = { .connections_per_address = 4, .anonymous_connections = 2 } });
    const char *to = http_server_address(server);
    AUTO_BUFFER struct buffer seen = { 0 };
    int open[6] = { client_connect(to), client_connect(to), client_connect(to) };
    client_send(open[2], GET("/") "\r\n");
    client_expect(open[2], "429 Too Many Requests", &seen);
    client_send(open[0], GET("/hang?vouched") "\r\n");
    client_expect(open[0], "waiting", &seen);
    open[3] = open_stream(to, "");
    open[4] = client_connect(to);
    open[5] = client_connect(to); /* the one that was refused may have left by now */
    client_send(open[5], GET("/") "\r\n");
    client_expect(open[5], "this address has too many connections", &seen);
    for (size_t i = 0; i < ARRAY_LEN(open); i++)
        close_fd(&open[i]);
    http_server_stop(server);
}

static void test_a_guests_refusals_bar_nobody(void **state)
{
    struct http_server *server =
        start((struct http_server_options){ .limits.failures_per_minute = 1 });
    const char *to = http_server_address(server);
    AUTO_FREE char *first = client_ask(to, GET("/guest") "\r\n" GET("/standing") "\r\n");
    assert_contains(first, "welcome");
    AUTO_FREE char *second = client_ask(to, GET("/refuse") "\r\n" GET("/standing") "\r\n");
    assert_contains(second, "barred");
    http_server_stop(server);
}

static void test_failures_are_forgiven_at_their_rate(void **state)
{
    struct client client = { 0 };
    const int64_t start = SECOND;
    for (int i = 0; i < 60; i++) {
        assert_false(client_is_barred(&client, 60, start));
        client_count_failure(&client, 60, start);
    }
    assert_true(client_is_barred(&client, 60, start + SECOND - 1));
    assert_false(client_is_barred(&client, 60, start + SECOND));
    assert_false(client_is_barred(&client, 0, start));
    client.trusted_until = start + 1;
    assert_false(client_is_barred(&client, 60, start));
}

static void test_addresses_are_remembered_by_network_and_not_for_ever(void **state)
{
    struct crowd crowd;
    crowd_init(&crowd);
    struct sockaddr_in6 from = { AF_INET6, .sin6_addr.s6_addr = { 0x20, 0x01, 0x0d, 0xb8 } };
    struct client *first = crowd_enter(&crowd, (struct sockaddr *)&from);
    from.sin6_addr.s6_addr[8] = 1;
    assert_ptr_equal(crowd_enter(&crowd, (struct sockaddr *)&from), first);
    crowd_leave(&crowd, first);
    for (uint32_t network = 1; network < CROWD_MEMORY + 10; network++) {
        from.sin6_addr.s6_addr32[1] = network;
        crowd_leave(&crowd, crowd_enter(&crowd, (struct sockaddr *)&from));
    }
    assert_int_equal(crowd.clients.count, CROWD_MEMORY + 1);
    crowd_leave(&crowd, first);
    crowd_free(&crowd);
}

static void test_a_stalled_head_times_out(void **state)
{
    struct http_server *server = start((struct http_server_options){ .head_timeout = SECOND });
    AUTO_CLOSE int fd = client_connect(http_server_address(server));
    AUTO_BUFFER struct buffer seen = { 0 };
    client_send(fd, GET("/"));
    client_expect(fd, "HTTP/1.1 408", &seen);
    http_server_stop(server);
}

static void test_an_idle_connection_is_closed(void **state)
{
    struct http_server *server = start((struct http_server_options){ .idle_timeout = MILLISECOND });
    AUTO_CLOSE int fd = client_connect(http_server_address(server));
    AUTO_BUFFER struct buffer seen = { 0 };
    client_send(fd, GET("/") "\r\n");
    client_expect(fd, "none>", &seen);
    assert_ends_in_silence(fd);
    http_server_stop(server);
}

static void test_a_bad_address_is_named(void **state)
{
    struct error err;
    assert_null(http_server_start(&(struct http_server_options){ .listen = address }, &err));
    assert_contains(err.message, "Address already in use");
    assert_null(http_server_start(&(struct http_server_options){ .listen = "8000" }, &err));
    assert_contains(err.message, "expected HOST:PORT");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_pipelined_requests_are_answered_in_order),
        cmocka_unit_test(test_a_request_may_arrive_byte_by_byte),
        cmocka_unit_test(test_a_reply_streams_while_the_body_arrives),
        cmocka_unit_test(test_http_1_0_gets_no_chunks),
        cmocka_unit_test(test_an_early_refusal_reaches_a_client_that_keeps_sending),
        cmocka_unit_test(test_a_body_past_the_limit_is_refused_unseen),
        cmocka_unit_test(test_ambiguous_requests_are_refused),
        cmocka_unit_test(test_heads_and_trailers_have_limits),
        cmocka_unit_test(test_a_header_value_cannot_start_a_line),
        cmocka_unit_test(test_a_reply_that_falls_short_ends_the_connection),
        cmocka_unit_test(test_a_handler_sees_a_hang_up),
        cmocka_unit_test(test_a_full_server_cuts_the_anonymous_and_then_refuses),
        cmocka_unit_test(test_an_address_gets_more_connections_once_it_is_trusted),
        cmocka_unit_test(test_a_guests_refusals_bar_nobody),
        cmocka_unit_test(test_failures_are_forgiven_at_their_rate),
        cmocka_unit_test(test_addresses_are_remembered_by_network_and_not_for_ever),
        cmocka_unit_test(test_a_stalled_head_times_out),
        cmocka_unit_test(test_an_idle_connection_is_closed),
        cmocka_unit_test(test_a_bad_address_is_named),
    };
    sem_init(&hung_up, 0, 0);
    struct http_server *server = start((struct http_server_options){ 0 });
    address = http_server_address(server);
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    http_server_stop(server);
    return failures;
}
