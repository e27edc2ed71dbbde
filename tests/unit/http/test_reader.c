/* Seeded damage to real messages: what is read must not depend on how the bytes were cut. */
#include "base/memory.h"
#include "base/text.h"
#include "http/reader.h"
#include "unit.h"

struct recording {
    struct transport base;
    const uint8_t *rest;
    size_t len;
    size_t step;
};

static ssize_t play(struct transport *transport, void *out, size_t size, int64_t deadline,
                    struct error *err)
{
    struct recording *recording = CONTAINER_OF(transport, struct recording, base);
    size_t len = MIN(recording->len, recording->step);
    memcpy(out, recording->rest, len);
    recording->rest += len;
    recording->len -= len;
    return (ssize_t)len;
}

static bool describe_message(struct http_reader *reader, enum http_message kind, struct buffer *out)
{
    struct http_head head;
    struct error err;
    if (http_reader_head(reader, kind, &head, NEVER, &err) < 0)
        return false;
    buffer_printf(out, "[%s %d", head.target ?: "", head.status);
    for (size_t i = 0; i < head.header_count; i++) {
        const struct http_header *header = &head.headers[i];
        assert_true(*header->name && !strpbrk(header->name, ": \t\r\n"));
        assert_null(strpbrk(header->value, "\r\n"));
        buffer_printf(out, "|%s=%s", header->name, header->value);
    }
    assert_null(strpbrk(head.target ?: "", " \t\r\n"));

    const uint8_t *data;
    ssize_t len;
    buffer_append_text(out, "]");
    while ((len = http_reader_body(reader, &data, NEVER, &err)) > 0)
        buffer_append(out, data, len);
    return len == 0;
}

/* Writes down each message that is whole. */
static void describe(const struct buffer *input, enum http_message kind, size_t step,
                     struct buffer *out)
{
    static const struct transport_ops ops = { .receive = play };
    struct recording recording = { { &ops }, input->data, input->len, step };
    struct http_reader *reader = http_reader_new(&recording.base);
    AUTO_BUFFER struct buffer message = { 0 };
    for (; describe_message(reader, kind, &message); buffer_clear(&message))
        buffer_append(out, message.data, message.len);
    http_reader_free(reader);
}

static void check(const char *original, enum http_message kind, const char *expected)
{
    static const char telling[] = "\r\n\t :;,=0-9f\0\x80";
    unsigned seed = 1;
    for (int round = 0; round < 5000; round++) {
        AUTO_BUFFER struct buffer input = { 0 };
        buffer_append_text(&input, original);
        for (int left = round ? 1 + round % 3 : 0; left > 0; left--) {
            size_t at = rand_r(&seed) % input.len;
            input.data[at] = telling[rand_r(&seed) % (sizeof(telling) - 1)];
        }
        AUTO_BUFFER struct buffer whole = { 0 };
        AUTO_BUFFER struct buffer cut = { 0 };
        describe(&input, kind, SIZE_MAX, &whole);
        describe(&input, kind, 1 + round % 7, &cut);
        assert_string_equal(buffer_text(&cut), round ? buffer_text(&whole) : expected);
        assert_int_equal(cut.len, whole.len);
    }
}

static void test_requests(void **state)
{
    check("POST /a?b HTTP/1.1\r\nHost: h\r\nTransfer-Encoding: chunked\r\n\r\n"
          "2;x=y\r\nab\r\n1\r\nc\r\n0\r\nT: t\r\n\r\n"
          "PUT /c HTTP/1.1\r\nHost: h\r\nEmpty:\r\nContent-Length: 2\r\n\r\nde",
          HTTP_MESSAGE_REQUEST,
          "[/a?b 0|Host=h|Transfer-Encoding=chunked]abc[/c 0|Host=h|Empty=|Content-Length=2]de");
}

static void test_responses(void **state)
{
    check("HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 304\r\nContent-Length: 9\r\n\r\n"
          "HTTP/1.0 200 OK\r\nName: a value\r\n\r\nto the end",
          HTTP_MESSAGE_RESPONSE, "[ 100][ 304|Content-Length=9][ 200|Name=a value]to the end");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_requests),
        cmocka_unit_test(test_responses),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
