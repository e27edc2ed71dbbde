/* Turns what a client or a guest wrote into text for a record, without the values of variables. */
#pragma once

#include <stdbool.h>

#include "base/json.h"

/* A shorter value, such as "true", would hide more that is no secret than it would protect. */
#define REDACTION_LEAST 6

/* The longest value that Linux passes to a program. */
#define REDACTION_REACH (128 * KiB)

/*
 * A new string from the first `limit` bytes, with ${NAME} in place of each value or line of one,
 * and U+FFFD in place of NULs and of what is not UTF-8. A value that the limit cuts is hidden too,
 * if the data goes on for REDACTION_REACH. `variables` is an array of objects of strings.
 */
json_t *redact(const void *data, size_t len, size_t limit, const json_t *variables);

/* The same for the whole of a text. */
json_t *redact_text(const char *text, const json_t *variables);

/* A new string: as much of a text as fits on one line of a table. */
json_t *redaction_one_line(const char *text);

/* A new array of an object's names, or NULL if it has none. */
json_t *redaction_names(const json_t *object);
