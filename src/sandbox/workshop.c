#include "sandbox/workshop.h"

#include "base/memory.h"
#include "sandbox/admission.h"
#include "sandbox/errand.h"
#include "sandbox/internal.h"
#include "sandbox/meter.h"

struct workshop {
    struct sandbox *sandbox; /* never enrolled, so it needs no turn */
    struct guest *guest;     /* a hold, as the sandbox lets go of it when it ends */
    json_t *env;             /* of the last visit */
    int64_t deadline;
};

struct workshop *workshop_open(struct fleet *fleet, const char *tenant, struct snapshot *snapshot,
                               int64_t deadline, struct error *err)
{
    /* It waits for room like a create, and then holds up none of those while it boots. */
    struct ticket ticket = { RANK_CREATE, START_COST, deadline };
    if (fleet_check_space(fleet, err) < 0 || admission_enter(fleet->admission, &ticket, err) < 0)
        return NULL;
    admission_leave(&ticket);
    struct sandbox *sandbox = sandbox_new(fleet, NULL);
    sandbox->record.options = *DEFAULT_OPTIONS;
    TEXT_COPY(sandbox->record.tenant, tenant);
    if (!sandbox_launch(sandbox, snapshot, false, err))
        return NULL;
    struct workshop *workshop = xmalloc(sizeof(*workshop));
    *workshop = (struct workshop){ sandbox, guest_hold(sandbox->guest), .deadline = deadline };
    return workshop;
}

void workshop_close(struct workshop *workshop)
{
    if (!workshop)
        return;
    const struct sandbox_record *record = &workshop->sandbox->record;
    meter_add_machine(workshop->sandbox->fleet->config.meter, record->tenant, record->machine);
    sandbox_discard(workshop->sandbox);
    guest_release(workshop->guest);
    json_decref(workshop->env);
    free(workshop);
}

struct visit workshop_visit(struct workshop *workshop, json_t *env)
{
    json_decref(workshop->env);
    workshop->env = networking_environment(workshop->sandbox->fleet);
    json_object_update(workshop->env, env);
    json_object_set_new(workshop->env, "E2B_SANDBOX", json_string("true"));
    return (struct visit){
        .guest = workshop->guest, .env = workshop->env, .user = "root", .client_fd = -1
    };
}

static bool has_died(struct sandbox *sandbox)
{
    LOCK(&sandbox->lock);
    return sandbox->vm && (sandbox->lost || vm_orphaned(sandbox->vm));
}

int workshop_check(struct workshop *workshop, struct error *err)
{
    struct sandbox *sandbox = workshop->sandbox;
    if (sandbox->fleet->halted)
        return error_set(err, ERROR_CONFLICT, "the server is stopping");
    if (has_died(sandbox))
        lifecycle_end_lost(sandbox);
    if (sandbox->record.residency == RESIDENCY_ENDED)
        return error_set(err, ERROR_SANDBOX_GONE, "the guest has ended: %s",
                         sandbox->record.end_detail ?: end_reason_name(sandbox->record.end_reason));
    if (clock_now() >= workshop->deadline)
        return error_set(err, ERROR_TIMEOUT, "it took longer than build.timeout allows");
    return 0;
}

int workshop_furnish(struct workshop *workshop, bool with_user, struct error *err)
{
    if (with_user)
        return sandbox_furnish(workshop->sandbox, err);
    return networking_add_trust(workshop->sandbox->fleet, workshop->guest,
                                deadline_in(ERRAND_TIMEOUT), err);
}

struct snapshot *workshop_capture_disk(struct workshop *workshop, struct error *err)
{
    if (workshop_check(workshop, err) < 0)
        return NULL;
    return lifecycle_capture(workshop->sandbox, true, err);
}

struct snapshot *workshop_finish(struct workshop *workshop, struct error *err)
{
    if (workshop_check(workshop, err) < 0)
        return NULL;
    return sandbox_seal(workshop->sandbox, "", err);
}
