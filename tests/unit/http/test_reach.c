/* Addresses are only judged here. The one server that anything is sent to is this test's own. */
#include "unit.h"

#include <netdb.h>
#include <stdatomic.h>

#include "base/memory.h"
#include "http/fetch.h"
#include "http/server.h"
#include "image/source.h"

static struct http_server *server;
static atomic_int requests;

/* Lasts until the next call. */
static const struct sockaddr *at(const char *address, const char *port)
{
    static struct sockaddr_storage kept;
    struct addrinfo *found, wanted = { .ai_flags = AI_NUMERICHOST | AI_NUMERICSERV };
    assert_int_equal(getaddrinfo(address, port, &wanted, &found), 0);
    memcpy(&kept, found->ai_addr, found->ai_addrlen);
    freeaddrinfo(found);
    return (const struct sockaddr *)&kept;
}

static void assert_need(enum reach reach, const char *addresses)
{
    AUTO_STRINGS struct strings list = { 0 };
    strings_split(&list, addresses, " ");
    for (size_t i = 0; i < list.count; i++) {
        if (reach_needed(at(list.items[i], "443")) != reach)
            fail_msg("%s does not need the reach %d", list.items[i], reach);
    }
}

static void test_every_form_of_a_private_address_is_known(void **state)
{
    assert_need(REACH_EVERYWHERE, "127.0.0.1 127.255.0.9 0.0.0.0 169.254.1.1 :: ::1 fe80::1 "
                                  "::ffff:127.0.0.1 ::ffff:169.254.1.1 ::10.0.0.1 "
                                  "64:ff9b::127.0.0.1 2002:7f00:1::");
    assert_need(REACH_NETWORK, "10.0.0.1 172.16.0.1 172.31.255.255 192.168.1.1 100.64.0.1 "
                               "224.0.0.1 255.255.255.255 fc00::1 fd12::1 fec0::1 ff02::1 "
                               "::ffff:10.0.0.1 64:ff9b::10.0.0.1 64:ff9b:1::1 2002:c0a8:101:: "
                               "2001::1");
    assert_need(REACH_INTERNET, "192.0.2.1 172.32.0.1 172.15.255.255 2001:db8::1 ::ffff:192.0.2.1 "
                                "64:ff9b::192.0.2.1");
}

static void test_a_list_grants_what_it_names(void **state)
{
    static const struct {
        const char *list, *host, *address, *port;
        enum reach granted;
    } cases[] = {
        { "a.test, 10.1.0.0/17", "b.test", "10.1.127.3", "80", REACH_EVERYWHERE },
        { "10.1.0.0/17", "b.test", "10.1.128.3", "80", REACH_INTERNET },
        { "10.1.0.0/16", "b.test", "::ffff:10.1.0.1", "80", REACH_EVERYWHERE },
        { "fd12::/16", "b.test", "fd12::1", "80", REACH_EVERYWHERE },
        { "[::1]:5000", "[::1]", "::1", "5000", REACH_EVERYWHERE },
        { "[::1]:5000", "[::1]", "::1", "5001", REACH_INTERNET },
        { "[::1]", "[::1]", "::1", "5001", REACH_EVERYWHERE },
        { "A.test", "a.test", "127.0.0.1", "81", REACH_EVERYWHERE },
        { "a.test:80", "a.test", "127.0.0.1", "81", REACH_INTERNET },
        { "*.a.test", "b.a.test", "127.0.0.1", "80", REACH_NETWORK },
        { "10.0.0.*", "10.0.0.b.test", "127.0.0.1", "80", REACH_INTERNET },
        { "10.0.0.*", "10.0.0.7", "10.0.0.7", "80", REACH_EVERYWHERE },
        { "*", "a.test", "::1", "80", REACH_EVERYWHERE },
        { NULL, "a.test", "10.0.0.1", "80", REACH_INTERNET },
    };
    struct error err;
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        assert_ok(reach_check_list(cases[i].list, &err));
        if (reach_listed(cases[i].list, cases[i].host, at(cases[i].address, cases[i].port)) !=
            cases[i].granted)
            fail_msg("%s, for %s at %s", cases[i].list, cases[i].host, cases[i].address);
    }
    static const char *const bad[] = { "http://a.test", "10.0.0.0/33", "a.test:", ":80", "[a]" };
    for (size_t i = 0; i < ARRAY_LEN(bad); i++)
        assert_fails(reach_check_list(bad[i], &err), bad[i]);
}

