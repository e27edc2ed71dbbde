/* Walks the table of routes. The service has no fleet, so a handler that ran would crash. */
#include "api/routes.h"
#include "base/file.h"
#include "base/memory.h"
#include "govern/keys.h"
#include "http/raw_client.h"
#include "unit.h"

static struct api *api;

static void assert_refused(const struct route *route, const char *query, const char *key,
                           const char *body, const char *cause)
{
    AUTO_FREE char *request =
        xasprintf("%s %s%s HTTP/1.1\r\nHost: h\r\n%sContent-Length: %zu\r\n\r\n%s", route->method,
                  route->path, query, key, strlen(body), body);
    AUTO_FREE char *answer = client_ask(api_address(api), request);
    assert_contains(answer, cause);
}

static void test_every_route_needs_the_key(void **state)
{
    for (const struct route *route = api_routes; route->method; route++) {
        assert_refused(route, "", "", "", "{\"code\":401,");
        assert_refused(route, "?%", "X-API-Key: wrong\r\n", "{", "{\"code\":401,");
    }
}

static void test_every_route_refuses_what_it_does_not_know(void **state)
{
    static const char key[] = "X-API-Key: right\r\n";
    for (const struct route *route = api_routes; route->method; route++) {
        assert_refused(route, "?colour=green", key, "", "parameter \\\"colour\\\"");
        if (text_equal(route->method, "POST"))
            assert_refused(route, "", key, "{\"colour\":1}", "field \\\"colour\\\"");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_route_needs_the_key),
        cmocka_unit_test(test_every_route_refuses_what_it_does_not_know),
    };
    struct error err;
    char folder[] = "/tmp/ramet-routes.XXXXXX";
    struct catalog *catalog = mkdtemp(folder) ? catalog_open(folder, &err) : NULL;
    struct keys *keys = catalog ? keys_open(catalog, "right", &err) : NULL;
    if (!keys)
        return 1;
    struct service *service = service_new(&(struct service){ .keys = keys });
    api = api_start(service, &(struct api_options){ .listen = "127.0.0.1:0" }, &err);
    if (!api)
        return 1;
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    api_stop(api);
    service_free(service);
    keys_close(keys);
    catalog_close(catalog);
    remove_tree(folder, &err);
    return failures;
}
