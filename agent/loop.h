/* The agent's one event loop. With no timer set, it sleeps until a descriptor is ready. */
#pragma once

#include <stdbool.h>
#include <sys/epoll.h>
#include <sys/queue.h>

#include "base/error.h"

/* A descriptor, or -1, that the source owns. Fill in the first two members and zero the rest. */
struct source {
    int fd;
    void (*ready)(struct source *source);
    uint32_t events;
};

/* Fill in fire(), and `incidental` if no result depends on it, and zero the rest. */
struct timer {
    void (*fire)(struct timer *timer);
    bool incidental;
    bool set;
    int64_t deadline;
    LIST_ENTRY(timer) link;
};

int loop_init(struct error *err);

/* Waits, then calls the sources that are ready and the timers that are due, each at most once. */
void loop_turn(void);

/* Whether the next turn would not wait; and whether a timer that matters would end its wait. */
bool loop_has_work(void);
bool loop_has_timer(void);

/* Chooses the epoll events to wait for. With none, not even a hang-up is reported. */
void source_wait_for(struct source *source, uint32_t events);

/* Afterwards ready() is not called, so a callback may close and free any source. */
void source_close(struct source *source);

/* Fires once. A deadline of 0 is how long work goes on after everything else has had its turn. */
void timer_set(struct timer *timer, int64_t deadline);
void timer_cancel(struct timer *timer);
