#include "template/builds/journal.h"

#include "base/clock.h"
#include "base/memory.h"
#include "base/text.h"

#define LINE_LIMIT (2 * KiB)
#define TAIL_LIMIT (4 * KiB)

void journal_open(struct journal *journal, struct catalog *catalog)
{
    *journal = (struct journal){ .catalog = catalog };
    random_id(journal->next.log);
}

void journal_close(struct journal *journal)
{
    buffer_free(&journal->tail);
}

void journal_enter(struct journal *journal, const char *step)
{
    TEXT_COPY(journal->next.step, step);
    buffer_clear(&journal->tail);
}

/* A line that cannot be written leaves no gap, as clients count the lines that they have. */
void journal_note(struct journal *journal, enum log_level level, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    AUTO_FREE char *text = xvasprintf(format, arguments);
    va_end(arguments);

    struct build_line line = journal->next;
    line.time = clock_wall();
    line.level = level;
    line.text = text;
    struct error ignored; /* whatever else the build writes will meet the same fault */
    if (catalog_put_line(journal->catalog, &line, &ignored) == 0)
        journal->next.number++;
}

static void remember(struct buffer *tail, const char *text)
{
    buffer_printf(tail, "%s\n", text);
    while (tail->len > TAIL_LIMIT)
        buffer_consume(tail, strcspn(buffer_text(tail), "\n") + 1);
}

void journal_end(struct journal *journal, struct buffer *line)
{
    /* As a terminal would show it: a progress bar writes over itself. */
    size_t len = line->len;
    while (len > 0 && line->data[len - 1] == '\r')
        len--;
    if (len > 0) {
        AUTO_FREE char *whole = xstrndup(buffer_text(line), len);
        const char *overwritten = strrchr(whole, '\r');
        const char *text = overwritten ? overwritten + 1 : whole;
        remember(&journal->tail, text);

        bool was_full = journal->is_full;
        journal->output_size += strlen(text);
        journal->is_full =
            journal->next.number >= JOURNAL_LINE_LIMIT || journal->output_size > JOURNAL_SIZE_LIMIT;
        if (!journal->is_full)
            journal_note(journal, LOG_LEVEL_INFO, "%s", text);
        else if (!was_full)
            journal_note(journal, LOG_LEVEL_WARN, "The log is full, and keeps no more output");
    }
    buffer_clear(line);
}

void journal_output(struct journal *journal, struct buffer *line, const struct buffer *bytes)
{
    BUFFER_FOREACH (uint8_t, byte, bytes) {
        if (*byte == '\n' || line->len == LINE_LIMIT)
            journal_end(journal, line);
        if (*byte != '\n' && *byte != '\0')
            buffer_append(line, byte, 1);
    }
}
