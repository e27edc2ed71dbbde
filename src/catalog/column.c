#include "catalog/column.h"

#include "base/memory.h"
#include "base/text.h"
#include "catalog/records.h"

void column_bind(sqlite3_stmt *statement, int at, enum field_type type, const void *field)
{
    AUTO_BUFFER struct buffer dump = { 0 };
    const char *text = NULL;
    switch (type) {
    case BOOL:
        sqlite3_bind_int(statement, at, *(const bool *)field);
        return;
    case UNSIGNED:
        sqlite3_bind_int64(statement, at, *(const unsigned *)field);
        return;
    case INT64:
        sqlite3_bind_int64(statement, at, *(const int64_t *)field);
        return;
    case CHARS:
        text = field;
        break;
    case STRING:
        text = *(char *const *)field;
        break;
    case JSON:
        json_append(&dump, *(json_t *const *)field);
        text = dump.len ? buffer_text(&dump) : NULL;
        break;
    case RESIDENCY:
        text = residency_name(*(const enum residency *)field);
        break;
    case END_REASON:
        text = end_reason_name(*(const enum end_reason *)field);
        break;
    }
    sqlite3_bind_text(statement, at, text, -1, SQLITE_TRANSIENT);
}

void column_read(sqlite3_stmt *statement, int at, const struct column *column, void *field)
{
    int64_t number = sqlite3_column_int64(statement, at);
    const char *stored = (const char *)sqlite3_column_text(statement, at);
    const char *text = stored ?: "";
    switch (column->type) {
    case BOOL:
        *(bool *)field = number;
        break;
    case UNSIGNED:
        *(unsigned *)field = number;
        break;
    case INT64:
        *(int64_t *)field = number;
        break;
    case CHARS:
        text_copy(field, column->size, text);
        break;
    case STRING:
        *(char **)field = stored ? xstrdup(text) : NULL;
        break;
    case JSON:
        *(json_t **)field = stored ? json_loads(text, 0, NULL) : NULL;
        break;
    case RESIDENCY:
        for (enum residency each = 0; each <= RESIDENCY_ENDED; each++) {
            if (text_equal(text, residency_name(each)))
                *(enum residency *)field = each;
        }
        break;
    case END_REASON:
        for (enum end_reason each = 0; each <= END_HOST_FAULT; each++) {
            if (text_equal(text, end_reason_name(each)))
                *(enum end_reason *)field = each;
        }
        break;
    }
}
