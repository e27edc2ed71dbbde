/* A build's log as it is written, line by line into the catalog. One thread at a time. */
#pragma once

#include "catalog/catalog.h"

/* Of commands' output. Past either, only the journal's own lines are kept. */
#define JOURNAL_LINE_LIMIT 20000
#define JOURNAL_SIZE_LIMIT (4 * MiB)

struct journal {
    struct catalog *catalog;
    struct build_line next; /* without its text */
    uint64_t output_size;
    bool is_full;
    struct buffer tail; /* the last lines of this step's output, kept or not */
};

/* Starts a new log. */
void journal_open(struct journal *journal, struct catalog *catalog);
void journal_close(struct journal *journal);

/* Names the step that the lines from now on belong to. */
void journal_enter(struct journal *journal, const char *step);

void journal_note(struct journal *journal, enum log_level level, const char *format, ...)
    PRINTF_LIKE(3);

/* Takes any bytes. Each stream has a buffer for its unfinished line, which journal_end() writes. */
void journal_output(struct journal *journal, struct buffer *line, const struct buffer *bytes);
void journal_end(struct journal *journal, struct buffer *line);
