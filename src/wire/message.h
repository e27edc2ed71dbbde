/*
 * The records that host and agent exchange on a stream. protocol.h says what they mean.
 *
 *     message: u32 size (of all of it), u16 type, fields
 *     field:   u8 tag, u8 form, u32 length, value
 *
 * Integers are little-endian. A value is a number (8 bytes), text (any bytes but NUL, then a NUL;
 * not always UTF-8) or bytes. A list repeats its tag. Unknown tags and forms are skipped, which is
 * how the protocol grows. Parsing checks the whole message once, so reading a field cannot fail:
 * one that is missing, or has another form, reads as absent.
 */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "base/buffer.h"
#include "base/error.h"

#define MESSAGE_HEADER_SIZE 6
#define MESSAGE_SIZE_LIMIT (4 * MiB)

/* Appends to one message at the back of a buffer, which holds a whole message after every call. */
struct message_writer {
    struct buffer *out;
    size_t start;
};

/* Whoever adds values of unbounded size compares the result with MESSAGE_SIZE_LIMIT. */
struct message_writer message_begin(struct buffer *out, uint16_t type);
void message_add_number(struct message_writer writer, uint8_t tag, uint64_t value);
void message_add_bytes(struct message_writer writer, uint8_t tag, const void *data, size_t len);

/* NULL adds nothing. */
void message_add_text(struct message_writer writer, uint8_t tag, const char *text);

/* Adds each text of a list that ends with NULL, or is NULL. */
void message_add_texts(struct message_writer writer, uint8_t tag, char *const *texts);

/* A view of bytes that stay the caller's, as is everything read from it. */
struct message {
    uint16_t type;
    const uint8_t *fields;
    size_t len;
};

/* The size of the whole message that starts with this header. Fails if none may have that size. */
ssize_t message_size(const uint8_t header[MESSAGE_HEADER_SIZE], struct error *err);

/* Returns the size of the message at the front of data, or 0 if not all of it is there yet. */
ssize_t message_parse(const void *data, size_t len, struct message *out, struct error *err);

/* These read the first field with the tag. */
uint64_t message_number(const struct message *message, uint8_t tag, uint64_t fallback);
const char *message_text(const struct message *message, uint8_t tag, const char *fallback);

/* NULL, with *len 0, if absent. */
const void *message_bytes(const struct message *message, uint8_t tag, size_t *len);

/* A number that is present and not 0. */
bool message_flag(const struct message *message, uint8_t tag);

/* Walks a list: start with *cursor 0, and stop at NULL. */
const char *message_next_text(const struct message *message, uint8_t tag, size_t *cursor);
