/* What commands print. Text from a guest or another user stays text: no control code gets out. */
#pragma once

#include <stdio.h>

#include "base/json.h"
#include "base/text.h"

/* One line. */
void print_line(FILE *out, const char *format, ...) PRINTF_LIKE(2);

/* "ramet: " and the message, to standard error. */
void print_failure(const struct error *err);

/* One line of ASCII, or several with indents on a terminal. */
void print_json(const json_t *value);

/*
 * The cells go row by row, the headings first. On a terminal the columns line up; elsewhere there
 * are no headings, and tabs part the cells.
 */
void print_table(const struct strings *cells, size_t columns);

struct heading {
    const char *title;
    const char *field; /* a member's name, or a path of them with dots */
    const char *unit;  /* after a number; may be NULL */
};

/* A table with a row for each of an array of objects. A member that is null shows as "-". */
void print_rows(const json_t *rows, const struct heading *headings, size_t columns);
