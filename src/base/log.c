#include "base/log.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/trace.h"

static _Atomic enum log_level least = LOG_LEVEL_INFO;
static _Atomic enum log_format style = LOG_FORMAT_TEXT;

void log_configure(struct log_options options)
{
    least = options.level;
    style = options.format;
}

struct log_options log_configuration(void)
{
    return (struct log_options){ least, style };
}

static void append_escaped(struct buffer *line, const char *text, bool as_json)
{
    while (*text) {
        const unsigned char *end = (const unsigned char *)text;
        while (*end >= ' ' && *end != 0x7f && !(as_json && (*end == '"' || *end == '\\')))
            end++;
        size_t len = (const char *)end - text;
        if (as_json)
            text_append_utf8(line, text, len);
        else
            buffer_append(line, text, len);
        if (*end == '"' || *end == '\\')
            buffer_printf(line, "\\%c", *end);
        else if (*end)
            buffer_printf(line, as_json ? "\\u%04x" : "\\x%02x", *end);
        text += len + (*end != '\0');
    }
}

static void append_fields(struct buffer *line, const struct log_field *fields, bool as_json)
{
    for (const struct log_field *field = fields; field && field->name; field++) {
        if (!field->text || !*field->text)
            continue;
        const char *quote = as_json && !field->is_number ? "\"" : "";
        buffer_printf(line, as_json ? ",\"%s\":%s" : " %s=%s", field->name, quote);
        append_escaped(line, field->text, as_json);
        buffer_append_text(line, quote);
    }
}

static void append_request(struct buffer *line, bool as_json)
{
    char trace_id[2 * TRACE_ID_BYTES + 1] = "";
    if (trace_current.continued || trace_current.sampled)
        text_hex(trace_id, trace_current.id, TRACE_ID_BYTES);
    const struct log_field fields[] = {
        { "requestID", trace_current.request_id },
        { "traceID", trace_id },
        { 0 },
    };
    append_fields(line, fields, as_json);
}

void log_fields(enum log_level level, const char *message, const struct log_field *fields)
{
    static const char *const names[] = { "debug", "info", "warn", "error" };
    if (level < least)
        return;

    bool as_json = style == LOG_FORMAT_JSON;
    char now[RFC3339_SIZE];
    AUTO_BUFFER struct buffer line = { 0 };
    buffer_printf(&line, as_json ? "{\"time\":\"%s\",\"level\":\"%s\",\"message\":\"" : "%s %-5s ",
                  clock_format(clock_wall(), now), names[level]);
    append_escaped(&line, message, as_json);
    buffer_append_text(&line, as_json ? "\"" : "");
    append_fields(&line, fields, as_json);
    append_request(&line, as_json);
    buffer_append_text(&line, as_json ? "}\n" : "\n");
    write_all(STDERR_FILENO, line.data, line.len);
}

void log_write(enum log_level level, const char *format, ...)
{
    if (level < least)
        return;
    char text[2048];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof(text), format, args);
    va_end(args);
    log_fields(level, text, NULL);
}
