/* When a sandbox that is running, in E2B's sense, may be put to sleep. */
#pragma once

#include "sandbox/sandbox.h"

enum idle_rule {
    IDLE_AUTO,   /* only when that changes no result */
    IDLE_ALWAYS, /* whenever its clients are silent and its CPU is quiet */
    IDLE_NEVER,
};

/* Refuses a `ramet.idle` that names no rule. */
int idle_check_metadata(const json_t *metadata, struct error *err);
enum idle_rule idle_rule_of(const struct sandbox_record *record);
const char *idle_rule_name(enum idle_rule rule);

enum vigil_reason {
    VIGIL_NONE, /* it is asleep, paused or ended */
    VIGIL_RULE,
    VIGIL_CLIENT,
    VIGIL_PROCESS,
    VIGIL_DISK,
    VIGIL_TIMER,
    VIGIL_CONNECTION,
    VIGIL_OUTPUT,
    VIGIL_CPU,
    VIGIL_OLD_AGENT,
    VIGIL_FAULT,
};

/* What keeps a sandbox awake, as of the last look. */
struct vigil {
    enum vigil_reason reason;
    uint32_t pid;     /* in the guest; 0 if it names nobody */
    char command[16]; /* the guest's word for that process: any bytes */
};

/* The public name, or NULL for VIGIL_NONE. */
const char *vigil_reason_name(enum vigil_reason reason);

/* Of a sandbox that is awake. */
struct vigil idle_vigil(struct sandbox *sandbox);

/* Has it asked soon whether it may sleep, whatever idle.park_after says. */
void idle_hurry(struct sandbox *sandbox);
