/*
 * What the server and a worker of wasm/worker/ say to each other, on the worker's descriptor 0.
 * Each order gets one reply. Both are a head and then two parts.
 */
#pragma once

#include <stdint.h>

/* Assets can be older than the program. Change it with anything here, or in how run() is called. */
#define WASM_MAGIC 0x31305752 /* "RW01" */

#define WASM_PROGRAM "/usr/bin/ramet-wasm"
#define WASM_IMAGE_FD 3

/* The exit status of a worker whose order has used up its time. */
#define WASM_OUT_OF_TIME 3

enum wasm_kind {
    WASM_PREPARE, /* the drivers; the answer is the image of Python's memory */
    WASM_RUN,     /* a request and a state; the answer is events and a change */
    WASM_ANSWER,
    WASM_GIVE_UP, /* why */
};

struct wasm_head {
    uint32_t magic;
    uint32_t kind;
    uint32_t sizes[2];
    /* An order's limits. */
    uint32_t memory;
    uint32_t milliseconds;
};
