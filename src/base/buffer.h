/* A growable run of bytes, appended at the back and consumed from the front. Zeroed means empty. */
#pragma once

#include "base/macros.h"

struct buffer {
    uint8_t *data; /* followed by a NUL once anything was appended, so text is a C string */
    size_t len;
    uint8_t *storage;
    size_t capacity;
};

/* Gives room for len more bytes at the back; buffer_commit() then says how many were filled. */
uint8_t *buffer_reserve(struct buffer *buffer, size_t len);
void buffer_commit(struct buffer *buffer, size_t len);

void buffer_append(struct buffer *buffer, const void *data, size_t len);
void buffer_append_text(struct buffer *buffer, const char *text);
void buffer_printf(struct buffer *buffer, const char *format, ...) PRINTF_LIKE(2);

/* Drops bytes from the front, in constant time. */
void buffer_consume(struct buffer *buffer, size_t len);
void buffer_clear(struct buffer *buffer);

/* The contents as a C string, never NULL. */
const char *buffer_text(const struct buffer *buffer);

/* Releases the memory and leaves the buffer empty. */
void buffer_free(struct buffer *buffer);

#define AUTO_BUFFER __attribute__((cleanup(buffer_free)))

/* Walks a buffer that holds an array of a type, with a pointer to each element. */
#define BUFFER_FOREACH(type, each, buffer)                \
    for (__typeof__(type) *each = (void *)(buffer)->data; \
         each && (uint8_t *)each < (buffer)->data + (buffer)->len; each++)
