/*
 * The queue of everything that is about to start a guest. It is served by rank, and within a rank
 * in the order of arrival, as far as memory and CPUs allow. Safe from any thread.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <sys/queue.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/thread.h"

/* What a guest is taken to need at first: its VMM, and the pages of its first requests. */
#define START_COST ((int64_t)(48 * MiB))

/* For one that could go to another node: time enough to make room by storing those that sleep. */
#define IMPATIENT_WAIT (500 * MILLISECOND)

struct admission;

enum rank {
    RANK_WAKE,   /* a client waits for a sandbox that it has */
    RANK_RETURN, /* a guest that was stored in the middle of its work */
    RANK_CREATE, /* the only one that can be refused */
    RANK_COUNT,
};

/* Fill in the first four members, and zero the rest. */
struct ticket {
    enum rank rank;
    int64_t size;
    int64_t deadline;          /* of a create */
    const atomic_bool *doomed; /* NULL, or the flag of a sandbox that may be killed meanwhile */

    struct admission *admission;
    TAILQ_ENTRY(ticket) link;
    pthread_cond_t called;
    int64_t admitted_at;
};

/* Admits nobody before the first admission_update(). */
struct admission *admission_new(void);
void admission_free(struct admission *admission);

/* Waits for its turn. A create that finds no room by its deadline is ERROR_EXHAUSTED. */
int admission_enter(struct admission *admission, struct ticket *ticket, struct error *err);

/* Whether an error is that one, and not a quota's, which another node would give too. */
bool admission_refused(const struct error *err);

/* Whether only the queue could hold a ticket up. It takes nothing. */
bool admission_has_room(struct admission *admission, const struct ticket *ticket);

/* The start is over. A ticket that was not admitted is fine. */
void admission_leave(struct ticket *ticket);

#define AUTO_TICKET __attribute__((cleanup(admission_leave)))

struct queue_length {
    size_t waiting[RANK_COUNT];
    size_t starting;
};

struct queue_length admission_count(struct admission *admission);

/* From now on every wait fails. */
void admission_stop(struct admission *admission);

/* The rest is for the thread that watches the host. */

struct capacity {
    int64_t room;    /* the memory that guests may still take; negative if they have too much */
    unsigned starts; /* at one time */
    bool overloaded; /* the CPUs have more than enough to do */
    bool vacant;     /* no sandbox holds memory, so waiting would free none */
};

/* The memory that is lacking, or if negative, that is left over. */
struct shortage {
    int64_t firm;   /* for the guests that there are */
    int64_t total;  /* for new ones too */
    bool has_wakes; /* a client is waiting */
    bool has_queue;
};

struct shortage admission_update(struct admission *admission, const struct capacity *capacity);

/* Returns at the deadline, at a nudge, or when someone begins to wait; false once it is stopped. */
bool admission_await_news(struct admission *admission, int64_t deadline);
void admission_nudge(struct admission *admission);
