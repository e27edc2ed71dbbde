/* A sandbox's metrics, and the list of templates. */
#include "service/reports.h"
#include "api/control.h"
#include "template/templates.h"

int call_number(const struct call *call, const char *name, int64_t max, int64_t *out,
                struct error *err)
{
    const char *text = url_query_get(&call->query, name);
    uint64_t number = *out;
    if (text && *text && !text_to_u64(text, max, &number))
        return error_set(err, ERROR_INVALID, "\"%s\" must be a whole number from 0 to %jd", name,
                         (intmax_t)max);
    *out = (int64_t)number;
    return 0;
}

static json_t *view_sample(const struct history_sample *sample)
{
    const struct usage *usage = &sample->usage;
    char time[RFC3339_SIZE];
    return json_pack("{ss sI sI sf sI sI sI sI sI}", "timestamp", clock_format(sample->time, time),
                     "timestampUnix", (json_int_t)(sample->time / SECOND), "cpuCount",
                     (json_int_t)usage->cpu_count, "cpuUsedPct", sample->cpu_percent, "memUsed",
                     (json_int_t)usage->memory_used, "memTotal", (json_int_t)usage->memory_total,
                     "memCache", (json_int_t)usage->memory_cache, "diskUsed",
                     (json_int_t)usage->disk_used, "diskTotal", (json_int_t)usage->disk_total);
}

const char *const metrics_query[] = { "start", "end", NULL };

int control_metrics(struct call *call, struct error *err)
{
    int64_t start = 0;
    int64_t end = INT64_MAX;
    if (call_number(call, "start", INT64_MAX, &start, err) < 0 ||
        call_number(call, "end", INT64_MAX, &end, err) < 0)
        return -1;
    if (start > end)
        return error_set(err, ERROR_INVALID, "\"start\" is later than \"end\"");

    AUTO_BUFFER struct buffer samples = { 0 };
    if (service_metrics(call->service, &call->caller, call->parameters[0], &samples, err) < 0)
        return -1;
    json_t *rows = json_array();
    BUFFER_FOREACH (struct history_sample, sample, &samples) {
        if (sample->time / SECOND >= start && sample->time / SECOND <= end)
            json_array_append_new(rows, view_sample(sample));
    }
    return call_reply(call, 200, rows);
}

static json_t *view_template(const struct template_summary *summary)
{
    const struct template_record *newest = &summary->newest;
    const struct shape *shape = &summary->shape;
    char created[RFC3339_SIZE];
    char updated[RFC3339_SIZE];
    char spawned[RFC3339_SIZE];
    char build[UUID_SIZE];
    json_t *view = json_pack("{ss s[s] s[s] sb sn ss}", "templateID", newest->id, "names",
                             newest->name, "aliases", newest->name, "public", false, "createdBy",
                             "envdVersion", ENVD_VERSION);
    json_object_update_new(view,
                           json_pack("{ss ss sI}", "buildID", template_build_id(newest, build),
                                     "buildStatus", shape->cpus ? "ready" : "error", "buildCount",
                                     (json_int_t)summary->tag_count));
    json_object_update_new(view, json_pack("{sI sI sI}", "cpuCount", (json_int_t)shape->cpus,
                                           "memoryMB", (json_int_t)(shape->memory / MiB),
                                           "diskSizeMB", (json_int_t)(shape->disk / MiB)));
    json_object_update_new(
        view,
        json_pack("{ss ss ss? sI}", "createdAt", clock_format(summary->created_at, created),
                  "updatedAt", clock_format(newest->created_at, updated), "lastSpawnedAt",
                  summary->sandbox_count ? clock_format(summary->last_started_at, spawned) : NULL,
                  "spawnCount", (json_int_t)summary->sandbox_count));
    return view;
}

/* E2B's command line names its team. The key says which that is. */
const char *const template_list_query[] = { "teamID", "tenant", NULL };

int control_list_templates(struct call *call, struct error *err)
{
    AUTO_BUFFER struct buffer summaries = { 0 };
    if (service_list_templates(call->service, &call->caller, &summaries, err) < 0)
        return -1;
    json_t *rows = json_array();
    BUFFER_FOREACH (struct template_summary, summary, &summaries)
        json_array_append_new(rows, view_template(summary));
    return call_reply(call, 200, rows);
}
