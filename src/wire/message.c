#include "wire/message.h"

#include <endian.h>
#include <string.h>

#define FIELD_HEADER_SIZE 6

enum form {
    FORM_NUMBER = 1,
    FORM_TEXT = 2,
    FORM_BYTES = 3,
};

struct field {
    uint8_t tag;
    uint8_t form;
    const uint8_t *value;
    size_t len;
};

static uint32_t load_u32(const uint8_t *at)
{
    uint32_t value;
    memcpy(&value, at, sizeof(value));
    return le32toh(value);
}

/* Too large a size saturates, so that the reader refuses it. */
static void store_size(uint8_t *at, size_t size)
{
    uint32_t value = htole32((uint32_t)MIN(size, UINT32_MAX));
    memcpy(at, &value, sizeof(value));
}

struct message_writer message_begin(struct buffer *out, uint16_t type)
{
    struct message_writer writer = { .out = out, .start = out->len };
    uint8_t header[MESSAGE_HEADER_SIZE] = { [4] = type & 0xff, [5] = type >> 8 };
    store_size(header, sizeof(header));
    buffer_append(out, header, sizeof(header));
    return writer;
}

static void add_field(struct message_writer writer, struct field field)
{
    uint8_t header[FIELD_HEADER_SIZE] = { field.tag, field.form };
    store_size(header + 2, field.len);
    buffer_append(writer.out, header, sizeof(header));
    buffer_append(writer.out, field.value, field.len);
    store_size(writer.out->data + writer.start, writer.out->len - writer.start);
}

void message_add_number(struct message_writer writer, uint8_t tag, uint64_t value)
{
    value = htole64(value);
    add_field(writer, (struct field){ tag, FORM_NUMBER, (const uint8_t *)&value, sizeof(value) });
}

void message_add_bytes(struct message_writer writer, uint8_t tag, const void *data, size_t len)
{
    add_field(writer, (struct field){ tag, FORM_BYTES, data, len });
}

void message_add_text(struct message_writer writer, uint8_t tag, const char *text)
{
    if (text)
        add_field(writer,
                  (struct field){ tag, FORM_TEXT, (const uint8_t *)text, strlen(text) + 1 });
}

void message_add_texts(struct message_writer writer, uint8_t tag, char *const *texts)
{
    for (; texts && *texts; texts++)
        message_add_text(writer, tag, *texts);
}

/* Steps over the field at *cursor. False at the end, or if the field does not fit the message. */
static bool next_field(const struct message *message, size_t *cursor, struct field *out)
{
    size_t left = message->len - *cursor;
    if (left < FIELD_HEADER_SIZE)
        return false;
    const uint8_t *at = message->fields + *cursor;
    *out = (struct field){ at[0], at[1], at + FIELD_HEADER_SIZE, load_u32(at + 2) };
    if (out->len > left - FIELD_HEADER_SIZE)
        return false;
    *cursor += FIELD_HEADER_SIZE + out->len;
    return true;
}

static bool is_well_formed(const struct field *field)
{
    switch (field->form) {
    case FORM_NUMBER:
        return field->len == sizeof(uint64_t);
    case FORM_TEXT:
        return strnlen((const char *)field->value, field->len) + 1 == field->len;
    default:
        return true;
    }
}

ssize_t message_size(const uint8_t header[MESSAGE_HEADER_SIZE], struct error *err)
{
    uint32_t size = load_u32(header);
    if (size < MESSAGE_HEADER_SIZE || size > MESSAGE_SIZE_LIMIT)
        return error_set(err, ERROR_INTERNAL, "a message cannot have a size of %u bytes", size);
    return size;
}

ssize_t message_parse(const void *data, size_t len, struct message *out, struct error *err)
{
    const uint8_t *bytes = data;
    if (len < MESSAGE_HEADER_SIZE)
        return 0;
    ssize_t size = message_size(bytes, err);
    if (size < 0)
        return -1;
    if (len < (size_t)size)
        return 0;

    struct message message = {
        .type = (uint16_t)(bytes[4] | bytes[5] << 8),
        .fields = bytes + MESSAGE_HEADER_SIZE,
        .len = (size_t)size - MESSAGE_HEADER_SIZE,
    };
    for (size_t cursor = 0; cursor < message.len;) {
        struct field field;
        if (!next_field(&message, &cursor, &field) || !is_well_formed(&field))
            return error_set(err, ERROR_INTERNAL, "a message of type %u has a malformed field",
                             message.type);
    }
    *out = message;
    return size;
}

/* The next field with this tag and form; its value is NULL if there is none. */
static struct field find(const struct message *message, uint8_t tag, enum form form, size_t *cursor)
{
    for (struct field field; next_field(message, cursor, &field);) {
        if (field.tag == tag && field.form == form)
            return field;
    }
    return (struct field){ 0 };
}

uint64_t message_number(const struct message *message, uint8_t tag, uint64_t fallback)
{
    struct field field = find(message, tag, FORM_NUMBER, &(size_t){ 0 });
    if (!field.value)
        return fallback;
    uint64_t value;
    memcpy(&value, field.value, sizeof(value));
    return le64toh(value);
}

const char *message_text(const struct message *message, uint8_t tag, const char *fallback)
{
    const char *text = message_next_text(message, tag, &(size_t){ 0 });
    return text ? text : fallback;
}

const void *message_bytes(const struct message *message, uint8_t tag, size_t *len)
{
    struct field field = find(message, tag, FORM_BYTES, &(size_t){ 0 });
    *len = field.len;
    return field.value;
}

bool message_flag(const struct message *message, uint8_t tag)
{
    return message_number(message, tag, 0) != 0;
}

const char *message_next_text(const struct message *message, uint8_t tag, size_t *cursor)
{
    return (const char *)find(message, tag, FORM_TEXT, cursor).value;
}