static void test_the_settings_of_images_name_hosts_and_no_more(void **state)
{
    AUTO_JSON json_t *described = registry_rules_describe(&(struct registry_rules){
        .allow = "a.test/team, *, */library, *.*, *:5000, [::1]",
        .insecure = "localhost:* 10.0.0.*",
        .mirror = "http://m.test:81/hub",
    });
    assert_string_equal(json_get_text(described, "named", ""),
                        "a.test:80 a.test:443 [::1]:80 [::1]:443 localhost:* 10.0.0.* ");
    assert_string_equal(json_get_text(described, "mirror", ""), "m.test:81");
}

static int get(const char *host, enum reach reach, struct error *err)
{
    AUTO_FREE char *url =
        xasprintf("http://%s%s/", host, strrchr(http_server_address(server), ':'));
    AUTO_FETCHED struct fetch_reply reply = { 0 };
    struct fetch_request request = { .url = url, .reach = reach, .deadline = NEVER };
    return fetch(&request, &reply, err);
}

static void test_loopback_is_sent_nothing_however_it_is_spelt(void **state)
{
    static const char *const hosts[] = { "127.0.0.1",          "localhost",       "a.localhost",
                                         "2130706433",         "0x7f.1",          "0.0.0.0",
                                         "[::ffff:127.0.0.1]", "a.test@127.0.0.1" };
    struct error err;
    requests = 0;
    for (size_t i = 0; i < ARRAY_LEN(hosts); i++) {
        assert_fails(get(hosts[i], REACH_NETWORK, &err), "server.allow_private");
        assert_int_equal(err.kind, ERROR_FORBIDDEN);
    }
    assert_int_equal(requests, 0);
}

static void test_a_kept_connection_is_judged_again(void **state)
{
    struct error err;
    requests = 0;
    assert_ok(get("127.0.0.1", REACH_EVERYWHERE, &err));
    assert_fails(get("127.0.0.1", REACH_INTERNET, &err), "private network");
    reach_allow("127.0.0.1");
    assert_ok(get("localhost", REACH_INTERNET, &err));
    reach_allow(NULL);
    assert_fails(get("localhost", REACH_INTERNET, &err), "private network");
    assert_int_equal(requests, 2);
}

/* The server stands in for the proxy, and passes nothing on. */
static void test_a_private_proxy_is_used_for_the_internet_only(void **state)
{
    struct error err;
    AUTO_FETCHED struct fetch_reply reply = { 0 };
    struct fetch_request request = { .url = "http://192.0.2.1/", .deadline = NEVER };
    setenv("http_proxy", http_server_address(server), true);
    requests = 0;
    assert_ok(fetch(&request, &reply, &err));
    assert_int_not_equal(reply.status, 0);
    request.url = "http://127.0.0.2/";
    assert_fails(fetch(&request, &reply, &err), "private network");
    assert_fails(get("127.0.0.1", REACH_INTERNET, &err), "private network");
    unsetenv("http_proxy");
    assert_int_equal(requests, 1);
}

static void count(void *context, struct http_request *request)
{
    requests++;
    http_reply(request, 204, NULL, NULL, 0);
}

static void count_refused(struct http_request *request, int status, const char *message)
{
    count(NULL, request);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_form_of_a_private_address_is_known),
        cmocka_unit_test(test_a_list_grants_what_it_names),
        cmocka_unit_test(test_the_settings_of_images_name_hosts_and_no_more),
        cmocka_unit_test(test_loopback_is_sent_nothing_however_it_is_spelt),
        cmocka_unit_test(test_a_kept_connection_is_judged_again),
        cmocka_unit_test(test_a_private_proxy_is_used_for_the_internet_only),
    };
    struct error err;
    struct http_server_options options = { "127.0.0.1:0", count, count_refused };
    if (!(server = http_server_start(&options, &err)))
        return 1;
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    http_server_stop(server);
    return failures;
}
