#include "base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

__attribute__((format(printf, 3, 0))) static void compose(struct error *err, const char *cause,
                                                          const char *format, va_list args)
{
    /* Built aside, because an argument may be the old message. */
    char text[sizeof(err->message)];
    vsnprintf(text, sizeof(text), format, args);
    if (cause) {
        strncat(text, ": ", sizeof(text) - strlen(text) - 1);
        strncat(text, cause, sizeof(text) - strlen(text) - 1);
    }
    memcpy(err->message, text, strlen(text) + 1);
}

void error_fill(struct error *err, enum error_kind kind, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    compose(err, NULL, format, args);
    va_end(args);
    err->kind = kind;
    err->errnum = 0;
}

void error_fill_system(struct error *err, int errnum, const char *format, ...)
{
    char scratch[128];
    va_list args;
    va_start(args, format);
    compose(err, strerror_r(errnum, scratch, sizeof(scratch)), format, args);
    va_end(args);
    err->kind = errnum == ENOSPC || errnum == EDQUOT ? ERROR_NO_SPACE : ERROR_INTERNAL;
    err->errnum = errnum;
}

void error_prefix(struct error *err, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    compose(err, err->message, format, args);
    va_end(args);
}
