#include "sandbox/charges.h"

#include "sandbox/internal.h"

int charges_take_to_run(struct sandbox *sandbox, struct error *err)
{
    const struct sandbox_record *record = &sandbox->record;
    if (sandbox->charge < CHARGE_RUNNING &&
        quotas_take(sandbox->fleet->config.quotas, record->tenant, amounts_to_run(&record->shape),
                    err) < 0)
        return -1;
    sandbox->charge = CHARGE_RUNNING;
    return 0;
}

int charges_take_microvm(struct sandbox *sandbox, struct error *err)
{
    if (!sandbox->rationed &&
        quotas_take(sandbox->fleet->config.quotas, sandbox->record.tenant, ONE_MICROVM, err) < 0)
        return -1;
    sandbox->rationed = true;
    return 0;
}

static void charge(struct sandbox *sandbox, enum charge due)
{
    static struct amounts (*const steps[])(const struct shape *) = {
        [CHARGE_AT_REST] = amounts_at_rest,
        [CHARGE_RUNNING] = amounts_to_run,
    };
    const struct sandbox_record *record = &sandbox->record;
    struct quotas *quotas = sandbox->fleet->config.quotas;
    while (sandbox->charge < due)
        quotas_count(quotas, record->tenant, steps[++sandbox->charge](&record->shape));
    while (sandbox->charge > due)
        quotas_give_back(quotas, record->tenant, steps[sandbox->charge--](&record->shape));
}

void charges_cancel(struct sandbox *sandbox)
{
    charge(sandbox, CHARGE_NONE);
}

void charges_settle(struct sandbox *sandbox)
{
    const struct sandbox_record *record = &sandbox->record;
    charge(sandbox, !sandbox->enrolled || record->residency == RESIDENCY_ENDED ? CHARGE_NONE
                    : record->paused                                           ? CHARGE_AT_REST
                                                                               : CHARGE_RUNNING);
    bool rationed = sandbox->charge == CHARGE_RUNNING && record->tier == TIER_MICROVM &&
                    record->residency != RESIDENCY_STORED;
    if (rationed != sandbox->rationed)
        (rationed ? quotas_count : quotas_give_back)(sandbox->fleet->config.quotas, record->tenant,
                                                     ONE_MICROVM);
    sandbox->rationed = rationed;
}
