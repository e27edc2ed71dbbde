/*
 * One line to standard error per call, with the id of the request that the thread works for.
 * Control characters are escaped, so text cannot forge one.
 */
#pragma once

#include <stdbool.h>

#include "base/macros.h"

enum log_level {
    LOG_LEVEL_DEBUG,
    LOG_LEVEL_INFO,
    LOG_LEVEL_WARN,
    LOG_LEVEL_ERROR,
};

enum log_format {
    LOG_FORMAT_TEXT,
    LOG_FORMAT_JSON,
};

/* The numbers of both are sent to a store that may be of another version. */
struct log_options {
    enum log_level level; /* lines below it are dropped */
    enum log_format format;
};

void log_configure(struct log_options options);
struct log_options log_configuration(void);

void log_write(enum log_level level, const char *format, ...) PRINTF_LIKE(2);

#define log_debug(...) log_write(LOG_LEVEL_DEBUG, __VA_ARGS__)
#define log_info(...) log_write(LOG_LEVEL_INFO, __VA_ARGS__)
#define log_warn(...) log_write(LOG_LEVEL_WARN, __VA_ARGS__)
#define log_error(...) log_write(LOG_LEVEL_ERROR, __VA_ARGS__)

/* One whose text is NULL or empty is left out. A list ends with a zeroed row. */
struct log_field {
    const char *name;
    const char *text;
    bool is_number;
};

void log_fields(enum log_level level, const char *message, const struct log_field *fields);
