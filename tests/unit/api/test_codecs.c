/* The small formats inside envd's requests: base64, ranges and gzip. */
#include "api/gunzip.h"
#include "api/range.h"
#include "base/base64.h"
#include "unit.h"

static void base64_takes_both_alphabets_padded_or_not(void **state)
{
    const char *const cases[][2] = {
        { "", "" },      { "YQ==", "a" },   { "YQ", "a" },          { "YWI=", "ab" },
        { "YWI", "ab" }, { "YWJj", "abc" }, { "+/8=", "\xfb\xff" }, { "-_8", "\xfb\xff" },
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        AUTO_BUFFER struct buffer decoded = { 0 };
        assert_true(base64_decode(&decoded, cases[i][0]));
        assert_int_equal(decoded.len, strlen(cases[i][1]));
        assert_string_equal(buffer_text(&decoded), cases[i][1]);
    }
    const char *const malformed[] = { "Y", "YQ=", "YWI==", "YWJj=", "YQ==YQ==", "Y Q", "=", "é" };
    AUTO_BUFFER struct buffer out = { 0 };
    for (size_t i = 0; i < ARRAY_LEN(malformed); i++)
        assert_false(base64_decode(&out, malformed[i]));
    base64_encode(&out, "\xfb\xff", 2);
    assert_string_equal(buffer_text(&out), "+/8=");
}

static void ranges_are_cut_to_the_file(void **state)
{
    const struct {
        const char *header;
        uint64_t size;
        enum range_verdict verdict;
        struct file_range range;
    } cases[] = {
        { "bytes=2-4", 10, RANGE_PART, { 2, 3 } },
        { "bytes=2-", 10, RANGE_PART, { 2, 8 } },
        { "bytes=9-18446744073709551615", 10, RANGE_PART, { 9, 1 } },
        { "bytes=-3", 10, RANGE_PART, { 7, 3 } },
        { "bytes=-30", 10, RANGE_PART, { 0, 10 } },
        { "bytes=10-", 10, RANGE_UNSATISFIABLE },
        { "bytes=-0", 10, RANGE_UNSATISFIABLE },
        { "bytes=0-", 0, RANGE_UNSATISFIABLE },
        { "bytes=4-2", 10, RANGE_IGNORED },
        { "bytes=-", 10, RANGE_IGNORED },
        { "bytes=0-1,3-4", 10, RANGE_IGNORED },
        { "lines=0-1", 10, RANGE_IGNORED },
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct file_range range = { 0 };
        assert_int_equal(range_parse(cases[i].header, cases[i].size, &range), cases[i].verdict);
        assert_memory_equal(&range, &cases[i].range, sizeof(range));
    }
}

static ssize_t give_one_byte(void *input, const uint8_t **data, struct error *err)
{
    struct buffer *rest = input;
    size_t len = MIN(rest->len, 1);
    *data = rest->data;
    buffer_consume(rest, len);
    return (ssize_t)len;
}

static ssize_t inflate_all(const char *input, size_t len, struct buffer *out, struct error *err)
{
    AUTO_BUFFER struct buffer rest = { 0 };
    buffer_append(&rest, input, len);
    struct gunzip *gunzip = gunzip_open(give_one_byte, &rest);
    const uint8_t *data;
    ssize_t got;
    while ((got = gunzip_read(gunzip, &data, err)) > 0)
        buffer_append(out, data, got);
    gunzip_close(&gunzip);
    return got;
}

#define GZIP_OF_HI "\x1f\x8b\x08\0\0\0\0\0\0\x03\xcb\xc8\x04\0\xac\x2a\x93\xd8\x02\0\0\0"

static void gzip_may_have_several_members_and_must_be_whole(void **state)
{
    struct error err;
    AUTO_BUFFER struct buffer out = { 0 };
    const size_t len = sizeof(GZIP_OF_HI) - 1;
    assert_ok(inflate_all(GZIP_OF_HI GZIP_OF_HI, 2 * len, &out, &err));
    assert_string_equal(buffer_text(&out), "hihi");

    for (size_t cut = 0; cut < len; cut++)
        assert_fails(inflate_all(GZIP_OF_HI, cut, &out, &err), "cut short");
    assert_fails(inflate_all(GZIP_OF_HI "junk", len + 4, &out, &err), "damaged");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(base64_takes_both_alphabets_padded_or_not),
        cmocka_unit_test(ranges_are_cut_to_the_file),
        cmocka_unit_test(gzip_may_have_several_members_and_must_be_whole),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
