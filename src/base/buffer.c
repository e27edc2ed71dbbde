#include "base/buffer.h"

#include <assert.h>
#include <stdarg.h>
#include <string.h>

#include "base/memory.h"

uint8_t *buffer_reserve(struct buffer *buffer, size_t len)
{
    size_t consumed = buffer->storage ? (size_t)(buffer->data - buffer->storage) : 0;
    size_t needed = buffer->len + len + 1;
    if (buffer->storage && consumed + needed <= buffer->capacity)
        return buffer->data + buffer->len;

    /* Sliding is paid for by the bytes consumed, so a queue costs no more than its traffic. */
    if (buffer->storage && needed <= buffer->capacity && consumed >= buffer->len) {
        memmove(buffer->storage, buffer->data, buffer->len);
    } else {
        buffer->capacity = MAX(needed + buffer->len, 64);
        uint8_t *grown = xmalloc(buffer->capacity);
        if (buffer->storage)
            memcpy(grown, buffer->data, buffer->len);
        free(buffer->storage);
        buffer->storage = grown;
    }
    buffer->data = buffer->storage;
    buffer->data[buffer->len] = '\0';
    return buffer->data + buffer->len;
}

void buffer_commit(struct buffer *buffer, size_t len)
{
    buffer->len += len;
    buffer->data[buffer->len] = '\0';
}

void buffer_append(struct buffer *buffer, const void *data, size_t len)
{
    uint8_t *room = buffer_reserve(buffer, len);
    if (len)
        memcpy(room, data, len);
    buffer_commit(buffer, len);
}

void buffer_append_text(struct buffer *buffer, const char *text)
{
    buffer_append(buffer, text, strlen(text));
}

void buffer_printf(struct buffer *buffer, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    AUTO_FREE char *text = xvasprintf(format, args);
    va_end(args);
    buffer_append_text(buffer, text);
}

void buffer_consume(struct buffer *buffer, size_t len)
{
    assert(len <= buffer->len);
    if (len == 0)
        return;
    buffer->data += len;
    buffer->len -= len;
}

void buffer_clear(struct buffer *buffer)
{
    buffer->data = buffer->storage;
    buffer->len = 0;
    if (buffer->data)
        buffer->data[0] = '\0';
}

const char *buffer_text(const struct buffer *buffer)
{
    return buffer->len ? (const char *)buffer->data : "";
}

void buffer_free(struct buffer *buffer)
{
    free(buffer->storage);
    *buffer = (struct buffer){ 0 };
}
