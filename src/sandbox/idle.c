/*
 * Whatever a client does *stirs* a sandbox. Once it has been left alone for idle.park_after, its
 * agent is asked what goes on, without the turn, so that no request waits for the answer. A guest
 * at rest can be set going only from outside, so the answer holds until the next stir, and the
 * sandbox is parked if there has been none by the time that the turn is taken.
 *
 * A guest that is busy is asked again after half as long as it has been left alone, up to a limit.
 */
#include "sandbox/idle.h"

#include "base/log.h"
#include "sandbox/errand.h"
#include "sandbox/internal.h"

#define RULE_KEY "ramet.idle"

#define NAP_THREADS 8
#define ANSWER_PATIENCE (5 * SECOND)
#define SHORTEST_INTERVAL (20 * MILLISECOND)
#define LONGEST_INTERVAL (30 * SECOND)

/* When memory is short: for the next call of a client that is at work, and between two questions.
 */
#define HURRIED_SILENCE (100 * MILLISECOND)
#define HURRIED_INTERVAL (1 * SECOND)

/* A quiet CPU, for IDLE_ALWAYS: at most this share of one, over a span of time. */
#define QUIET_PERCENT 10
#define QUIET_SPAN (500 * MILLISECOND)

static const char *const rule_names[] = {
    [IDLE_AUTO] = "auto",
    [IDLE_ALWAYS] = "always",
    [IDLE_NEVER] = "never",
};

static bool find_rule(const json_t *metadata, enum idle_rule *out)
{
    const char *name = json_get_text(metadata, RULE_KEY, rule_names[IDLE_AUTO]);
    for (*out = 0; *out < ARRAY_LEN(rule_names); ++*out) {
        if (text_equal(name, rule_names[*out]))
            return true;
    }
    return false;
}

int idle_check_metadata(const json_t *metadata, struct error *err)
{
    enum idle_rule rule;
    if (find_rule(metadata, &rule))
        return 0;
    return error_set(err, ERROR_INVALID,
                     "the metadata \"" RULE_KEY "\" must be auto, always or never, not \"%.200s\"",
                     json_get_text(metadata, RULE_KEY, ""));
}

/* An older server took any value. */
enum idle_rule idle_rule_of(const struct sandbox_record *record)
{
    enum idle_rule rule;
    return find_rule(record->options.metadata, &rule) ? rule : IDLE_AUTO;
}

const char *idle_rule_name(enum idle_rule rule)
{
    return rule_names[rule];
}

const char *vigil_reason_name(enum vigil_reason reason)
{
    static const char *const names[] = {
        [VIGIL_RULE] = "rule",     [VIGIL_CLIENT] = "client", [VIGIL_PROCESS] = "process",
        [VIGIL_DISK] = "disk",     [VIGIL_TIMER] = "timer",   [VIGIL_CONNECTION] = "connection",
        [VIGIL_OUTPUT] = "output", [VIGIL_CPU] = "cpu",       [VIGIL_OLD_AGENT] = "old_agent",
        [VIGIL_FAULT] = "fault",
    };
    return names[reason];
}

struct vigil idle_vigil(struct sandbox *sandbox)
{
    LOCK(&sandbox->lock);
    if (idle_rule_of(&sandbox->record) == IDLE_NEVER)
        return (struct vigil){ VIGIL_RULE };
    return sandbox->idle.vigil.reason ? sandbox->idle.vigil : (struct vigil){ VIGIL_CLIENT };
}

int64_t idle_ration_ends(const struct sandbox *sandbox)
{
    const struct fleet_config *config = &sandbox->fleet->config;
    if (!sandbox->record.tier)
        return NEVER;
    return sandbox->idle.stirred_at + (sandbox->record.tier == TIER_GVISOR
                                           ? config->cascade.gvisor_store_after
                                           : config->cascade.store_after);
}

void idle_stir(struct sandbox *sandbox)
{
    struct idleness *idle = &sandbox->idle;
    idle->stirs++;
    idle->stirred_at = clock_now();
    const struct fleet_config *config = &sandbox->fleet->config;
    int64_t wait = sandbox_is_spilled(sandbox) ? config->suspend_after : config->park_after;
    idle->ask_at = MIN(idle->stirred_at + wait, idle_ration_ends(sandbox));
    idle->vigil = (struct vigil){ VIGIL_NONE };
    idle->timing = idle->summoned = false;
}

/* What one look at a guest has found. */
struct look {
    enum idle_rule rule;
    unsigned stirs;
    struct guest *guest;
    bool timing; /* its CPU, since `earlier` */
    struct usage earlier;

    struct vigil vigil;
    unsigned activity;
    struct usage usage; /* unless there is a reason to stay awake */
};

