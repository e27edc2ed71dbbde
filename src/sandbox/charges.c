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

void charges_settle(struct sandbox *sandbox)
{
    static struct amounts (*const steps[])(const struct shape *) = {
        [CHARGE_AT_REST] = amounts_at_rest,
        [CHARGE_RUNNING] = amounts_to_run,
    };
    const struct sandbox_record *record = &sandbox->record;
    struct quotas *quotas = sandbox->fleet->config.quotas;
    enum charge due = !sandbox->enrolled || record->residency == RESIDENCY_ENDED ? CHARGE_NONE
                      : record->paused                                           ? CHARGE_AT_REST
                                                                                 : CHARGE_RUNNING;
    while (sandbox->charge < due)
        quotas_count(quotas, record->tenant, steps[++sandbox->charge](&record->shape));
    while (sandbox->charge > due)
        quotas_give_back(quotas, record->tenant, steps[sandbox->charge--](&record->shape));
}
