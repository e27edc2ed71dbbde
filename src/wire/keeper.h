/*
 * Between the server and a *keeper*: the first process of a gVisor sandbox's jail, which runs runsc
 * there. It is the agent's program, started as `--keep CPUS MEMORY RUNSC [FLAG]...`. It outlives
 * the server, so it alone knows whether the sandbox is stopped, and these numbers never change.
 */
#pragma once

#include <stdint.h>

#define KEEPER_OPTION "--keep"

/* The server puts runsc's config.json in the first, and a checkpoint's files lie in the second. */
#define KEEPER_BUNDLE "/tmp"
#define KEEPER_FILES "checkpoint"

/* It holds the server's ends too, for the next server. */
enum keeper_fd {
    KEEPER_FD_CONSOLE = 1,
    KEEPER_FD_MESSAGES,
    KEEPER_FD_ORDERS, /* SOCK_SEQPACKET */
    KEEPER_FD_ORDERS_HOST,
    KEEPER_FD_CHANNEL, /* the sandbox's standard input, which it writes to as well */
    KEEPER_FD_CHANNEL_HOST,
    KEEPER_FD_COUNT,
};

enum keeper_verb {
    KEEPER_CREATE,
    KEEPER_START,
    KEEPER_RESTORE,
    KEEPER_STOP, /* this and the next may be repeated */
    KEEPER_RUN,
    KEEPER_CHECKPOINT,
    KEEPER_PING,
};

/* It comes back as its answer. The cause of a failure is among the messages. */
struct keeper_order {
    uint64_t tag;
    uint32_t verb;
    uint32_t failed;
};

/* It ends with its sandbox, and tells how. */
enum keeper_status {
    KEEPER_GUEST_ENDED = 0,
    KEEPER_FAILED = 1,
    KEEPER_KERNEL_CRASHED = 2,
    KEEPER_KERNEL_KILLED = 3,
};
