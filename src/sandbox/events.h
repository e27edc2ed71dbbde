/* Tells those who ask what happens to the fleet's sandboxes, as it happens. */
#pragma once

#include "sandbox/fleet.h"

enum happening {
    HAPPENED_CREATE,  /* the record of a fork's child names its parent */
    HAPPENED_PAUSE,   /* the value is 1 if its deadline did it */
    HAPPENED_RESUME,  /* the value is 1 if traffic did it */
    HAPPENED_TIMEOUT, /* the value is the new one, in seconds */
    HAPPENED_SNAPSHOT,
    HAPPENED_FORK, /* it was captured for one */
    HAPPENED_ROLLBACK,

    /* These are in a sandbox's history, and no observer is told of them. */
    HAPPENED_PROCESS_START,
    HAPPENED_PROCESS_EXIT, /* the value is the exit code */
    HAPPENED_PROCESS_KILL, /* the value is the signal */
    HAPPENED_PROCESS_LOSS,

    /* These are told, and are in no history. */
    HAPPENED_FOUND,  /* it is taken over as it is, from an earlier server or from the remote */
    HAPPENED_ARRIVE, /* likewise, from another node of the cluster */
    HAPPENED_LEAVE,  /* it is no longer this node's, and its record here says that it has ended */
    HAPPENED_WAKE,   /* its residency has become running */
    HAPPENED_PARK,
    HAPPENED_STORE,

    HAPPENED_END, /* the record has the reason */
};

struct sandbox_event {
    enum happening kind;
    const struct sandbox_record *record; /* afterwards; valid during the call */
    int64_t value;
    /*
     * Its residency as the observer last knew it, or RESIDENCY_ENDED if it is new to the observer.
     * So one less of `from` and one more of the record's residency keep a count right.
     */
    enum residency from;
};

/*
 * Runs on the thread that made the change, with no lock held but often with the sandbox's turn: it
 * must be quick, and call nothing of the fleet's. One sandbox's changes of residency come in order.
 */
typedef void observer_fn(void *context, const struct sandbox_event *event);

/*
 * Before fleet_start(). The observer is told at once of the sandboxes that fleet_open() took over,
 * and of the ends of those that it could not. The context must last until fleet_halt() has returned
 * and no request is in progress.
 */
void fleet_observe(struct fleet *fleet, observer_fn *observe, void *context);
