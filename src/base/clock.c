#include "base/clock.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>

#include "base/macros.h"

static int64_t read_clock(clockid_t id)
{
    struct timespec now;
    clock_gettime(id, &now);
    return now.tv_sec * SECOND + now.tv_nsec;
}

int64_t clock_now(void)
{
    return read_clock(CLOCK_MONOTONIC);
}

int64_t clock_wall(void)
{
    return read_clock(CLOCK_REALTIME);
}

int deadline_poll_timeout(int64_t deadline)
{
    if (deadline == NEVER)
        return -1;
    int64_t left = deadline - clock_now();
    return left <= 0 ? 0 : (int)MIN(left / MILLISECOND + 1, INT_MAX);
}

struct timespec clock_timespec(int64_t time)
{
    return (struct timespec){ .tv_sec = time / SECOND, .tv_nsec = time % SECOND };
}

void clock_sleep(int64_t duration)
{
    struct timespec left = clock_timespec(duration);
    while (nanosleep(&left, &left) < 0 && errno == EINTR)
        continue;
}

char *clock_format(int64_t wall, char out[RFC3339_SIZE])
{
    struct timespec time = clock_timespec(MAX(wall, 0));
    struct tm parts;
    size_t len = strftime(out, RFC3339_SIZE, "%FT%T", gmtime_r(&time.tv_sec, &parts));
    snprintf(out + len, RFC3339_SIZE - len, ".%03dZ", (int)(time.tv_nsec / MILLISECOND));
    return out;
}

bool clock_parse(const char *text, int64_t *wall)
{
    struct tm fields = { 0 };
    const char *rest = strptime(text, "%Y-%m-%dT%H:%M:%S", &fields);
    if (!rest)
        return false;
    int64_t fraction = 0;
    if (*rest == '.') {
        rest++;
        for (int64_t unit = SECOND / 10; *rest >= '0' && *rest <= '9'; unit /= 10)
            fraction += (*rest++ - '0') * unit;
    }
    rest = strptime(rest, "%z", &fields);
    if (!rest || *rest)
        return false;
    int64_t offset = fields.tm_gmtoff;
    int64_t limit = INT64_MAX / SECOND - 1;
    int64_t seconds = timegm(&fields) - offset;
    *wall = MAX(-limit, MIN(seconds, limit)) * SECOND + fraction;
    return true;
}
