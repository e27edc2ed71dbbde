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
    case TENANT:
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

static void set_field(const struct column *column, void *field, int64_t number, const char *stored)
{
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
    case TENANT:
        text_copy(field, column->size, *text ? text : DEFAULT_TENANT);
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

void column_read(sqlite3_stmt *statement, int at, const struct column *column, void *field)
{
    int64_t number = sqlite3_column_int64(statement, at);
    set_field(column, field, number, (const char *)sqlite3_column_text(statement, at));
}

/* NULL for a field that is unset. */
static json_t *export_field(enum field_type type, const void *field)
{
    switch (type) {
    case BOOL:
        return json_boolean(*(const bool *)field);
    case UNSIGNED:
        return json_integer(*(const unsigned *)field);
    case INT64:
        return json_integer(*(const int64_t *)field);
    case CHARS:
        return json_text(field);
    case TENANT:
        return text_equal(field, DEFAULT_TENANT) ? NULL : json_text(field);
    case STRING:
        return *(char *const *)field ? json_text(*(char *const *)field) : NULL;
    case JSON:
        return json_incref(*(json_t *const *)field);
    case RESIDENCY:
        return json_string(residency_name(*(const enum residency *)field));
    case END_REASON:
        return json_string(end_reason_name(*(const enum end_reason *)field));
    }
    return NULL;
}

json_t *columns_export(const struct column *columns, const void *record)
{
    json_t *object = json_object();
    for (const struct column *column = columns; column->name; column++)
        json_object_set_new(object, column->name,
                            export_field(column->type, (const char *)record + column->offset));
    return object;
}

void columns_import(const struct column *columns, const json_t *object, void *record)
{
    for (const struct column *column = columns; column->name; column++) {
        json_t *value = json_object_get(object, column->name);
        void *field = (char *)record + column->offset;
        if (column->type == JSON)
            *(json_t **)field = json_incref(value);
        else
            set_field(column, field, json_is_true(value) ? 1 : json_integer_value(value),
                      json_string_value(value));
    }
}
