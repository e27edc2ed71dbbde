#include "base/log.h"

#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/clock.h"
#include "base/file.h"

static enum log_level least = LOG_LEVEL_INFO;

void log_set_level(enum log_level level)
{
    least = level;
}

void log_write(enum log_level level, const char *format, ...)
{
    static const char *const names[] = { "debug", "info", "warn", "error" };
    if (level < least)
        return;

    char text[2048];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof(text), format, args);
    va_end(args);

    char now[RFC3339_SIZE];
    AUTO_BUFFER struct buffer line = { 0 };
    buffer_printf(&line, "%s %-5s ", clock_format(clock_wall(), now), names[level]);
    for (const unsigned char *c = (const unsigned char *)text; *c; c++) {
        if (*c < ' ' || *c == 0x7f)
            buffer_printf(&line, "\\x%02x", *c);
        else
            buffer_append(&line, c, 1);
    }
    buffer_append_text(&line, "\n");
    write_all(STDERR_FILENO, line.data, line.len);
}
