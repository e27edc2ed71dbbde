#include "sandbox/warming.h"

#include "base/memory.h"
#include "sandbox/internal.h"

#define PATIENCE (120 * SECOND)
#define SETTLE_TIME (20 * MILLISECOND)

/* Its owner's rules are not known yet, and must hold from the guest's first instruction. */
static const struct sandbox_options offline = { .internet = false };

int warming_rehearse(struct fleet *fleet, struct snapshot *template, enum template_kind kind,
                     bool background, struct error *err)
{
    struct sandbox *sandbox = sandbox_start(fleet, template, &offline, background, err);
    if (!sandbox)
        return -1;
    int64_t deadline = deadline_in(PATIENCE);
    int fit = kind == TEMPLATE_BUILT || idle_is_at_rest(sandbox->guest, deadline);
    if (guest_exercise(sandbox->guest, NULL, deadline, err) < 0) {
        fit = -1;
    } else if (kind == TEMPLATE_BUILT && !sandbox->record.disk_only) {
        struct lineage lineage = sandbox_lineage(sandbox);
        working_sets_record(fleet->working_sets, &lineage, sandbox->vm->machine);
    }
    sandbox_discard(sandbox);
    return fit;
}

/* Leaves it parked, after the work that its kernel has put off. */
static int exercise(struct sandbox *sandbox, enum template_kind kind, struct error *err)
{
    int64_t deadline = deadline_in(PATIENCE);
    if (lifecycle_move(sandbox, RESIDENCY_RUNNING, err) < 0 ||
        (kind == TEMPLATE_BUILT ? guest_exercise(sandbox->guest, "true", deadline, err)
                                : guest_exercise_lightly(sandbox->guest, deadline, err)) < 0)
        return -1;
    clock_sleep(SETTLE_TIME);
    return lifecycle_shelve(sandbox, err);
}

/*
 * Only the second round takes the paths that its client will: those of waking when parked. Then it
 * gets the rules that most clients want, so that their create changes none.
 */
static int warm(struct sandbox *sandbox, enum template_kind kind, struct error *err)
{
    for (int round = 0; round < 2; round++) {
        if (sandbox->fleet->halted)
            return error_set(err, ERROR_CONFLICT, "the server is stopping");
        if (exercise(sandbox, kind, err) < 0)
            return -1;
    }
    lifecycle_remember(sandbox, NULL, false); /* its slot has the layers; now, not at create */
    sandbox->background = false;
    sandbox->warm = true;
    sandbox->vm->machine->ops->set_background(sandbox->vm->machine, false);
    return networking_enforce(sandbox->vm, &sandbox->record, DEFAULT_OPTIONS, err);
}

struct sandbox *warming_make(struct fleet *fleet, struct snapshot *template,
                             enum template_kind kind, bool background, struct error *err)
{
    struct sandbox *sandbox = sandbox_start(fleet, template, &offline, background, err);
    if (sandbox && warm(sandbox, kind, err) < 0)
        sandbox_discard(take_pointer(&sandbox));
    return sandbox;
}
