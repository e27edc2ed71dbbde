/* Who may change a sandbox now, and what for. internal.h says what a turn is. */
#include "base/memory.h"
#include "sandbox/internal.h"

/* Under the 60 s that an SDK waits for an answer. */
#define TURN_PATIENCE (50 * SECOND)

void turn_seize(struct sandbox *sandbox, const char *operation)
{
    sandbox->busy = true;
    sandbox->operation = (struct operation){ .name = operation, .since = clock_now() };
}

struct sandbox *turn_take_for(struct sandbox *sandbox, const char *operation, struct error *err)
{
    int64_t deadline = deadline_in(TURN_PATIENCE);
    LOCK(&sandbox->lock);
    while (sandbox->busy && !sandbox->forsaken_at &&
           condition_wait(&sandbox->turn_ended, &sandbox->lock, deadline))
        continue;

    const char *id = sandbox->record.id;
    if (sandbox->record.residency == RESIDENCY_ENDED || sandbox->forsaken_at) {
        error_set(err, ERROR_NOT_FOUND, "sandbox \"%s\" was not found", id);
    } else if (sandbox->busy) {
        error_set(err, ERROR_CONFLICT, "sandbox \"%s\" is still changing state", id);
    } else if (sandbox->fleet->halted) {
        error_set(err, ERROR_CONFLICT, "the server is stopping");
    } else {
        turn_seize(sandbox, operation);
        return sandbox;
    }
    return NULL;
}

struct sandbox *turn_take(struct sandbox *sandbox, struct error *err)
{
    return turn_take_for(sandbox, "upkeep", err);
}

void turn_step(struct sandbox *sandbox, const char *step)
{
    LOCK(&sandbox->lock);
    sandbox->operation.step = step;
}

void turn_end(struct sandbox **turn)
{
    struct sandbox *sandbox = take_pointer(turn);
    if (!sandbox)
        return;
    LOCK(&sandbox->lock);
    charges_settle(sandbox);
    sandbox->busy = false;
    sandbox->operation.name = NULL;
    upkeep_plan(sandbox);
    checkup_plan(sandbox);
    pthread_cond_broadcast(&sandbox->turn_ended);
}
