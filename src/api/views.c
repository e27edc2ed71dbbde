#include "api/views.h"

#include <sys/utsname.h>

#include "base/memory.h"
#include "service/tokens.h"

static void set_text(json_t *object, const char *key, const char *text)
{
    json_object_set_new(object, key, text && *text ? json_text(text) : json_null());
}

static void set_time(json_t *object, const char *key, int64_t time)
{
    char text[RFC3339_SIZE];
    set_text(object, key, clock_format(time, text));
}

static json_t *view_identity(const struct sandbox_record *record)
{
    json_t *view = json_pack("{ss ss ss ss}", "sandboxID", record->id, "templateID",
                             record->template_id, "clientID", "ramet", "envdVersion", ENVD_VERSION);
    if (*record->alias)
        set_text(view, "alias", record->alias);
    return view;
}

/* Without a domain, an SDK would send the token and the commands to E2B's cloud. */
static void add_access(json_t *view, const struct call *call, const struct sandbox_record *record,
                       bool with_traffic)
{
    const char *domain = call->api->domain ?: http_header(call->request, "Host");
    set_text(view, "domain", domain && *domain ? domain : "localhost");
    struct tokens tokens;
    if (!service_give_tokens(call->service, &call->who, record, &tokens))
        return;
    set_text(view, "envdAccessToken", tokens.access);
    if (with_traffic && *tokens.traffic)
        set_text(view, "trafficAccessToken", tokens.traffic);
}

json_t *view_connection(const struct call *call, const struct sandbox_record *record)
{
    json_t *view = view_identity(record);
    add_access(view, call, record, true);
    return view;
}

json_t *view_listed(const struct sandbox_record *record)
{
    json_t *view = view_identity(record);
    set_text(view, "state", record->paused ? "paused" : "running");
    set_time(view, "startedAt", record->started_at);
    set_time(view, "endAt", record->end_at);
    json_object_set_new(view, "cpuCount", json_integer(record->shape.cpus));
    json_object_set_new(view, "memoryMB", json_integer((json_int_t)(record->shape.memory / MiB)));
    json_object_set_new(view, "diskSizeMB", json_integer((json_int_t)(record->shape.disk / MiB)));
    json_object_set_new(view, "metadata", json_incref(record->options.metadata) ?: json_object());
    return view;
}

static json_t *view_network(const struct sandbox_options *options)
{
    json_t *view = json_pack("{sb}", "allowPublicTraffic", !options->private_ports);
    if (options->allow_out)
        json_object_set_new(view, "allowOut", json_deep_copy(options->allow_out));
    if (options->deny_out)
        json_object_set_new(view, "denyOut", json_deep_copy(options->deny_out));
    if (*options->host_mask)
        set_text(view, "maskRequestHost", options->host_mask);
    return view;
}

json_t *view_detail(const struct call *call, const struct sandbox_record *record)
{
    const struct sandbox_options *options = &record->options;
    json_t *view = view_listed(record);
    add_access(view, call, record, false);
    json_object_set_new(view, "allowInternetAccess", json_boolean(options->internet));
    json_object_set_new(view, "network", view_network(options));
    json_object_set_new(view, "lifecycle",
                        json_pack("{ss sb}", "onTimeout",
                                  options->pause_on_timeout ? "pause" : "kill", "autoResume",
                                  options->auto_resume));
    if (record->paused)
        set_text(view, "pauseMode", record->disk_only ? "filesystem" : "full");
    return view;
}

static json_t *view_vigil(const struct vigil *vigil)
{
    if (!vigil->reason)
        return json_null();
    json_t *view = json_pack("{ss so}", "reason", vigil_reason_name(vigil->reason), "pid",
                             vigil->pid ? json_integer(vigil->pid) : json_null());
    set_text(view, "command", vigil->command);
    return view;
}

json_t *view_inspection(const struct call *call, const struct sandbox_record *record,
                        const struct vigil *vigil)
{
    bool ended = record->residency == RESIDENCY_ENDED;
    enum durability durability = sandbox_record_durability(record);
    struct utsname host = { 0 };
    uname(&host);

    json_t *view = view_listed(record);
    set_text(view, "tenant", record->tenant);
    set_text(view, "state", ended ? "ended" : record->paused ? "paused" : "running");
    set_text(view, "residency", ended ? NULL : residency_name(record->residency));
    set_text(view, "idle", idle_rule_name(idle_rule_of(record)));
    json_object_set_new(view, "keptAwakeBy", view_vigil(vigil));
    set_text(view, "runtime", record->runtime);
    json_object_set_new(view, "tier", record->tier ? json_integer(record->tier) : json_null());
    set_text(view, "node", api_node_id(call->api) ?: host.nodename);
    set_text(view, "parentID", record->parent_id);
    set_text(view, "durability",
             ended || durability == DURABILITY_NONE ? NULL : durability_name(durability));
    set_text(view, "endReason", ended ? end_reason_name(record->end_reason) : NULL);
    set_text(view, "endDetail", record->end_detail);
    return view;
}

json_t *view_snapshot(const struct template_record *record)
{
    AUTO_FREE char *id = xasprintf("%s:%s", *record->name ? record->name : record->id, record->tag);
    json_t *names = json_array();
    if (*record->name)
        json_array_append_new(names, json_text(id));
    return json_pack("{so so}", "snapshotID", json_text(id), "names", names);
}
