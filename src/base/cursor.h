/* Reads fields from hostile bytes. Past the end it gives zeros and stays `overrun`. */
#pragma once

#include <stdbool.h>

#include "base/macros.h"

struct cursor {
    const uint8_t *data;
    size_t len;
    bool overrun;
};

/* Moves past len bytes and gives a cursor over them. */
static inline struct cursor cursor_take(struct cursor *cursor, size_t len)
{
    if (cursor->overrun || len > cursor->len) {
        *cursor = (struct cursor){ .data = cursor->data, .overrun = true };
        return *cursor;
    }
    struct cursor taken = { .data = cursor->data, .len = len };
    cursor->data += len;
    cursor->len -= len;
    return taken;
}

/* A big-endian number of one to four bytes. */
static inline uint32_t cursor_number(struct cursor *cursor, size_t width)
{
    struct cursor field = cursor_take(cursor, width);
    uint32_t number = 0;
    for (size_t i = 0; i < field.len; i++)
        number = number << 8 | field.data[i];
    return number;
}

/* A length of that width, and then as many bytes. */
static inline struct cursor cursor_vector(struct cursor *cursor, size_t width)
{
    return cursor_take(cursor, cursor_number(cursor, width));
}

/* A little-endian number of one to eight bytes. */
static inline uint64_t cursor_little(struct cursor *cursor, size_t width)
{
    struct cursor field = cursor_take(cursor, width);
    uint64_t number = 0;
    for (size_t i = field.len; i > 0; i--)
        number = number << 8 | field.data[i - 1];
    return number;
}
