#include "oom.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/text.h"
#include "loop.h"

/* All that the kernel's log holds, so that a flood of it cannot keep the agent here. */
#define RECORD_LIMIT 4096

static void hear(struct source *source);

static struct source kernel_log = { .fd = -1, .ready = hear };
static void (*on_kill)(pid_t victim);

static void hear(struct source *source)
{
    static char record[8 * KiB];
    for (int i = 0; i < RECORD_LIMIT; i++) {
        ssize_t len = read(source->fd, record, sizeof(record) - 1);
        if (len < 0 && errno != EPIPE) /* which stands for records that were overwritten */
            return;
        record[MAX(len, 0)] = '\0';
        uint64_t victim = text_figure(record, ": Killed process ");
        if (victim)
            on_kill((pid_t)victim);
    }
}

void oom_listen(void (*killed)(pid_t victim))
{
    on_kill = killed;
    kernel_log.fd = open("/dev/kmsg", O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    lseek(kernel_log.fd, 0, SEEK_END);
    source_wait_for(&kernel_log, EPOLLIN);
}

void oom_catch_up(void)
{
    hear(&kernel_log);
}
