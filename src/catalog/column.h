/* A column of a table, and the field of a record that it keeps. */
#pragma once

#include <stddef.h>

#include <jansson.h>
#include <sqlite3.h>

enum field_type {
    CHARS,
    STRING,
    JSON,
    BOOL,
    UNSIGNED,
    INT64,
    RESIDENCY,
    END_REASON,
    TENANT, /* CHARS, of which none means DEFAULT_TENANT */
};

struct column {
    const char *name;
    enum field_type type;
    size_t offset;
    size_t size;
};

#define COLUMN(record, name, type, field)                                             \
    {                                                                                 \
        name, type, offsetof(record, field), sizeof(__typeof__(((record *)0)->field)) \
    }

/* Parameters count from 1, and the columns of a row from 0. */
void column_bind(sqlite3_stmt *statement, int at, enum field_type type, const void *field);
void column_read(sqlite3_stmt *statement, int at, const struct column *column, void *field);

/* A whole record as a new object, and back. The columns end with one that has no name. */
json_t *columns_export(const struct column *columns, const void *record);
void columns_import(const struct column *columns, const json_t *object, void *record);