static struct vigil judge(enum idle_rule rule, const struct message *reply)
{
    static const struct {
        enum activity activity;
        enum vigil_reason reason;
        bool under_always;
    } reasons[] = {
        { ACTIVITY_PROCESS, VIGIL_PROCESS, true }, { ACTIVITY_DISK, VIGIL_DISK, true },
        { ACTIVITY_TIMER, VIGIL_TIMER, false },    { ACTIVITY_CONNECTION, VIGIL_CONNECTION, false },
        { ACTIVITY_OUTPUT, VIGIL_OUTPUT, true },
    };
    uint64_t activity = message_number(reply, FIELD_ACTIVITY, 0);
    for (size_t i = 0; i < ARRAY_LEN(reasons); i++) {
        if (!(activity & reasons[i].activity) || (rule == IDLE_ALWAYS && !reasons[i].under_always))
            continue;
        struct vigil vigil = { reasons[i].reason };
        if (vigil.reason != VIGIL_OUTPUT) {
            vigil.pid = message_number(reply, FIELD_PID, 0) & INT32_MAX;
            TEXT_COPY(vigil.command, message_text(reply, FIELD_COMMAND, ""));
        }
        return vigil;
    }
    return (struct vigil){ VIGIL_NONE };
}

static int ask_agent(struct look *look, int64_t deadline, struct error *err)
{
    AUTO_ERRAND struct errand errand;
    errand_begin(&errand, look->guest, -1, REQUEST_ACTIVITY);
    errand.deadline = deadline;
    struct message reply;
    if (errand_ask(&errand, REPLY_ACTIVITY, &reply, err) < 0)
        return -1;
    look->activity = message_number(&reply, FIELD_ACTIVITY, 0);
    look->vigil = judge(look->rule, &reply);
    return 0;
}

bool idle_is_at_rest(struct guest *guest, int64_t deadline)
{
    struct look look = { .rule = IDLE_AUTO, .guest = guest };
    return ask_agent(&look, deadline, &(struct error){ 0 }) == 0 && !look.vigil.reason;
}

/* The channel is looked at twice: a request must not overtake the question, nor output stay unread.
 */
static int examine(struct look *look, struct error *err)
{
    struct channel *channel = guest_channel(look->guest);
    int64_t deadline = deadline_in(ANSWER_PATIENCE);
    look->vigil.reason = VIGIL_OUTPUT;
    if (channel_is_drained(channel) && ask_agent(look, deadline, err) < 0)
        return -1;
    if (look->vigil.reason)
        return 0;
    if (usage_sample(look->guest, deadline, &look->usage, err) < 0)
        return -1;

    double load = usage_cpu_percent(&look->earlier, &look->usage) * (double)look->usage.cpu_count;
    if (!channel_is_drained(channel))
        look->vigil.reason = VIGIL_OUTPUT;
    else if (look->timing && load > QUIET_PERCENT)
        look->vigil.reason = VIGIL_CPU;
    return 0;
}

static bool is_summoned(const struct sandbox *sandbox)
{
    return sandbox->idle.summoned && !sandbox->record.paused &&
           sandbox->record.residency != RESIDENCY_RUNNING;
}

static bool may_be_asked(const struct sandbox *sandbox)
{
    return sandbox->record.residency == RESIDENCY_RUNNING && !sandbox->busy && !sandbox->lost &&
           !sandbox->idle.callers && !sandbox->idle.asking &&
           idle_rule_of(&sandbox->record) != IDLE_NEVER;
}

static void stay_awake(struct sandbox *sandbox, struct vigil vigil)
{
    struct idleness *idle = &sandbox->idle;
    int64_t interval = (clock_now() - idle->stirred_at) / 2;
    idle->vigil = vigil;
    idle->asked_at = clock_now();
    idle->ask_at = vigil.reason == VIGIL_OLD_AGENT
                       ? NEVER
                       : deadline_in(MIN(MAX(interval, SHORTEST_INTERVAL), LONGEST_INTERVAL));
}

/* Packets are listened for from before the CPU is timed, so that none is half dealt with. */
static bool begin_look(struct sandbox *sandbox, struct look *out)
{
    struct idleness *idle = &sandbox->idle;
    LOCK(&sandbox->lock);
    if (!may_be_asked(sandbox) || clock_now() < idle->ask_at) {
        idle_plan(sandbox);
        return false;
    }
    *out = (struct look){ idle_rule_of(&sandbox->record), idle->stirs, NULL, idle->timing,
                          idle->usage };
    struct error err;
    if (out->rule == IDLE_ALWAYS && !idle->timing && sandbox->vm->link &&
        doorbell_arm(sandbox->fleet->doorbell, sandbox->vm->link, sandbox->record.id, &err) < 0) {
        log_warn("sandbox %s stays awake: %s", sandbox->record.id, err.message);
        stay_awake(sandbox, (struct vigil){ VIGIL_FAULT });
        idle_plan(sandbox);
        return false;
    }
    out->guest = guest_hold(sandbox->guest);
    idle->asking = true;
    idle->timing = false;
    return true;
}

