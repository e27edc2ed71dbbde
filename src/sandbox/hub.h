/* One request to the hub, the process in a guest that keeps its contexts (drivers/hub.py). */
#pragma once

#include "sandbox/errand.h"
#include "sandbox/visit.h"

/* Snapshots hold old hubs, which refuse a request of a later version and name their own. */
#define HUB_VERSION 1

/* `KIND LENGTH\n`, then the bytes. */
struct hub_frame {
    char kind[16];
    const char *data;
    size_t len;
};

/*
 * Gives the size of the first frame, or 0 until all of it has come. One that is malformed, or that
 * announces more than limit, is a failure at once.
 */
ssize_t hub_frame_parse(const void *data, size_t len, size_t limit, struct hub_frame *out,
                        struct error *err);

struct hub_request {
    const char *kind;
    json_t *fields;             /* the reference is taken */
    const struct buffer *cargo; /* may be NULL */
};

/*
 * Wakes the guest, starts its hub if none runs, and sends the request. The end of the errand, or of
 * the host's direction, withdraws it. errand_end() is due after a failure too.
 */
int hub_ask(const struct visit *visit, struct hub_request request, struct errand *out,
            struct error *err);

/*
 * Gives 1 with the next frame, which lasts until the next call, or 0 at the end. A refusal is a
 * failure. After ERROR_TIMEOUT, or a client's hang-up, it may be called again.
 */
int hub_next(struct errand *errand, size_t limit, int64_t deadline, struct hub_frame *out,
             struct error *err);
