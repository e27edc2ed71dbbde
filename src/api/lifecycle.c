/* The routes that act on one sandbox, which the path's first parameter names. */
#include "api/control.h"
#include "api/views.h"
#include "base/memory.h"
#include "service/reports.h"
#include "service/sandboxes.h"

static int get_record(struct call *call, struct sandbox_record *out, struct error *err)
{
    return service_get(call->service, &call->caller, call->parameters[0], false, out, err);
}

int control_get(struct call *call, struct error *err)
{
    AUTO_RECORD struct sandbox_record record = { 0 };
    if (get_record(call, &record, err) < 0)
        return -1;
    return call_reply(call, 200, view_detail(call, &record));
}

int control_inspect(struct call *call, struct error *err)
{
    AUTO_RECORD struct sandbox_record record = { 0 };
    struct vigil vigil;
    if (service_inspect(call->service, &call->caller, call->parameters[0], &record, &vigil, err) <
        0)
        return -1;
    return call_reply(call, 200, view_inspection(call, &record, &vigil));
}

const struct field connect_fields[] = {
    { "timeout", KIND_INTEGER, .max = TIMEOUT_LIMIT },
    { "memory", KIND_FLAG },
    { 0 },
};

/* Replies 201 if it resumed the sandbox, else with the given status. */
static int connect_for(struct call *call, int64_t timeout, int status, struct error *err)
{
    AUTO_RECORD struct sandbox_record record = { 0 };
    int resumed = service_connect(call->service, &call->caller, call->parameters[0], timeout,
                                  !field_flag(call->body, "memory", true), &record, err);
    if (resumed < 0)
        return -1;
    return call_reply(call, resumed ? 201 : status, view_connection(call, &record));
}

int control_connect(struct call *call, struct error *err)
{
    return connect_for(call, call_timeout(call, TIMEOUT_DEFAULT), 200, err);
}

const struct field resume_fields[] = {
    { "timeout", KIND_INTEGER, .max = TIMEOUT_LIMIT },
    { "memory", KIND_FLAG },
    { "autoPause", KIND_FLAG },
    { 0 },
};

int control_resume(struct call *call, struct error *err)
{
    AUTO_RECORD struct sandbox_record record = { 0 };
    if (get_record(call, &record, err) < 0)
        return -1;
    if (!record.paused)
        return error_set(err, ERROR_CONFLICT, "sandbox %s is already running", record.id);
    bool auto_pause = record.options.pause_on_timeout;
    if (field_flag(call->body, "autoPause", auto_pause) != auto_pause)
        return error_set(err, ERROR_INVALID, "\"autoPause\" cannot change after create");
    return connect_for(call, call_timeout(call, TIMEOUT_SHORT_DEFAULT), 201, err);
}

const struct field timeout_fields[] = {
    { "timeout", KIND_INTEGER, .max = TIMEOUT_LIMIT, .required = true },
    { 0 },
};

int control_set_timeout(struct call *call, struct error *err)
{
    if (service_set_timeout(call->service, &call->caller, call->parameters[0],
                            call_timeout(call, 0), err) < 0)
        return -1;
    return call_reply(call, 204, NULL);
}

const struct field refresh_fields[] = {
    { "duration", KIND_INTEGER, .max = TIMEOUT_LIMIT },
    { 0 },
};

/* Unlike a timeout, a refresh never brings the deadline closer. */
int control_refresh(struct call *call, struct error *err)
{
    AUTO_RECORD struct sandbox_record record = { 0 };
    if (get_record(call, &record, err) < 0)
        return -1;
    if (record.paused)
        return error_set(err, ERROR_CONFLICT, "sandbox %s is paused", record.id);
    int64_t duration =
        MAX(field_integer(call->body, "duration", 0), TIMEOUT_SHORT_DEFAULT) * SECOND;
    int64_t now = clock_wall();
    if (MAX(now, record.held_until) + duration > record.end_at &&
        service_set_timeout(call->service, &call->caller, record.id, duration, err) < 0)
        return -1;
    return call_reply(call, 204, NULL);
}

const struct field pause_fields[] = {
    { "memory", KIND_FLAG },
    { "requireHealthyGuest", KIND_FLAG_OFF },
    { 0 },
};

int control_pause(struct call *call, struct error *err)
{
    if (service_pause(call->service, &call->caller, call->parameters[0],
                      !field_flag(call->body, "memory", true), err) < 0)
        return -1;
    return call_reply(call, 204, NULL);
}

const struct field fork_fields[] = {
    { "count", KIND_INTEGER, .min = 1, .max = FORK_COUNT_LIMIT },
    { "timeout", KIND_INTEGER, .max = TIMEOUT_LIMIT },
    { 0 },
};

static json_t *view_fork(const struct call *call, const struct fork_result *result)
{
    if (result->started)
        return json_pack("{so}", "sandbox", view_connection(call, &result->record));
    const struct error *error = &result->error;
    return json_pack("{so}", "error", api_error_body(api_status(error->kind), error->message));
}

int control_fork(struct call *call, struct error *err)
{
    size_t count = field_integer(call->body, "count", 1);
    AUTO_FREE struct fork_result *results = xcalloc(count, sizeof(*results));
    if (service_fork(call->service, &call->caller, call->parameters[0], count,
                     call_timeout(call, TIMEOUT_DEFAULT), results, err) < 0)
        return -1;
    json_t *forks = json_array();
    for (size_t i = 0; i < count; i++) {
        json_array_append_new(forks, view_fork(call, &results[i]));
        sandbox_record_free(&results[i].record);
    }
    return call_reply(call, 201, forks);
}

int control_kill(struct call *call, struct error *err)
{
    if (service_kill(call->service, &call->caller, call->parameters[0], false, err) < 0)
        return -1;
    return call_reply(call, 204, NULL);
}
