/* An agent that answers each request with whatever bytes a test has scripted. */
#pragma once

#include <stdatomic.h>

#include "base/thread.h"
#include "sandbox/guest.h"

struct script {
    struct buffer replies;
    atomic_size_t allowance; /* no more than this is written; the stream ends after the last byte */
    atomic_size_t written;   /* by the latest stream that plays it */
};

struct puppet {
    struct script *_Atomic script; /* for the requests that come from now on */
    atomic_size_t requests;
    atomic_bool hasty; /* it answers before a request has ended, as a dial needs */

    struct session *session; /* outlives its thread, as a guest outlives its VMM */
    struct part *parts;
    size_t part_count;
    int host_fd, guest_fd;
    pthread_t thread;
};

/* A zeroed puppet has never been connected. */
void puppet_connect(struct puppet *puppet, struct guest *guest);
void puppet_disconnect(struct puppet *puppet, struct guest *guest);
void puppet_free(struct puppet *puppet);
