/*
 * Python's memory once it has started and imported the drivers: a sealed file in RAM, which every
 * worker maps privately. It is made on first use, so the assets do not depend on the drivers.
 */
#pragma once

#include <pthread.h>
#include <sys/stat.h>

#include "cascade/wasm_worker.h"

/* Zeroed, but for an fd of -1, it is not made yet. */
struct wasm_image {
    pthread_mutex_t lock; /* held while it is made */
    int fd;
    struct stat source; /* of the assets that it is from; it fits no other module */
    int64_t retry_at;
    struct error failure;
};

/* Starts a worker on it. First it is made, if it has not been or the assets have changed. */
int wasm_image_start_worker(struct wasm_image *image, const struct wasm_config *config,
                            struct wasm_worker *out, struct error *err);
