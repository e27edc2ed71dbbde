/*
 * What a file of this folder needs to keep a table. A table is a list of columns, each of which
 * names a field of a record, so one binder and one reader serve them all. publications.c is a short
 * example. Tables are made by the migrations in catalog.c.
 */
#pragma once

#include "catalog/catalog.h"
#include "catalog/column.h"

/* Must be static: it is prepared on first use, and known by its address from then on. */
struct query {
    /* If there are columns, '*' stands for their names and '#' for one parameter for each. */
    const char *text;
    const struct column *columns;
};

/* The value of a parameter: the text, or if that is NULL the number. */
struct argument {
    const char *text;
    int64_t number;
};

#define ARGUMENTS(...) ((const struct argument[]){ __VA_ARGS__ })
#define NO_ARGUMENTS NULL

/* Runs a statement that gives no rows. */
int query_run(struct catalog *catalog, const struct query *query, const struct argument *arguments,
              struct error *err);

/* The same, where its parameters are the leading columns of a record. */
int query_write(struct catalog *catalog, const struct query *query, const void *record,
                struct error *err);

/* Reads the row that its one parameter names. With none, the noun is ERROR_NOT_FOUND. */
int query_get(struct catalog *catalog, const struct query *query, const char *noun, const char *id,
              void *out, struct error *err);

/* A query in progress. It holds the catalog's lock until it is closed. */
struct rows {
    struct catalog *catalog;
    const struct column *columns;
    sqlite3_stmt *statement;
};

struct rows rows_open(struct catalog *catalog, const struct query *query,
                      const struct argument *arguments);

/* Gives 1 and fills a zeroed record for a row, and 0 at the end. */
int rows_next(struct rows *rows, void *record, struct error *err);
void rows_close(struct rows *rows);

#define AUTO_ROWS __attribute__((cleanup(rows_close)))
