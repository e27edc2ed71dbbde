/* The parsers of a guest's bytes: DNS, the TLS hello and HTTP requests. */
#include "unit.h"

#include <openssl/ssl.h>

#include "base/memory.h"
#include "base/text.h"
#include "net/dns.h"
#include "net/hello.h"
#include "net/requests.h"

#define BYTES(literal) literal, sizeof(literal) - 1
#define QUERY(name) "\x12\x34\1\0\0\1\0\0\0\0\0\0" name "\0\0\1\0\1"

static struct error err;

static const char dns_reply[] = "\x12\x34\x81\x80\0\1\0\3\0\0\0\0\3www\4test\0\0\1\0\1"
                                "\xc0\x0c\0\5\0\1\0\0\0\1\0\4\1x\xc0\x10"
                                "\1x\xc0\x10\0\1\0\1\0\0\0\1\0\4\xc0\0\2\1"
                                "\xc0\x0c\0\1\0\1\0\0\0\1\0\4\xc0\0\2\2";

static void a_query_is_asked_anew_without_its_extras(void **state)
{
    static const char query[] = QUERY("\3WwW\4Test") "\0\0\x29\x10\0\0\0\0\0\0\6secret";
    struct dns_question question, again;
    assert_true(dns_parse_query(BYTES(query), &question));
    assert_string_equal(question.name, "www.test");
    assert_int_equal(question.datagram_limit, DNS_DATAGRAM_LIMIT);

    AUTO_BUFFER struct buffer out = { 0 };
    dns_write_query(&out, &question);
    assert_null(memmem(out.data, out.len, BYTES("secret")));
    assert_true(dns_parse_query(out.data, out.len, &again));
    assert_memory_equal(&again, &question, sizeof(question));

    buffer_clear(&out);
    dns_write_failure(&out, &question, DNS_SERVER_FAILURE);
    dns_readdress(&out, query, &question);
    assert_true(dns_is_reply(&out, &question) && dns_is_refusal(&out));
    assert_non_null(memmem(out.data, out.len, BYTES("\3WwW\4Test")));
}

static void odd_queries_are_refused(void **state)
{
    struct dns_question question;
    assert_false(dns_parse_query(BYTES(QUERY("\x08www.test")), &question));
    assert_false(dns_parse_query(BYTES(QUERY("\3w\0w\4test")), &question));
    assert_false(dns_parse_query(BYTES(QUERY("\3www\xc0\x0c")), &question));
    assert_false(dns_parse_query(BYTES("\0\0\1\0\0\2\0\0\0\0\0\0\0\0\1\0\1\0\0\1\0\1"), &question));
    assert_false(dns_parse_query(BYTES(dns_reply), &question));
    for (size_t len = 0; len < sizeof(QUERY("\3www")) - 1; len++)
        assert_false(dns_parse_query(QUERY("\3www"), len, &question));

    /* 127 labels of one letter make the longest name. */
    for (int labels = 127; labels <= 128; labels++) {
        AUTO_BUFFER struct buffer query = { 0 };
        buffer_append(&query, QUERY(""), 12);
        for (int i = 0; i < labels; i++)
            buffer_append_text(&query, "\1x");
        buffer_append(&query, BYTES("\0\0\1\0\1"));
        assert_int_equal(dns_parse_query(query.data, query.len, &question), labels == 127);
    }
}

static void a_reply_gives_its_addresses_to_its_own_question(void **state)
{
    AUTO_BUFFER struct buffer reply = { 0 };
    buffer_append(&reply, BYTES(dns_reply));
    assert_true(dns_is_reply(&reply, &(struct dns_question){ 0x1234, 1, 0, "www.test" }));
    assert_false(dns_is_reply(&reply, &(struct dns_question){ 0x1235, 1, 0, "www.test" }));
    assert_false(dns_is_reply(&reply, &(struct dns_question){ 0x1234, 1, 0, "ww.test" }));

    uint32_t addresses[4];
    assert_int_equal(dns_addresses(&reply, addresses, 1), 1);
    assert_int_equal(dns_addresses(&reply, addresses, 4), 2);
    assert_int_equal(addresses[0], 0xc0000201);
    assert_int_equal(addresses[1], 0xc0000202);
}