/* Takes the turn, and says so, if the sandbox is to sleep. */
static bool end_look(struct sandbox *sandbox, const struct look *look)
{
    struct idleness *idle = &sandbox->idle;
    LOCK(&sandbox->lock);
    idle->asking = false;
    if (!may_be_asked(sandbox) || idle->stirs != look->stirs) {
        /* Whoever has come between plans the next look. */
    } else if (look->vigil.reason) {
        stay_awake(sandbox, look->vigil);
    } else if (look->rule == IDLE_ALWAYS && !look->timing) {
        idle->usage = look->usage;
        idle->timing = true;
        idle->ask_at = deadline_in(QUIET_SPAN);
    } else {
        idle->usage = look->usage;
        idle->connected = look->activity & ACTIVITY_CONNECTION;
        turn_seize(sandbox, "sleep");
        return true;
    }
    idle_plan(sandbox);
    return false;
}

static void try_to_sleep(struct sandbox *sandbox)
{
    struct error err;
    struct look look;
    if (!begin_look(sandbox, &look))
        return;
    if (examine(&look, &err) < 0)
        look.vigil.reason = err.kind == ERROR_UNSUPPORTED ? VIGIL_OLD_AGENT : VIGIL_FAULT;
    guest_release(look.guest);
    if (!end_look(sandbox, &look))
        return;

    AUTO_TURN struct sandbox *turn = sandbox;
    if (lifecycle_sleep(sandbox, false, &err) == 0 || sandbox->doomed)
        return;
    log_warn("sandbox %s stays awake: %s", sandbox->record.id, err.message);
    LOCK(&sandbox->lock);
    stay_awake(sandbox, (struct vigil){ VIGIL_FAULT });
    sandbox->idle.ask_at = deadline_in(LONGEST_INTERVAL);
}

static bool take_summons(struct sandbox *sandbox)
{
    LOCK(&sandbox->lock);
    if (!is_summoned(sandbox))
        return false;
    sandbox->idle.summoned = false;
    return true;
}

static void attend(void *fleet, const char *id)
{
    struct error err;
    AUTO_SANDBOX struct sandbox *sandbox = fleet_find(fleet, id);
    if (!sandbox)
        return;
    if (!take_summons(sandbox))
        try_to_sleep(sandbox);
    else if (sandbox_wake(sandbox, &err) < 0 && !sandbox->fleet->halted)
        log_warn("a packet has come for sandbox %s: %s", id, err.message);
}

void idle_plan(struct sandbox *sandbox)
{
    if (!sandbox->enrolled || sandbox->busy || sandbox->record.residency == RESIDENCY_ENDED)
        return;
    int64_t due = is_summoned(sandbox) ? 0 : may_be_asked(sandbox) ? sandbox->idle.ask_at : NEVER;
    if (due != NEVER)
        agenda_add(sandbox->fleet->naps, sandbox->record.id, attend, due);
}

void idle_hurry(struct sandbox *sandbox)
{
    struct idleness *idle = &sandbox->idle;
    LOCK(&sandbox->lock);
    if (idle->timing || idle->vigil.reason == VIGIL_OLD_AGENT)
        return;
    int64_t due =
        idle->vigil.reason ? idle->asked_at + HURRIED_INTERVAL : idle->stirred_at + HURRIED_SILENCE;
    idle->ask_at = MIN(idle->ask_at, due);
    idle_plan(sandbox);
}

static void hear_packet(void *fleet, const char *id)
{
    AUTO_SANDBOX struct sandbox *sandbox = fleet_find(fleet, id);
    if (!sandbox)
        return;
    LOCK(&sandbox->lock);
    idle_stir(sandbox);
    sandbox->idle.summoned = sandbox->busy || sandbox->record.residency != RESIDENCY_RUNNING;
    idle_plan(sandbox);
}

int idle_start(struct fleet *fleet, struct error *err)
{
    if (!(fleet->doorbell = doorbell_open(hear_packet, fleet, err)))
        return -1;
    if (agenda_start(fleet->naps, "naps", NAP_THREADS, err) < 0)
        return -1;
    return agenda_add_relief(fleet->naps, err);
}

void idle_stop(struct fleet *fleet)
{
    agenda_stop(fleet->naps);
    doorbell_close(fleet->doorbell);
}
