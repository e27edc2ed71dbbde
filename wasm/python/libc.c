/* What stands in for parts of wasi-libc, by their names or through the linker's --wrap. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <time.h>
#include <wasi/api.h>
#include <wchar.h>

#include "hooks.h"

size_t __real_wcsftime(wchar_t *out, size_t size, const wchar_t *format, const struct tm *time);

/* This C library is musl's, which pads years and takes flags otherwise than glibc. */
size_t __wrap_wcsftime(wchar_t *out, size_t size, const wchar_t *format, const struct tm *time)
{
    int year = time->tm_year + 1900;
    if (year <= 1000 || year >= 9999)
        hook_differs("it formats a year that has not four digits");
    for (const wchar_t *at = format; (at = wcschr(at, '%')); at++) {
        bool unpadded = *++at == '-';
        at += unpadded;
        if (!*at || !wcschr(unpadded ? L"deHIjmMS" : L"%aAbBcdDeFGHIjmMpRSTuUVwWxXyY", *at)) {
            hook_differs("it formats a time with a rare directive");
            break;
        }
    }
    return __real_wcsftime(out, size, format, time);
}

struct tm *__real_gmtime_r(const time_t *time, struct tm *out);

struct tm *__wrap_gmtime_r(const time_t *time, struct tm *out)
{
    if (!__real_gmtime_r(time, out))
        return NULL;
    out->tm_zone = "GMT";
    return out;
}

time_t __real_mktime(struct tm *time);

time_t __wrap_mktime(struct tm *time)
{
    if (time->tm_isdst > 0)
        hook_differs("it asks for summer time in UTC");
    return __real_mktime(time);
}

/*
 * Python asks for these as it starts, and finds no descriptors and no environment. Every other
 * call of WASI but the clock and entropy is left undefined by the worker, and so traps.
 */
#define WASI(name) __imported_wasi_snapshot_preview1_##name

static int32_t no_descriptor(void)
{
    hook_differs("it needs an operating system");
    return __WASI_ERRNO_BADF;
}

/* The C library's own would say that every descriptor is open. */
int fcntl(int fd, int command, ...)
{
    errno = no_descriptor();
    return -1;
}

int32_t WASI(fd_prestat_get)(int32_t fd, void *out)
{
    return no_descriptor();
}

int32_t WASI(fd_fdstat_get)(int32_t fd, void *out)
{
    return no_descriptor();
}

int32_t WASI(fd_filestat_get)(int32_t fd, void *out)
{
    return no_descriptor();
}

int32_t WASI(environ_sizes_get)(size_t *count, size_t *size)
{
    *count = *size = 0;
    return 0;
}
