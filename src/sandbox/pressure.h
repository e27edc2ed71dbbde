/* Keeps the guests within the node's memory by storing some, and brings back those with work. */
#pragma once

#include "sandbox/fleet.h"

struct pressure;

struct pressure *pressure_new(struct fleet *fleet);
int pressure_start(struct pressure *pressure, struct error *err);

/* Stops the fleet's admission too. Call it once. */
void pressure_stop(struct pressure *pressure);
void pressure_free(struct pressure *pressure);

/* The memory that all guests may use. */
int64_t pressure_budget(const struct pressure *pressure);

struct pressure_reading {
    int64_t room; /* what guests may still take */
    unsigned cpus;
    unsigned runnable; /* the host's threads, smoothed */
};

/* The latest, which is at most a second old. */
struct pressure_reading pressure_read(struct pressure *pressure);

/* With the sandbox's lock held, after each turn: notes whether it holds memory, or waits for it. */
void pressure_plan(struct pressure *pressure, struct sandbox *sandbox);

/* Before the fleet lets go of it. */
void pressure_forget(struct pressure *pressure, struct sandbox *sandbox);
