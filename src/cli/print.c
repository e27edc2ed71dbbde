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
