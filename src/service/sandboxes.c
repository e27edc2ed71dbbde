#include "service/sandboxes.h"

#include <sys/sysinfo.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/thread.h"
#include "sandbox/idle.h"
#include "service/origin.h"

/* A restore is mostly CPU, with short waits for the store between. */
#define RESTORES_PER_CPU 2

int service_create(struct service *service, const struct caller *caller, const char *template,
                   const struct sandbox_options *options, int64_t timeout, bool disk_only,
                   struct sandbox_record *out, struct error *err)
{
    struct principal who;
    if (service_authorize(service, caller, MAY_ACT, &who, err) < 0 ||
        idle_check_metadata(options->metadata, err) < 0)
        return -1;
    AUTO_TEMPLATE struct template_record from = { 0 };
    AUTO_SNAPSHOT struct snapshot *snapshot =
        service_find_origin(service, template, options->metadata, &from, err);
    if (!snapshot)
        return -1;

    AUTO_JSON json_t *env = json_object();
    json_object_update(env, from.env);
    json_object_update(env, options->env);
    struct sandbox_options merged = *options;
    merged.env = json_object_size(env) ? env : NULL;
    merged.defaults = from.defaults;

    struct sandbox_origin origin = {
        .tenant = who.tenant,
        .template_id = from.id,
        .alias = from.name,
        .parent_id = "",
        .options = &merged,
        .timeout = timeout,
        .asked_at = clock_now(),
        .built = !*from.sandbox_id,
        .disk_only = disk_only,
    };
    AUTO_SANDBOX struct sandbox *sandbox = sandbox_create(service->fleet, snapshot, &origin, err);
    if (!sandbox)
        return error_wrap(err, "create a sandbox from '%s'", template);
    sandbox_describe(sandbox, out);
    return 0;
}

int service_connect(struct service *service, const struct caller *caller, const char *id,
                    int64_t timeout, bool reboot, struct sandbox_record *out, struct error *err)
{
    AUTO_SANDBOX struct sandbox *sandbox = service_find(service, caller, MAY_ACT, id, NULL, err);
    int resumed = sandbox ? sandbox_resume(sandbox, timeout, reboot, err) : -1;
    if (resumed >= 0)
        sandbox_describe(sandbox, out);
    return resumed;
}

int service_get(struct service *service, const struct caller *caller, const char *id,
                bool ended_too, struct sandbox_record *out, struct error *err)
{
    if (service_authorize(service, caller, MAY_VIEW, NULL, err) < 0 ||
        fleet_recall(service->fleet, id, out, err) < 0)
        return -1;
    if (ended_too || out->residency != RESIDENCY_ENDED)
        return 0;
    sandbox_record_free(out);
    return error_set(err, ERROR_NOT_FOUND, "sandbox \"%s\" was not found: it has ended (%s)", id,
                     end_reason_name(out->end_reason));
}

int service_set_timeout(struct service *service, const struct caller *caller, const char *id,
                        int64_t timeout, struct error *err)
{
    AUTO_SANDBOX struct sandbox *sandbox = service_find(service, caller, MAY_ACT, id, NULL, err);
    return sandbox ? sandbox_set_timeout(sandbox, timeout, err) : -1;
}

int service_set_egress(struct service *service, const struct caller *caller, const char *id,
                       const struct sandbox_options *rules, struct error *err)
{
    AUTO_SANDBOX struct sandbox *sandbox = service_find(service, caller, MAY_ACT, id, NULL, err);
    return sandbox ? sandbox_set_egress(sandbox, rules, err) : -1;
}

int service_pause(struct service *service, const struct caller *caller, const char *id,
                  bool disk_only, struct error *err)
{
    AUTO_SANDBOX struct sandbox *sandbox = service_find(service, caller, MAY_ACT, id, NULL, err);
    return sandbox ? sandbox_pause(sandbox, disk_only, err) : -1;
}

int service_kill(struct service *service, const struct caller *caller, const char *id,
                 struct error *err)
{
    AUTO_SANDBOX struct sandbox *sandbox = service_find(service, caller, MAY_ACT, id, NULL, err);
    return sandbox ? sandbox_kill(sandbox, err) : -1;
}

