/*
 * What has happened to a sandbox, and what it has used. Nothing here wakes one or runs by itself.
 * Changes of state and samples are held in memory; the rest comes from the record and the spools.
 */
#pragma once

#include "sandbox/events.h"
#include "sandbox/sandbox.h"
#include "sandbox/usage.h"

/* For each sandbox. Past them the oldest goes. */
#define HISTORY_CHANGE_LIMIT 256
#define HISTORY_SAMPLE_LIMIT 300

/* It has no room for text, so a log cannot leak a command's arguments or variables. */
struct history_event {
    int64_t time; /* on the wall clock */
    int64_t value;
    uint32_t pid; /* 0 unless it is about a process */
    enum happening kind;
};

/* Without the sandbox's lock. The fleet's observers are told too. */
void history_note(struct sandbox *sandbox, enum happening kind, int64_t value);

/* Fills out with events, the oldest first. Of a sandbox that has ended, there are only two. */
int history_events(struct fleet *fleet, const struct sandbox_record *record, struct buffer *out,
                   struct error *err);

struct history_sample {
    int64_t time;
    double cpu_percent; /* since the sample before */
    struct usage usage;
};

/*
 * Gives 1 and a sample that is not kept. A sandbox that sleeps uses what it did as it fell asleep,
 * and no CPU. Gives 0 if it is paused or has ended, or this server did not see it fall asleep.
 */
int history_sample_now(struct sandbox *sandbox, struct history_sample *out, struct error *err);

/* Takes a sample if there is one to be had and this second has none, then fills out with all. */
void history_samples(struct sandbox *sandbox, struct buffer *out);
