/*
 * The cascade's first tier: CPython on Wasmtime, in jailed workers that each serve one tenant. It
 * is safe for any code. A run has no effect but its answer, so one that fails is repeated higher.
 */
#pragma once

#include <stdbool.h>

#include "base/buffer.h"
#include "base/error.h"

struct embedded_file;
struct jails;
struct wasm;

struct wasm_config {
    const char *assets;
    struct jails *jails;
    const struct embedded_file *drivers; /* pure.py, and what it imports */
    int64_t time;                        /* of CPU, for one run */
    uint64_t memory;                     /* that one run may allocate */
    unsigned workers;                    /* at most so many at once, for all tenants */
    int64_t idle;                        /* a worker ends after this long without a run */
};

struct wasm_cell {
    const char *tenant;
    /* The arguments of run() in drivers/pure.py. */
    const struct buffer *request;
    const struct buffer *state;
    int client_fd; /* a socket whose peer interrupts the run by hanging up, or -1 */
};

enum wasm_verdict {
    WASM_ANSWERED,
    WASM_REPEAT_HIGHER,
    WASM_INTERRUPTED,
};

/* The code that ran may have written any of this: check it as you would a guest's. */
struct wasm_outcome {
    enum wasm_verdict verdict;
    struct buffer events; /* this and the change are empty unless it answered */
    struct buffer change;
    char reason[200]; /* for WASM_REPEAT_HIGHER, as printable text: "it ran for more than 1s" */
};

/* Fails, and names what is missing, if the assets lack this tier. It changes nothing. */
int wasm_check(const char *assets, struct error *err);

/* Starts nothing: Python is initialised by the first run that finds the assets there. */
struct wasm *wasm_open(const struct wasm_config *config);

/* Ends the workers. No run may be under way. */
void wasm_close(struct wasm *wasm);

/*
 * Safe from any thread. It cannot fail: with no assets, no free worker or a broken one, the verdict
 * is WASM_REPEAT_HIGHER, and the reason says so.
 */
void wasm_run(struct wasm *wasm, const struct wasm_cell *cell, struct wasm_outcome *out);

void wasm_outcome_free(struct wasm_outcome *outcome);

#define AUTO_WASM_OUTCOME __attribute__((cleanup(wasm_outcome_free)))