static void write_real_hello(struct buffer *out, const char *name)
{
    SSL_CTX *context = SSL_CTX_new(TLS_client_method());
    SSL *client = SSL_new(context);
    SSL_set_bio(client, BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
    if (name)
        SSL_set_tlsext_host_name(client, name);
    SSL_connect(client);
    int len = BIO_read(SSL_get_wbio(client), buffer_reserve(out, HELLO_LIMIT), HELLO_LIMIT);
    assert_true(len > 0);
    buffer_commit(out, len);
    SSL_free(client);
    SSL_CTX_free(context);
}

static void a_hello_gives_its_name_however_it_is_cut(void **state)
{
    AUTO_BUFFER struct buffer hello = { 0 };
    write_real_hello(&hello, "WWW.test");
    char name[NAME_SIZE];
    for (size_t len = 0; len <= hello.len; len++)
        assert_int_equal(hello_server_name(&(struct hello){ 0 }, hello.data, len, name, &err),
                         len == hello.len);
    assert_string_equal(name, "www.test");

    AUTO_BUFFER struct buffer records = { 0 };
    for (size_t i = 5; i < hello.len; i++)
        buffer_append(&records, (uint8_t[]){ 22, 3, 1, 0, 1, hello.data[i] }, 6);
    struct hello progress = { 0 };
    for (size_t len = 0; len <= records.len; len++) {
        assert_int_equal(hello_server_name(&progress, records.data, len, name, &err),
                         len == records.len);
        assert_int_equal(progress.read, len - len % 6);
    }
}

static void a_hello_without_exactly_one_name_is_refused(void **state)
{
    char name[NAME_SIZE];
    AUTO_BUFFER struct buffer hello = { 0 };
    write_real_hello(&hello, NULL);
    assert_fails(hello_server_name(&(struct hello){ 0 }, hello.data, hello.len, name, &err),
                 "one server");
    assert_fails(hello_server_name(&(struct hello){ 0 }, BYTES("GET /"), name, &err),
                 "does not speak TLS");

    for (uint8_t count = 1; count <= 2; count++) {
        uint8_t len = 12 * count;
        buffer_clear(&hello);
        buffer_append(&hello, (uint8_t[49]){ 22, 3, 1, 0, 44 + len, 1, 0, 0, 40 + len, [48] = len },
                      49);
        for (int i = 0; i < count; i++)
            buffer_append(&hello, BYTES("\0\0\0\x08\0\6\0\0\3x.y"));
        assert_int_equal(hello_server_name(&(struct hello){ 0 }, hello.data, hello.len, name, &err),
                         count == 1 ? 1 : -1);
    }

    static const uint8_t endless[HELLO_LIMIT] = { 22, 3, 1, 0xff, 0xff };
    assert_fails(hello_server_name(&(struct hello){ 0 }, endless, sizeof(endless), name, &err),
                 "too long");
}

/* Feeds the text in pieces of a size, and leaves what passed in out. */
static int screen(const char *text, size_t len, size_t piece, struct buffer *out)
{
    struct requests *requests = requests_new();
    int result = 0;
    for (size_t at = 0; at < len && result == 0; at += piece)
        result = requests_screen(requests, text + at, MIN(piece, len - at), out, &err);
    requests_free(requests);
    return result;
}

static const char honest_requests[] =
    "GET /a HTTP/1.1\r\nX-Empty:\r\nhOsT: Good.test:80\r\nX-Host: other.test\r\n\r\n"
    "POST / HTTP/1.1\r\nHost: good.test\r\nContent-Length: 14\r\n\r\nHost: b.test\r\n"
    "GET / HTTP/1.1\r\nHost: good.test\r\nConnection: upgrade\r\nUpgrade: h2c\r\n\r\n"
    "PUT / HTTP/1.1\r\nHost: good.test\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\n"
    "X-Checksum: 1\r\n\r\n";

static void requests_to_one_host_pass_unchanged(void **state)
{
    for (size_t piece = 1; piece < sizeof(honest_requests); piece++) {
        AUTO_BUFFER struct buffer out = { 0 };
        assert_ok(screen(BYTES(honest_requests), piece, &out));
        assert_string_equal(buffer_text(&out), honest_requests);
    }
}

static void no_byte_of_another_host_passes(void **state)
{
    static const char *const tricks[] = {
        "GET / HTTP/1.1\r\nHost: evil.test\r\n\r\n",
        "GET http://evil.test/ HTTP/1.1\r\nHost: good.test\r\n\r\n",
        "CONNECT evil.test:80 HTTP/1.1\r\nHost: good.test\r\n\r\n",
        "GET / HTTP/1.1\r\nHost: good.test\r\nHost: evil.test\r\n\r\n",
        "GET / HTTP/1.1\r\nHost:\r\nHost: good.test\r\nX: evil\r\n\r\n",
        "GET / HTTP/1.1\r\nHost: good.test:80@evil.test\r\n\r\n",
        "GET /evil HTTP/1.0\r\n\r\n",
        "GET / HTTP/1.1\r\nX: a\r\n Host: evil.test\r\nHost: good.test\r\n\r\n",
        "GET / HTTP/1.1\r\nHost : evil.test\r\nHost: good.test\r\n\r\n",
        "GET /evil HTTP/1.1\nHost: good.test\r\n\r\n",
        "GET /evil HTTP/1.1\r\nHost: good.test\r\nX:\rContent-Length: 1\r\n\r\n",
        "PUT /evil HTTP/1.0\r\nHost: good.test\r\nTransfer-Encoding: chunked\r\n\r\n",
        ("PUT / HTTP/1.1\r\nHost: good.test\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n"
         "Host: evil.test\r\n\r\n"),
        ("PUT /evil HTTP/1.1\r\nHost: good.test\r\nTransfer-Encoding: chunked\r\n"
         "Content-Length: 1\r\n\r\n"),
    };
    for (size_t i = 0; i < ARRAY_LEN(tricks); i++) {
        AUTO_FREE char *text = xasprintf("%s%s", honest_requests, tricks[i]);
        for (size_t piece = 1; piece < 1000; piece *= 3) {
            AUTO_BUFFER struct buffer out = { 0 };
            assert_int_equal(screen(text, strlen(text), piece, &out), -1);
            assert_null(strstr(buffer_text(&out), "evil"));
        }
    }
    AUTO_FREE char *endless = xasprintf("GET /%0*d", (int)REQUEST_HEAD_LIMIT, 0);
    AUTO_BUFFER struct buffer out = { 0 };
    assert_fails(screen(endless, strlen(endless), 1000, &out), "too long");
}

/* A copy of exactly its own size, so that the sanitizer sees a read past the end. */
static struct buffer damage(const void *data, size_t len, unsigned *seed)
{
    size_t kept = rand_r(seed) % 2 ? len : 1 + rand_r(seed) % len;
    uint8_t *copy = memcpy(xmalloc(kept), data, kept);
    for (int flips = rand_r(seed) % 4; flips > 0; flips--)
        copy[rand_r(seed) % kept] = rand_r(seed);
    return (struct buffer){ .data = copy, .len = kept, .storage = copy };
}

static void damaged_input_gives_a_clean_name_or_none(void **state)
{
    AUTO_BUFFER struct buffer whole = { 0 };
    write_real_hello(&whole, "www.test");
    for (unsigned round = 0, seed = 1; round < 20000; round++) {
        AUTO_BUFFER struct buffer hello = damage(whole.data, whole.len, &seed);
        AUTO_BUFFER struct buffer query = damage(BYTES(QUERY("\3www\4test")), &seed);
        AUTO_BUFFER struct buffer reply = damage(BYTES(dns_reply), &seed);
        static const char clean[] = "abcdefghijklmnopqrstuvwxyz0123456789-_.";
        struct dns_question question;
        if (hello_server_name(&(struct hello){ 0 }, hello.data, hello.len, question.name, &err) ==
            1)
            assert_int_equal(strspn(question.name, clean), strlen(question.name));
        if (dns_parse_query(query.data, query.len, &question))
            assert_int_equal(strspn(question.name, clean), strlen(question.name));
        assert_in_range(dns_addresses(&reply, (uint32_t[2]){ 0 }, 2), 0, 2);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_query_is_asked_anew_without_its_extras),
        cmocka_unit_test(odd_queries_are_refused),
        cmocka_unit_test(a_reply_gives_its_addresses_to_its_own_question),
        cmocka_unit_test(a_hello_gives_its_name_however_it_is_cut),
        cmocka_unit_test(a_hello_without_exactly_one_name_is_refused),
        cmocka_unit_test(requests_to_one_host_pass_unchanged),
        cmocka_unit_test(no_byte_of_another_host_passes),
        cmocka_unit_test(damaged_input_gives_a_clean_name_or_none),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
