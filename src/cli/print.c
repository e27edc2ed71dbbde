#include "cli/print.h"

#include <unistd.h>

#include "base/memory.h"

#define COLUMN_GAP 2

void print_line(FILE *out, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    AUTO_FREE char *text = xvasprintf(format, args);
    va_end(args);
    AUTO_BUFFER struct buffer visible = { 0 };
    text_append_visible(&visible, text);
    fprintf(out, "%s\n", buffer_text(&visible));
}

void print_failure(const struct error *err)
{
    print_line(stderr, "ramet: %s", err->message);
}

void print_json(const json_t *value)
{
    size_t layout = isatty(STDOUT_FILENO) ? JSON_INDENT(2) : JSON_COMPACT;
    json_dumpf(value, stdout, layout | JSON_ENSURE_ASCII | JSON_ENCODE_ANY);
    putchar('\n');
}

/* Widths are counted in bytes, so only the last column may hold more than ASCII. */
void print_table(const struct strings *cells, size_t columns)
{
    bool aligned = isatty(STDOUT_FILENO);
    AUTO_STRINGS struct strings shown = { 0 };
    AUTO_FREE size_t *widths = xcalloc(columns, sizeof(*widths));
    for (size_t i = aligned ? 0 : columns; i < cells->count; i++) {
        AUTO_BUFFER struct buffer cell = { 0 };
        text_append_visible(&cell, cells->items[i]);
        strings_add(&shown, buffer_text(&cell));
        widths[i % columns] = MAX(widths[i % columns], cell.len);
    }
    for (size_t i = 0; i < shown.count; i++) {
        size_t column = i % columns;
        if (column == columns - 1)
            printf("%s\n", shown.items[i]);
        else if (aligned)
            printf("%-*s", (int)widths[column] + COLUMN_GAP, shown.items[i]);
        else
            printf("%s\t", shown.items[i]);
    }
}

static void add_cell(struct strings *cells, const json_t *value, const struct heading *heading)
{
    AUTO_STRINGS struct strings path = { 0 };
    strings_split(&path, heading->field, ".");
    for (size_t i = 0; i < path.count; i++)
        value = json_object_get(value, path.items[i]);

    AUTO_BUFFER struct buffer text = { 0 };
    if (json_is_number(value))
        buffer_printf(&text, "%.0f%s", json_number_value(value), heading->unit ?: "");
    else if (json_is_boolean(value))
        buffer_append_text(&text, json_is_true(value) ? "true" : "false");
    else if (json_is_string(value))
        buffer_append_text(&text, json_string_value(value));
    for (size_t i = 0; i < json_array_size(value); i++)
        buffer_printf(&text, "%s%s", i ? "," : "",
                      json_string_value(json_array_get(value, i)) ?: "");
    strings_add(cells, text.len ? buffer_text(&text) : "-");
}

void print_rows(const json_t *rows, const struct heading *headings, size_t columns)
{
    AUTO_STRINGS struct strings cells = { 0 };
    for (size_t column = 0; column < columns; column++)
        strings_add(&cells, headings[column].title);
    for (size_t i = 0; i < json_array_size(rows) * columns; i++)
        add_cell(&cells, json_array_get(rows, i / columns), &headings[i % columns]);
    print_table(&cells, columns);
}
