/* Hears from the kernel's log which processes it kills for want of memory. */
#pragma once

#include <sys/types.h>

/* At boot. On a kernel with no log to read, nothing is ever heard. */
void oom_listen(void (*killed)(pid_t victim));

/* Hears now what the loop would later. A victim is logged before it can be reaped. */
void oom_catch_up(void);
