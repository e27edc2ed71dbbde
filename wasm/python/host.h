/* What the module imports from its worker, apart from libm and WASI's clock and entropy. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define IMPORT(name) __attribute__((import_module("ramet"), import_name(name)))

/* Copies the next bytes of the order's two parts. */
IMPORT("read_order") void host_read_order(void *out, size_t len);
IMPORT("read_library") void host_read_library(void *out, size_t len, size_t offset);

/* Each ends the run. */
IMPORT("answer")
_Noreturn void host_answer(const void *first, size_t first_len, const void *second,
                           size_t second_len);
IMPORT("give_up") _Noreturn void host_give_up(const char *reason, size_t len);

/* False while Python starts, when a missing file or module is expected. */
extern bool cell_has_begun;
