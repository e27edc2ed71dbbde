#include "sandbox/spilled.h"

#include "base/log.h"
#include "govern/policies.h"
#include "sandbox/internal.h"

bool sandbox_is_spilled(const struct sandbox *sandbox)
{
    return sandbox->vm && sandbox->vm->is_remote;
}

int64_t spilled_ends_at(const struct sandbox *sandbox)
{
    if (!sandbox_is_spilled(sandbox))
        return NEVER;
    return json_integer_value(json_object_get(sandbox->vm->description, "endsAt"));
}

int spilled_refuse(const struct sandbox *sandbox, const char *what, struct error *err)
{
    if (!sandbox_is_spilled(sandbox))
        return 0;
    return error_set(
        err, ERROR_CONFLICT,
        "sandbox \"%s\" runs on %s, where it cannot %s; a sandbox that is created with "
        "the metadata ramet.spill=never stays on the fleet",
        sandbox->record.id, sandbox->record.runtime, what);
}

int spilled_check_timeout(const struct sandbox *sandbox, int64_t timeout, struct error *err)
{
    if (timeout <= spilled_ends_at(sandbox) - clock_wall())
        return 0;
    char what[sizeof("live past ") + RFC3339_SIZE] = "live past ";
    clock_format(spilled_ends_at(sandbox), what + strlen(what));
    return spilled_refuse(sandbox, what, err);
}

bool spilled_egress_is_ruled(struct policies *policies, const char *tenant)
{
    AUTO_RULEBOOK struct rulebook *book = policies ? policies_find(policies, tenant) : NULL;
    return rulebook_wall(book);
}

int spilled_check_policy(const struct sandbox *sandbox, struct error *err)
{
    if (!sandbox_is_spilled(sandbox) || !sandbox->record.options.internet ||
        !spilled_egress_is_ruled(sandbox->fleet->config.policies, sandbox->record.tenant))
        return 0;
    return error_set(err, ERROR_FORBIDDEN,
                     "its tenant's policy now has egress rules, which %s cannot enforce",
                     sandbox->record.runtime);
}

void spilled_uphold_policy(struct sandbox *sandbox)
{
    struct error err;
    if (sandbox->record.residency != RESIDENCY_RUNNING || spilled_check_policy(sandbox, &err) == 0)
        return;
    log_warn("sandbox %s is to be paused: %s", sandbox->record.id, err.message);
    if (lifecycle_pause(sandbox, false, &err) < 0)
        log_warn("pause sandbox %s: %s", sandbox->record.id, err.message);
}

bool spilled_end_if_over(struct sandbox *sandbox)
{
    struct machine *machine = sandbox->vm->machine;
    AUTO_BUFFER struct buffer detail = { 0 };
    enum end_reason reason = sandbox->doomed ? END_KILLED : machine->ops->autopsy(machine, &detail);
    if (reason)
        lifecycle_end(sandbox, reason, buffer_text(&detail));
    return reason;
}
