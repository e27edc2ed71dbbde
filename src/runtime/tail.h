/*
 * The end of what a VMM has written to one of its descriptors. It is kept in memory that cannot
 * grow, needs no reader, and outlives both the server and the VMM. Safe from any thread.
 */
#pragma once

#include <pthread.h>

#include "base/buffer.h"
#include "base/error.h"

#define TAIL_SIZE (64 * KiB)

struct tail {
    int fd; /* -1 until it is opened; the VMM has a copy */
    pthread_mutex_t lock;
};

int tail_open(struct tail *tail, struct error *err);

/* Appends the last bytes, up to a limit of TAIL_SIZE or less, without NULs and carriage returns. */
void tail_read(struct tail *tail, size_t limit, struct buffer *out);

/* Makes room for more. It is due every second or so: a tail that has filled up takes no more. */
void tail_trim(struct tail *tail);
