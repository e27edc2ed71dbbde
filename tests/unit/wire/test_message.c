#include "unit.h"

#include "base/memory.h"
#include "wire/protocol.h"

static struct message parse(const struct buffer *bytes)
{
    struct error err;
    struct message message;
    assert_int_equal(message_parse(bytes->data, bytes->len, &message, &err), bytes->len);
    return message;
}

static void write_sample(struct buffer *out)
{
    struct message_writer writer = message_begin(out, 0x0102);
    message_add_number(writer, 1, UINT64_MAX - 1);
    message_add_texts(writer, 2, (char *[]){ "one", "", "\xff\xfe", NULL });
    message_add_bytes(writer, 3, "a\0b", 3);
    message_add_text(writer, 4, NULL);
}

static void fields_read_back(void **state)
{
    AUTO_BUFFER struct buffer bytes = { 0 };
    write_sample(&bytes);
    struct message message = parse(&bytes);
    assert_int_equal(message.type, 0x0102);
    assert_true(message_number(&message, 1, 0) == UINT64_MAX - 1);

    size_t cursor = 0;
    assert_string_equal(message_next_text(&message, 2, &cursor), "one");
    assert_string_equal(message_next_text(&message, 2, &cursor), "");
    assert_string_equal(message_next_text(&message, 2, &cursor), "\xff\xfe");
    assert_null(message_next_text(&message, 2, &cursor));

    size_t len;
    assert_memory_equal(message_bytes(&message, 3, &len), "a\0b", 3);
    assert_int_equal(len, 3);
    assert_string_equal(message_text(&message, 4, "absent"), "absent");
    assert_string_equal(message_text(&message, 3, "another form"), "another form");
    assert_int_equal(message_number(&message, 2, 7), 7);
}

/* Agents in stored snapshots speak exactly this. */
static void the_encoding_is_fixed(void **state)
{
    AUTO_BUFFER struct buffer bytes = { 0 };
    struct message_writer writer = message_begin(&bytes, REQUEST_READ);
    message_add_text(writer, FIELD_PATH, "/a");
    message_add_number(writer, FIELD_OFFSET, 0x0201);
    static const char expected[] = "\x1d\0\0\0\x15\0"
                                   "\x06\x02\x03\0\0\0/a\0"
                                   "\x32\x01\x08\0\0\0\x01\x02\0\0\0\0\0\0";
    assert_int_equal(bytes.len, sizeof(expected) - 1);
    assert_memory_equal(bytes.data, expected, bytes.len);
}

static void an_unknown_form_is_skipped(void **state)
{
    static const char bytes[] = "\x15\0\0\0\x01\0"
                                "\x06\x63\x01\0\0\0?"
                                "\x06\x02\x02\0\0\0x";
    struct error err;
    struct message message;
    assert_int_equal(message_parse(bytes, sizeof(bytes), &message, &err), sizeof(bytes));
    assert_string_equal(message_text(&message, 6, NULL), "x");
}

static void only_a_whole_message_is_given(void **state)
{
    AUTO_BUFFER struct buffer bytes = { 0 };
    write_sample(&bytes);
    size_t size = bytes.len;
    write_sample(&bytes);
    struct error err;
    struct message message;
    for (size_t len = 0; len <= bytes.len; len++)
        assert_int_equal(message_parse(bytes.data, len, &message, &err), len < size ? 0 : size);
}

static void malformed_messages_are_refused(void **state)
{
    struct error err;
    struct message message;
#define assert_refused(bytes, text) \
    assert_fails(message_parse(bytes, sizeof(bytes) - 1, &message, &err), text)
    assert_refused("\x05\0\0\0\0\0", "size of 5");
    assert_refused("\x01\0\x40\0\0\0", "size of 4194305");
    assert_refused("\x07\0\0\0\0\0\x01", "malformed");
    assert_refused("\x0c\0\0\0\0\0\x01\x03\xff\xff\xff\xff", "malformed");
    assert_refused("\x0d\0\0\0\0\0\x01\x01\x01\0\0\0n", "malformed");
    assert_refused("\x0c\0\0\0\0\0\x01\x02\0\0\0\0", "malformed");
    assert_refused("\x0d\0\0\0\0\0\x01\x02\x01\0\0\0t", "malformed");
    assert_refused("\x0f\0\0\0\0\0\x01\x02\x03\0\0\0\0t\0", "malformed");
}

static void no_damaged_byte_leads_outside_the_message(void **state)
{
    AUTO_BUFFER struct buffer sample = { 0 };
    write_sample(&sample);
    for (size_t damage = 0; damage < sample.len * 256; damage++) {
        AUTO_FREE uint8_t *bytes = memcpy(xmalloc(sample.len), sample.data, sample.len);
        bytes[damage / 256] = damage % 256;
        struct error err;
        struct message message;
        if (message_parse(bytes, sample.len, &message, &err) <= 0)
            continue;
        for (uint8_t tag = 1; tag <= 3; tag++) {
            size_t len;
            const uint8_t *data = message_bytes(&message, tag, &len);
            assert_true(!data || data + len <= bytes + sample.len);
            assert_true(strlen(message_text(&message, tag, "")) < sample.len);
            message_number(&message, tag, 0);
        }
    }
}

static struct error carry(struct error sent)
{
    AUTO_BUFFER struct buffer bytes = { 0 };
    protocol_add_error(&bytes, &sent);
    struct message message = parse(&bytes);
    struct error received;
    assert_int_equal(protocol_read_error(&message, &received), -1);
    return received;
}

static void errors_keep_what_an_agent_may_claim(void **state)
{
    struct error full = carry((struct error){ ERROR_NO_SPACE, 28, "100% full" });
    assert_int_equal(full.kind, ERROR_NO_SPACE);
    assert_int_equal(full.errnum, 28);
    assert_string_equal(full.message, "100% full");

    struct error gone = carry((struct error){ ERROR_SANDBOX_GONE, -5, "" });
    assert_int_equal(gone.kind, ERROR_INTERNAL);
    assert_int_equal(gone.errnum, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(fields_read_back),
        cmocka_unit_test(the_encoding_is_fixed),
        cmocka_unit_test(an_unknown_form_is_skipped),
        cmocka_unit_test(only_a_whole_message_is_given),
        cmocka_unit_test(malformed_messages_are_refused),
        cmocka_unit_test(no_damaged_byte_leads_outside_the_message),
        cmocka_unit_test(errors_keep_what_an_agent_may_claim),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
