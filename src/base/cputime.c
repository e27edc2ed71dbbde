#include "base/cputime.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/memory.h"

/* Among the fields of /proc/PID/stat that follow the name: utime, stime, cutime and cstime. */
#define FIRST_TIME 11
#define TIME_COUNT 4

static int64_t ticks_of(const char *pid)
{
    AUTO_FREE char *path = xasprintf("/proc/%s/stat", pid);
    AUTO_BUFFER struct buffer text = { 0 };
    AUTO_STRINGS struct strings fields = { 0 };
    file_read(AT_FDCWD, path, 4 * KiB, &text, &(struct error){ 0 });
    const char *after_name = strrchr(buffer_text(&text), ')');
    strings_split(&fields, after_name ? after_name + 1 : "", " ");
    int64_t ticks = 0;
    for (size_t i = FIRST_TIME; i < MIN(fields.count, FIRST_TIME + TIME_COUNT); i++)
        ticks += strtoll(fields.items[i], NULL, 10);
    return ticks;
}

int64_t cputime_of_processes(const struct strings *pids)
{
    int64_t ticks = 0;
    for (size_t i = 0; i < pids->count; i++) {
        if (text_to_u64(pids->items[i], INT32_MAX, &(uint64_t){ 0 }))
            ticks += ticks_of(pids->items[i]);
    }
    return ticks * (SECOND / sysconf(_SC_CLK_TCK));
}
