/* The machine that QEMU is asked for. A snapshot restores only into the machine that it came from.
 */
#pragma once

#include "runtime/vmm.h"

/* Raise this with any change to the devices that an older snapshot cannot be loaded into. */
#define QEMU_DEVICE_LAYOUT "1"

/*
 * What QEMU inherits. It is also given the host's ends of its sockets, and never touches them: they
 * keep the sockets whole while no server runs, and the next server copies them from there.
 */
enum qemu_fd {
    QEMU_FD_MONITOR = VMM_STANDARD_FDS,
    QEMU_FD_MONITOR_HOST,
    QEMU_FD_CHANNEL,
    QEMU_FD_CHANNEL_HOST,
    QEMU_FD_TAP,
    QEMU_FD_DEVICES, /* a socket, from which an empty machine waits to read its device state */
    QEMU_FD_COUNT,
};

void qemu_command_build(struct strings *argv, const char *program, const struct platform *platform,
                        const struct machine_spec *spec);
