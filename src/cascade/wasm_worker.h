/* One jailed process of the first tier, as the server sees it. What it says is hostile. */
#pragma once

#include "cascade/wasm.h"
#include "cascade/wasm_protocol.h"
#include "runtime/jail.h"

struct wasm_worker {
    struct jail jail;
    int socket;
};

struct wasm_order {
    enum wasm_kind kind;
    const struct buffer *parts[2];
    int64_t time;
    uint64_t memory;
    int client_fd;
};

/* With an image of -1, it takes one order to prepare one. Returns before the worker is ready. */
int wasm_worker_start(const struct wasm_config *config, const char *usr, int image,
                      struct wasm_worker *out, struct error *err);

/* Fills in a zeroed outcome, and says whether the worker can take another order. */
bool wasm_worker_ask(struct wasm_worker *worker, const struct wasm_order *order,
                     struct wasm_outcome *out);

void wasm_worker_end(struct wasm_worker *worker);

/* Makes the outcome WASM_REPEAT_HIGHER. */
void wasm_give_up(struct wasm_outcome *out, const char *format, ...) PRINTF_LIKE(2);
