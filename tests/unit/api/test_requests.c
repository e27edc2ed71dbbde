/* What is decided about a control request before it reaches the service. */
#include "api/destination.h"
#include "api/fields.h"
#include "api/idempotency.h"
#include "base/memory.h"
#include "unit.h"

static json_t *parse(const char *text)
{
    json_t *value = json_loads(text, 0, NULL);
    assert_non_null(value);
    return value;
}

static int check(const char *text, struct error *err)
{
    static const struct field members[] = { { "on", KIND_FLAG }, { 0 } };
    static const struct field fields[] = {
        { "id", KIND_TEXT, .max = 3, .required = true },
        { "count", KIND_INTEGER, .min = 1, .max = 100 },
        { "labels", KIND_TEXT_MAP, .max = 4 },
        { "strict", KIND_FLAG_OFF },
        { "inner", KIND_OBJECT, .members = members },
        { 0 },
    };
    AUTO_FREE char *whole = xasprintf("{%s}", text);
    for (char *quote = whole; (quote = strchr(quote, '\''));)
        *quote = '"';
    AUTO_JSON json_t *body = parse(whole);
    return fields_check(body, fields, err);
}

static void test_fields_pass_only_if_they_are_enforced_or_empty(void **state)
{
    struct error err;
    assert_ok(check("'id':'abc','count':100.0,'labels':{'a':'bcd'},'strict':false", &err));
    assert_ok(check("'id':'a','count':null,'w':null,'x':{},'y':[],'z':'','inner':{'x':[]}", &err));

    assert_fails(check("'id':''", &err), "\"id\" is required");
    assert_fails(check("", &err), "\"id\" is required");
    assert_fails(check("'id':'abcd'", &err), "\"id\" must be a string of at most 3");
    assert_fails(check("'count':0", &err), "from 1 to 100");
    assert_fails(check("'count':1.5", &err), "from 1 to 100");
    assert_fails(check("'count':1e300", &err), "from 1 to 100");
    assert_fails(check("'count':'1'", &err), "from 1 to 100");
    assert_fails(check("'labels':[]", &err), "object of strings");
    assert_fails(check("'labels':{'a':1}", &err), "\"labels.a\" must be a string");
    assert_fails(check("'labels':{'ab':'cde'}", &err), "more than 4 bytes");
    assert_fails(check("'strict':true", &err), "support the field \"strict\"");
    assert_fails(check("'x':false", &err), "support the field \"x\"");
    assert_fails(check("'x':{'server':{}}", &err), "support the field \"x\"");
    assert_fails(check("'inner':{'x':0}", &err), "support the field \"inner.x\"");
    assert_fails(check("'inner':{'on':1}", &err), "\"inner.on\" must be true or false");
    assert_fails(check("'inner':true", &err), "\"inner\" must be an object");
}

static void assert_goes_to(const char *host, const char *id, const char *port, const char *expected)
{
    const struct http_header headers[] = {
        { "host", host },
        { id ? "e2b-sandbox-id" : "other", id },
        { port ? "e2b-sandbox-port" : "other", port },
    };
    const struct http_request request = { .headers = headers, .header_count = ARRAY_LEN(headers) };
    struct destination to;
    struct error err;
    int found = destination_find(&request, "1-own.test", &to, &err);
    AUTO_FREE char *got = found > 0 ? xasprintf("%s:%u", to.sandbox_id, to.port)
                                    : xstrdup(found ? "refused" : "server");
    assert_string_equal(got, expected);
}

static void test_the_host_name_decides_before_the_headers(void **state)
{
    assert_goes_to("127.0.0.1:8000", NULL, NULL, "server");
    assert_goes_to("10-0-0-1.test", NULL, NULL, "server");
    assert_goes_to("1-own.test", NULL, NULL, "server");
    assert_goes_to("80-AbC.1-own.test:8000", NULL, NULL, "abc:80");
    assert_goes_to("80-abc", "other", "81", "abc:80");
    assert_goes_to("[::1]:8000", "abc", "81", "abc:81");
    assert_goes_to("localhost", "abc", NULL, "abc:49983");
    assert_goes_to("65536-abc.test", NULL, NULL, "refused");
    assert_goes_to("localhost", "abc", "0", "refused");
    assert_goes_to("localhost", NULL, "80", "refused");
}

struct keyed {
    struct idempotency *memory;
    struct attempt *attempt;
    struct buffer reply;
    const char *api_key;
    int64_t now;
};

static int begin(struct keyed *keyed, const char *key, const char *text, struct error *err)
{
    AUTO_JSON json_t *body = parse(text);
    const struct idempotent_request request = { key, keyed->api_key, "/sandboxes", body };
    buffer_clear(&keyed->reply);
    return idempotency_begin(keyed->memory, &request, keyed->now, &keyed->attempt, &keyed->reply,
                             err);
}

static void test_a_key_replays_only_its_own_request(void **state)
{
    struct keyed keyed = { .memory = idempotency_new(4 * KiB), .api_key = "one" };
    AUTO_JSON json_t *reply = parse("[1]");
    struct error err;
    assert_fails(begin(&keyed, "Upper", "{}", &err), "lowercase");
    assert_int_equal(begin(&keyed, "k", "{\"a\":1,\"b\":2}", &err), 0);
    assert_fails(begin(&keyed, "k", "{\"a\":1,\"b\":2}", &err), "has not finished");
    idempotency_finish(keyed.memory, keyed.attempt, 201, reply);
    assert_int_equal(begin(&keyed, "k", "{\"b\":2,\"a\":1}", &err), 201);
    assert_string_equal(buffer_text(&keyed.reply), "[1]");
    assert_fails(begin(&keyed, "k", "{}", &err), "another request");

    keyed.api_key = "two";
    assert_int_equal(begin(&keyed, "k", "{}", &err), 0);
    idempotency_forget(keyed.memory, keyed.attempt);
    for (int i = 0; i < 100; i++) {
        AUTO_FREE char *key = i ? xasprintf("k%d", i) : xstrdup("k");
        assert_int_equal(begin(&keyed, key, "{}", &err), 0);
        idempotency_finish(keyed.memory, keyed.attempt, 201, reply);
    }
    assert_int_equal(begin(&keyed, "k99", "{}", &err), 201);
    assert_int_equal(begin(&keyed, "k1", "{}", &err), 0); /* past the budget */
    idempotency_forget(keyed.memory, keyed.attempt);
    keyed.now = IDEMPOTENCY_LIFETIME + 1;
    assert_int_equal(begin(&keyed, "k99", "{}", &err), 0);
    idempotency_forget(keyed.memory, keyed.attempt);

    buffer_free(&keyed.reply);
    idempotency_free(keyed.memory);
}

static void test_times_are_read_in_any_zone(void **state)
{
    int64_t time;
    assert_true(clock_parse("1970-01-02T00:00:01Z", &time));
    assert_int_equal(time, 86401 * SECOND);
    assert_true(clock_parse("1970-01-01T05:30:00.2500000001+05:30", &time));
    assert_int_equal(time, 250 * MILLISECOND);
    assert_true(clock_parse("9999-12-31T23:59:59-01:00", &time));
    assert_true(time > NEVER - 2 * SECOND);
    assert_false(clock_parse("1970-01-01T00:00:00", &time));
    assert_false(clock_parse("1970-01-01T00:00:00Zulu", &time));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_fields_pass_only_if_they_are_enforced_or_empty),
        cmocka_unit_test(test_the_host_name_decides_before_the_headers),
        cmocka_unit_test(test_a_key_replays_only_its_own_request),
        cmocka_unit_test(test_times_are_read_in_any_zone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