struct brood {
    struct fleet *fleet;
    struct snapshot *snapshot;
    struct sandbox_origin origin;
    struct fork_result *results;
};

static void start_fork(void *context, size_t index)
{
    struct brood *brood = context;
    struct fork_result *result = &brood->results[index];
    AUTO_SANDBOX struct sandbox *child =
        sandbox_create(brood->fleet, brood->snapshot, &brood->origin, &result->error);
    result->started = child;
    if (child)
        sandbox_describe(child, &result->record);
}

int service_fork(struct service *service, const struct caller *caller, const char *id, size_t count,
                 int64_t timeout, struct fork_result *results, struct error *err)
{
    AUTO_SANDBOX struct sandbox *sandbox = service_find(service, caller, MAY_ACT, id, NULL, err);
    if (!sandbox || fleet_check_space(service->fleet, err) < 0)
        return -1;
    AUTO_RECORD struct sandbox_record parent = { 0 };
    AUTO_SNAPSHOT struct snapshot *snapshot = sandbox_capture(sandbox, 0, &parent, err);
    if (!snapshot)
        return -1;

    struct brood brood = {
        .fleet = service->fleet,
        .snapshot = snapshot,
        .origin = { parent.template_id, parent.alias, parent.id, &parent.options, timeout,
                    clock_now(), .tenant = parent.tenant },
        .results = results,
    };
    thread_for_each(count, (size_t)RESTORES_PER_CPU * get_nprocs(), start_fork, &brood);
    return 0;
}

int service_capture(struct service *service, struct sandbox *sandbox, struct template_record record,
                    bool disk_only, struct template_record *out, struct error *err)
{
    AUTO_RECORD struct sandbox_record source = { 0 };
    AUTO_SNAPSHOT struct snapshot *snapshot = sandbox_capture(
        sandbox, CAPTURE_LASTING | (disk_only ? CAPTURE_DISK_ONLY : 0), &source, err);
    TEXT_COPY(record.sandbox_id, source.id);
    record.env = source.options.env;
    record.defaults = source.options.defaults;
    if (!snapshot || templates_put(service->templates, &record, snapshot, err) < 0)
        return -1;
    template_record_copy(out, &record);
    return 0;
}

int service_snapshot(struct service *service, const struct caller *caller, const char *id,
                     const char *name, bool disk_only, struct template_record *out,
                     struct error *err)
{
    struct template_record record = { .tag = DEFAULT_TAG };
    AUTO_SANDBOX struct sandbox *sandbox = service_find(service, caller, MAY_ACT, id, NULL, err);
    if (!sandbox || (name && templates_parse_name(service->templates, name, &record, err) < 0))
        return -1;
    return service_capture(service, sandbox, record, disk_only, out, err);
}

int service_rollback(struct service *service, const struct caller *caller, const char *id,
                     const char *snapshot, bool disk_only, struct error *err)
{
    AUTO_SANDBOX struct sandbox *sandbox = service_find(service, caller, MAY_ACT, id, NULL, err);
    if (!sandbox)
        return -1;
    AUTO_TEMPLATE struct template_record record = { 0 };
    AUTO_SNAPSHOT struct snapshot *to = templates_find(service->templates, snapshot, &record, err);
    return to ? sandbox_rollback(sandbox, to, disk_only, err) : -1;
}

int service_find_template(struct service *service, const struct caller *caller,
                          const char *template, struct template_record *out, struct error *err)
{
    if (service_authorize(service, caller, MAY_VIEW, NULL, err) < 0)
        return -1;
    AUTO_SNAPSHOT struct snapshot *snapshot =
        templates_find(service->templates, template, out, err);
    return snapshot ? 0 : -1;
}

int service_delete_template(struct service *service, const struct caller *caller,
                            const char *template, struct error *err)
{
    if (service_authorize(service, caller, MAY_ACT, NULL, err) < 0)
        return -1;
    return templates_delete(service->templates, template, err);
}
