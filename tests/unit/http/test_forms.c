#include "base/memory.h"
#include "http/multipart.h"
#include "http/url.h"
#include "unit.h"

#define TYPE "multipart/form-data; charset=utf-8; Boundary=\"b;x\""

struct trickle {
    const char *rest;
    size_t step;
};

static ssize_t trickle_read(void *context, const uint8_t **data, struct error *err)
{
    struct trickle *trickle = context;
    size_t len = strnlen(trickle->rest, trickle->step);
    *data = (const uint8_t *)trickle->rest;
    trickle->rest += len;
    return (ssize_t)len;
}

/* Writes each part as [name|filename|data]. One called "skip" is left unread. */
static int describe(const char *body, size_t step, struct buffer *out, struct error *err)
{
    struct trickle trickle = { body, step };
    AUTO_MULTIPART struct multipart *multipart = multipart_open(TYPE, trickle_read, &trickle, err);
    struct multipart_part part;
    int more;
    while ((more = multipart_next(multipart, &part, err)) > 0) {
        buffer_printf(out, "[%s|%s|", part.name, part.filename ?: "none");
        const uint8_t *data;
        ssize_t len = 0;
        while (!text_equal(part.name, "skip") && (len = multipart_read(multipart, &data, err)) > 0)
            buffer_append(out, data, len);
        if (len < 0)
            return -1;
        buffer_append_text(out, "]");
    }
    return more;
}

static void test_parts_are_the_same_however_the_body_is_cut(void **state)
{
    const char *body =
        "preamble\r\n--b;x\r\nContent-Type: a/b\r\n"
        "content-disposition: form-data; filename=\"d/a; name=%22é%22%20\\\\\"; name=file\r\n\r\n"
        "one\r\n--b;\r\n-\r\n"
        "\r\n--b;x \r\nContent-Disposition: form-data; name=\"skip\"\r\n\r\nunread"
        "\r\n--b;x\r\n\r\n"
        "\r\n--b;x--";
    for (size_t step = 1; step <= strlen(body); step++) {
        AUTO_BUFFER struct buffer parts = { 0 };
        struct error err;
        assert_ok(describe(body, step, &parts, &err));
        assert_string_equal(buffer_text(&parts),
                            "[file|d/a; name=\"é\"%20\\|one\r\n--b;\r\n-\r\n][skip|none|][|none|]");
    }
}

static void test_a_broken_multipart_body_is_refused(void **state)
{
    AUTO_BUFFER struct buffer parts = { 0 };
    struct error err;
    assert_fails(describe("", 7, &parts, &err), "ends before its last boundary");
    assert_fails(describe("--b;x\r\n\r\ncut short", 7, &parts, &err), "ends before");
    assert_fails(describe("--b;xjunk\r\n\r\n\r\n--b;x--", 7, &parts, &err), "malformed");
    AUTO_FREE char *endless = xasprintf("--b;x\r\nA: %0*d", (int)MULTIPART_HEAD_LIMIT, 0);
    assert_fails(describe(endless, 1000, &parts, &err), "longer than 16 KiB");
    assert_null(multipart_open("multipart/form-data", trickle_read, NULL, &err));
}

static void test_queries_and_segments_are_decoded(void **state)
{
    struct error err;
    AUTO_QUERY struct url_query query = { 0 };
    assert_ok(url_query_parse("p%61th=a+b%2b%2F=&&flag&path=second&", &query, &err));
    assert_string_equal(url_query_get(&query, "path"), "a b+/=");
    assert_string_equal(url_query_get(&query, "flag"), "");
    assert_null(url_query_get(&query, "absent"));
    assert_int_equal(query.names.count, 3);

    AUTO_FREE char *segment = url_decode("a+%3Ab/rest", 6, &err);
    assert_string_equal(segment, "a+:b");
    assert_null(url_decode("a%3Ab", 3, &err));
    assert_fails(url_query_parse("a=%zz", &query, &err), "two hex digits");
    assert_fails(url_query_parse("a=%00", &query, &err), "%00");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_parts_are_the_same_however_the_body_is_cut),
        cmocka_unit_test(test_a_broken_multipart_body_is_refused),
        cmocka_unit_test(test_queries_and_segments_are_decoded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
