/* The work of PID 1, from the initramfs to a root that looks as it would in Docker. */
#pragma once

#include <stdbool.h>

#include "base/error.h"

/* Returns the descriptor that leads to the host: a port, or else a vsock that listens. */
int boot(bool *listens, struct error *err);

/* What is left of that in gVisor. It removes its own program, and takes its standard input. */
int boot_in_gvisor(const char *program, struct error *err);

/* Ends the machine without a kernel panic, whose trace would bury the console's last words. */
_Noreturn void boot_halt(void);
