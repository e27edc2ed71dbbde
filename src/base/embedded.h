/* Files that are compiled into the program. scripts/embed writes a table of them. */
#pragma once

#include <stddef.h>

/* A table ends with a zeroed row. */
struct embedded_file {
    const char *name;
    size_t size;
    const char *bytes; /* followed by a NUL */
};

/* NULL if the table has no such file. */
const struct embedded_file *embedded_find(const struct embedded_file *table, const char *name);
