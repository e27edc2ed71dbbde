/*
 * A look at each running guest, every second. It keeps the logs from filling, and finds a guest
 * that has halted with its VMM alive: nothing closes its channel, so only its console tells. Anyone
 * in the guest can write there, so the agent is asked before that is believed. It also keeps the
 * deadline of a greeting that nobody waits for.
 */
#include <stdio.h>

#include "sandbox/internal.h"
#include "wire/channel.h"

#define INTERVAL SECOND
#define ANSWER_PATIENCE (10 * SECOND)
#define GREETING_PATIENCE (40 * SECOND)
#define KEY_PREFIX "checkup "

static bool ignores_greeting(struct sandbox *sandbox)
{
    return clock_now() - sandbox->moved_at > GREETING_PATIENCE &&
           channel_owes_answer(guest_channel(sandbox->guest));
}

/* Gives a hold on its guest if that seems to have halted, and when the last turn began. */
static struct guest *find_suspect(struct sandbox *sandbox, int64_t *last_turn)
{
    LOCK(&sandbox->lock);
    if (sandbox->record.residency != RESIDENCY_RUNNING)
        return NULL;
    struct machine *machine = sandbox->vm->machine;
    *last_turn = sandbox->operation.since;
    bool looks_halted = machine->ops->check_up(machine);
    if (sandbox->busy || (!looks_halted && !ignores_greeting(sandbox)))
        return NULL;
    return guest_hold(sandbox->guest);
}

static bool is_silent(struct guest *guest)
{
    struct usage ignored;
    struct error err;
    return usage_sample(guest, deadline_in(ANSWER_PATIENCE), &ignored, &err) < 0;
}

static void uphold_policy(struct sandbox *sandbox)
{
    {
        LOCK(&sandbox->lock);
        if (sandbox->busy || spilled_check_policy(sandbox, &(struct error){ 0 }) == 0)
            return;
        turn_seize(sandbox, "pause");
    }
    AUTO_TURN struct sandbox *turn = sandbox;
    spilled_uphold_policy(sandbox);
}

static void check_up(void *fleet, const char *key)
{
    AUTO_SANDBOX struct sandbox *sandbox = fleet_find(fleet, text_after(key, KEY_PREFIX));
    if (!sandbox)
        return;
    uphold_policy(sandbox);
    int64_t last_turn = 0;
    struct guest *suspect = find_suspect(sandbox, &last_turn);
    bool halted = suspect && is_silent(suspect);
    guest_release(suspect);

    LOCK(&sandbox->lock);
    /* A turn meanwhile may have stopped the guest, which would explain its silence. */
    if (halted && sandbox->operation.since == last_turn) {
        sandbox->lost = true;
        upkeep_plan(sandbox);
    }
    checkup_plan(sandbox);
}

void checkup_plan(struct sandbox *sandbox)
{
    if (!sandbox->enrolled || sandbox->record.residency != RESIDENCY_RUNNING)
        return;
    char key[sizeof(KEY_PREFIX) + ID_SIZE];
    snprintf(key, sizeof(key), KEY_PREFIX "%s", sandbox->record.id);
    agenda_add(sandbox->fleet->naps, key, check_up, deadline_in(INTERVAL));
}
