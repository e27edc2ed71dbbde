/* Ranges of a blob, from a registry that redirects to signed URLs which expire. */
#include "unit.h"

#include <stdatomic.h>
#include <stdio.h>

#include "base/memory.h"
#include "base/text.h"
#include "http/server.h"
#include "store/remote/registry.h"

static const char blob[] = "0123456789abcdefghij";
static atomic_int signature, redirects;
static struct http_server *server;
static struct registry *registry;

static void send_range(struct http_request *request, size_t shift)
{
    char *dash;
    size_t first = strtoul(http_header(request, "Range") + strlen("bytes="), &dash, 10) + shift;
    size_t last = MIN(strtoul(dash + 1, NULL, 10) + shift, strlen(blob) - 1);
    http_add_header(request, "Content-Range", "bytes %zu-%zu/%zu", first, last, strlen(blob));
    http_reply(request, 206, NULL, blob + first, last - first + 1);
}

static void handle(void *context, struct http_request *request)
{
    AUTO_FREE char *signed_path = xasprintf("/signed/%d", (int)signature);
    if (text_equal(request->path, "/v2/app/blobs/good")) {
        redirects++;
        http_add_header(request, "Location", "%s", signed_path);
        http_reply(request, 307, NULL, NULL, 0);
    } else if (text_equal(request->path, signed_path)) {
        send_range(request, 0);
    } else if (text_equal(request->path, "/v2/app/blobs/shifted")) {
        send_range(request, 1);
    } else {
        int status = text_equal(request->path, "/v2/app/blobs/whole") ? 200 : 403;
        http_reply(request, status, NULL, blob, strlen(blob));
    }
}

static int read_four(const char *name, uint64_t offset, char out[5], struct error *err)
{
    out[4] = '\0';
    return registry_read_range(registry, name, out, 4, offset, deadline_in(60 * SECOND), err);
}

static void test_a_redirect_is_reused_until_it_expires(void **state)
{
    struct error err;
    char got[5];
    assert_ok(read_four("good", 0, got, &err));
    assert_string_equal(got, "0123");
    assert_ok(read_four("good", 16, got, &err));
    assert_string_equal(got, "ghij");
    assert_int_equal(redirects, 1);
    signature++;
    assert_ok(read_four("good", 9, got, &err));
    assert_string_equal(got, "9abc");
    assert_int_equal(redirects, 2);
}

static void test_other_bytes_than_those_asked_for_are_refused(void **state)
{
    struct error err;
    char got[5];
    assert_fails(read_four("good", 18, got, &err), "truncated");
    assert_fails(read_four("shifted", 2, got, &err), "another range");
    assert_fails(read_four("whole", 2, got, &err), "does not serve byte ranges");
    assert_fails(read_four("whole", 0, got, &err), "more than");
}

static int set_up(void **state)
{
    struct error err;
    struct http_server_options options = { .listen = "127.0.0.1:0", .handle = handle };
    if (!(server = http_server_start(&options, &err)))
        return -1;
    AUTO_JSON json_t *description =
        json_pack("{ss+ ss ss}", "url", "http://", http_server_address(server), "repository", "app",
                  "named", http_server_address(server));
    return (registry = registry_open(description, &err)) ? 0 : -1;
}

static int tear_down(void **state)
{
    registry_close(registry);
    http_server_stop(server);
    return 0;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_redirect_is_reused_until_it_expires),
        cmocka_unit_test(test_other_bytes_than_those_asked_for_are_refused),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
