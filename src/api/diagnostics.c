/* The routes for a sandbox that is in trouble. Neither needs its agent or its turn. */
#include "api/control.h"
#include "api/views.h"
#include "service/reports.h"
#include "service/sandboxes.h"

static json_t *view_operation(const struct operation *operation)
{
    if (!operation->name)
        return json_null();
    return json_pack("{ss ss? sI}", "name", operation->name, "step", operation->step, "ageMs",
                     (json_int_t)((clock_now() - operation->since) / MILLISECOND));
}

static json_t *view_fetches(const struct diagnosis *diagnosis)
{
    const struct slot_health *health = &diagnosis->health;
    if (!diagnosis->has_machine || diagnosis->store_failed)
        return json_null();
    return json_pack("{sI sI sI}", "memory", (json_int_t)health->memory_requests, "disk",
                     (json_int_t)health->disk_requests, "longestWaitMs",
                     (json_int_t)(health->longest_wait / MILLISECOND));
}

static json_t *view_store_error(const struct diagnosis *diagnosis)
{
    if (diagnosis->store_failed)
        return json_text(diagnosis->store_failure.message);
    int failure = diagnosis->health.failure;
    return failure ? json_sprintf("a read or write failed: %s", strerrordesc_np(failure))
                   : json_null();
}

int control_diagnose(struct call *call, struct error *err)
{
    const char *id = call->parameters[0];
    AUTO_RECORD struct sandbox_record record = { 0 };
    struct vigil vigil;
    struct diagnosis diagnosis;
    if (service_inspect(call->service, &call->caller, id, &record, &vigil, err) < 0 ||
        service_diagnose(call->service, &call->caller, id, &diagnosis, err) < 0)
        return -1;
    AUTO_LOGS struct machine_logs logs = diagnosis.logs;
    json_t *view = view_inspection(call, &record, &vigil);
    json_object_update_new(
        view, json_pack("{so sI so so so so}", "operation", view_operation(&diagnosis.operation),
                        "calls", (json_int_t)diagnosis.calls, "pendingFetches",
                        view_fetches(&diagnosis), "storeError", view_store_error(&diagnosis),
                        "console", json_text(logs.console), "vmmLog", json_text(logs.vmm)));
    return call_reply(call, 200, view);
}

/* One that has ended already is what was asked for. */
int control_force_kill(struct call *call, struct error *err)
{
    const char *id = call->parameters[0];
    AUTO_RECORD struct sandbox_record record = { 0 };
    if (service_kill(call->service, &call->caller, id, true, err) < 0 &&
        (err->kind != ERROR_NOT_FOUND ||
         service_get(call->service, &call->caller, id, true, &record, err) < 0))
        return -1;
    return call_reply(call, 204, NULL);
}
