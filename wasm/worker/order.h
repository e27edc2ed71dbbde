/* The conversation with the server. A fault in it ends the worker. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "cascade/wasm_protocol.h"

/* Waits for the next order, and takes all of it. False once the server has gone. */
bool order_receive(struct wasm_head *out);

/* Copies the next bytes of its parts, or gives false if there are not so many. */
bool order_read(void *out, size_t len);

/* Only the first of these counts for an order. */
void order_answer(const void *first, size_t first_len, const void *second, size_t second_len);
void order_give_up(const char *reason, size_t len);

/* Gives the reason to the present order, or to the next, and exits. */
_Noreturn void order_fail(const char *format, ...) __attribute__((format(printf, 1, 2)));
