/* What could wake a sleeping process, as the guest's kernel tells it. In doubt, there is one. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "base/buffer.h"

/* A sleep, a wait's time limit, an alarm, a timerfd or a POSIX timer that ends within a year. */
bool waits_any_timer(void);

enum time_limit {
    LIMIT_NONE,     /* that this can see */
    LIMIT_LISTED,   /* among those of waits_any_timer(), unless it is too far off */
    LIMIT_UNLISTED, /* a socket's or a terminal's own */
};

/* Of the system call that a thread sleeps in. */
enum time_limit waits_time_limit(pid_t process, pid_t thread);

/*
 * A socket that is open to the outside, or has bytes still to deliver, in the process's network
 * namespace. seen remembers the namespaces that have been looked at, which are then skipped.
 */
bool waits_any_connection(pid_t process, struct buffer *seen);

/* A read or write that a disk has yet to finish. Asynchronous ones keep no thread in disk wait. */
bool waits_any_disk_request(void);
