#include "sandbox/figures.h"

#include <fcntl.h>
#include <sys/statvfs.h>

#include "base/file.h"
#include "base/memory.h"
#include "base/metrics.h"
#include "sandbox/census.h"
#include "sandbox/internal.h"
#include "sandbox/pool.h"
#include "store/remote/client.h"

/* Under Prometheus's own ten seconds: the other figures matter most when the store hangs. */
#define STORE_PATIENCE (3 * SECOND)

#define USUAL_VCPUS 2U

enum census_figure {
    FIGURE_COUNT,
    FIGURE_MEMORY,
    FIGURE_CREATED,
    FIGURE_ENDED,
};

static const struct {
    const char *name;
    enum metric_type type;
    const char *help;
    const char *label;
} census_figures[] = {
    [FIGURE_COUNT] = { "sandboxes", METRIC_GAUGE, "Sandboxes that exist.", "residency" },
    [FIGURE_MEMORY] = { "sandbox_memory_bytes", METRIC_GAUGE,
                        "The host's memory that sandboxes use.", "residency" },
    [FIGURE_CREATED] = { "sandboxes_created_total", METRIC_COUNTER,
                         "Sandboxes that were created or forked." },
    [FIGURE_ENDED] = { "sandboxes_ended_total", METRIC_COUNTER, "Sandboxes that have ended.",
                       "reason" },
};

static void write_figure(struct buffer *out, const struct metric *metric, enum census_figure figure,
                         const struct census_totals *totals)
{
    const char *tenant = totals->tenant;
    if (figure == FIGURE_CREATED) {
        metric_write_value(out, metric, LABELS(tenant), (double)totals->created);
    } else if (figure == FIGURE_ENDED) {
        for (enum end_reason each = END_KILLED; each < END_REASON_COUNT; each++)
            metric_write_value(out, metric, LABELS(end_reason_name(each), tenant),
                               (double)totals->ended[each]);
    } else {
        const int64_t *values = figure == FIGURE_COUNT ? totals->now.count : totals->now.memory;
        for (enum residency each = 0; each < RESIDENCY_ENDED; each++)
            metric_write_value(out, metric, LABELS(residency_name(each), tenant),
                               (double)values[each]);
    }
}

static void write_census(struct buffer *out, const struct buffer *all, bool by_tenant)
{
    for (enum census_figure figure = 0; figure < ARRAY_LEN(census_figures); figure++) {
        AUTO_FREE char *name =
            xasprintf("ramet_%s%s", by_tenant ? "tenant_" : "", census_figures[figure].name);
        const char *label = census_figures[figure].label;
        struct metric metric = {
            name, census_figures[figure].type, census_figures[figure].help, { label }
        };
        metric.labels[label ? 1 : 0] = by_tenant ? "tenant" : NULL;
        metric_write_head(out, &metric);
        BUFFER_FOREACH (struct census_totals, totals, all)
            write_figure(out, &metric, figure, totals);
    }
}

static void add_totals(struct fleet *fleet, const char *tenant, struct buffer *all)
{
    struct census_totals totals = census_totals(fleet->census, tenant);
    buffer_append(all, &totals, sizeof(totals));
}

void figures_of_tenants(struct fleet *fleet, const char *tenant, struct buffer *out)
{
    AUTO_BUFFER struct buffer all = { 0 };
    if (tenant)
        add_totals(fleet, tenant, &all);
    else
        census_list(fleet->census, &all);
    write_census(out, &all, true);
}

static void write_gauge(struct buffer *out, const char *name, const char *help, uint64_t value)
{
    metric_write(out, name, METRIC_GAUGE, help, (double)value);
}

static void write_pool(struct fleet *fleet, struct buffer *out)
{
    static const struct metric ready = { "ramet_pool_ready",
                                         METRIC_GAUGE,
                                         "Warm sandboxes and spare machines that wait to be taken.",
                                         { "kind" } };
    struct pool_stock stock = pool_count(fleet->pool);
    metric_write_head(out, &ready);
    metric_write_value(out, &ready, LABELS("warm"), (double)stock.warm);
    metric_write_value(out, &ready, LABELS("spare"), (double)stock.spares);
    write_gauge(out, "ramet_pool_memory_bytes", "The memory that they hold.", stock.memory);
}

static void write_queue(struct fleet *fleet, struct buffer *out)
{
    static const struct metric waiting = { "ramet_admission_waiting",
                                           METRIC_GAUGE,
                                           "Starts of guests that wait for memory or a CPU.",
                                           { "rank" } };
    static const char *const ranks[RANK_COUNT] = {
        [RANK_WAKE] = "wake",
        [RANK_RETURN] = "return",
        [RANK_CREATE] = "create",
    };
    struct queue_length length = admission_count(fleet->admission);
    metric_write_head(out, &waiting);
    for (enum rank rank = 0; rank < RANK_COUNT; rank++)
        metric_write_value(out, &waiting, LABELS(ranks[rank]), (double)length.waiting[rank]);
    write_gauge(out, "ramet_admission_starting", "Guests that are being started.", length.starting);
}

static uint64_t field_of(const json_t *object, const char *name)
{
    return json_integer_value(json_object_get(object, name));
}

static void write_store(struct fleet *fleet, struct buffer *out)
{
    struct error err;
    AUTO_JSON json_t *status = store_cache_status(fleet->config.store, STORE_PATIENCE, &err);
    write_gauge(out, "ramet_store_up", "Whether the store answered this scrape.", status != NULL);
    metric_write(out, "ramet_store_deaths_total", METRIC_COUNTER, "Times that the store has died.",
                 fleet->store_generation);
    write_gauge(out, "ramet_store_snapshots", "Snapshots that are held.",
                snapshots_count(fleet->config.snapshots));
    if (fleet->config.publisher)
        write_gauge(out, "ramet_remote_pending", "Changes that the remote has yet to be sent.",
                    publisher_pending(fleet->config.publisher));
    if (!status)
        return;
    write_gauge(out, "ramet_cache_used_bytes", "What the cache holds of remotes and registries.",
                field_of(status, "cacheUsed"));
    write_gauge(out, "ramet_cache_limit_bytes", "The most that the cache may hold.",
                field_of(status, "cacheSize"));
    metric_write(out, "ramet_cache_fetched_bytes_total", METRIC_COUNTER,
                 "What was read from remotes and registries because the cache lacked it.",
                 (double)field_of(status, "fetched"));
}

static void write_host(struct fleet *fleet, struct buffer *out)
{
    struct error err;
    struct gauge_reading host;
    write_gauge(out, "ramet_guest_memory_limit_bytes", "What all guests may use: node.memory.",
                pressure_budget(fleet->pressure));
    if (gauge_read(fleet->gauge, &host, &err) == 0) {
        write_gauge(out, "ramet_guest_memory_bytes", "What all guests use, those of pools too.",
                    host.guests);
        write_gauge(out, "ramet_host_memory_bytes", "The host's memory, or its cgroup's limit.",
                    host.limit);
        write_gauge(out, "ramet_host_memory_available_bytes", "What could still be had of it.",
                    host.spare);
        write_gauge(out, "ramet_host_cpus", "The CPUs that the server may use.", host.cpus);
        write_gauge(out, "ramet_host_runnable_threads", "Threads that run or wait for a CPU.",
                    host.runnable);
    }
    struct statvfs disk;
    if (statvfs(fleet->config.data_dir, &disk) == 0) {
        write_gauge(out, "ramet_host_disk_bytes", "The size of the data folder's file system.",
                    disk.f_blocks * disk.f_frsize);
        write_gauge(out, "ramet_host_disk_available_bytes", "What is free of it.",
                    disk.f_bavail * disk.f_frsize);
    }
}

static void write_process(struct fleet *fleet, struct buffer *out)
{
    static const struct metric build = {
        "ramet_build_info", METRIC_GAUGE, "Always 1.", { "version", "runtime" }
    };
    metric_write_head(out, &build);
    metric_write_value(
        out, &build, LABELS(RAMET_VERSION, runtimes_default(fleet->config.runtimes)->ops->name), 1);

    struct timespec cpu;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &cpu);
    metric_write(out, "process_cpu_seconds_total", METRIC_COUNTER,
                 "The server's CPU time, without the store's and the guests'.",
                 (double)cpu.tv_sec + (double)cpu.tv_nsec / SECOND);
    write_gauge(out, "process_start_time_seconds", "When the server started, since 1970.",
                census_started_at(fleet->census) / SECOND);
    struct error err;
    AUTO_BUFFER struct buffer status = { 0 };
    if (file_read(AT_FDCWD, "/proc/self/status", 64 * KiB, &status, &err) < 0)
        return;
    write_gauge(out, "process_resident_memory_bytes", "The server's own memory.",
                text_figure(buffer_text(&status), "\nVmRSS:") * KiB);
    write_gauge(out, "process_threads", "The server's threads.",
                text_figure(buffer_text(&status), "\nThreads:"));
}

void figures_of_node(struct fleet *fleet, struct buffer *out)
{
    AUTO_BUFFER struct buffer all = { 0 };
    add_totals(fleet, NULL, &all);
    write_census(out, &all, false);
    write_pool(fleet, out);
    write_queue(fleet, out);
    write_store(fleet, out);
    write_host(fleet, out);
    write_process(fleet, out);
}

struct fleet_vitals figures_vitals(struct fleet *fleet)
{
    struct pressure_reading host = pressure_read(fleet->pressure);
    struct census_sample census = census_totals(fleet->census, NULL).now;
    struct queue_length queue = admission_count(fleet->admission);
    struct fleet_vitals vitals = {
        .memory_limit = pressure_budget(fleet->pressure),
        .cpus = host.cpus,
        .running = census.count[RESIDENCY_RUNNING],
        .starting = queue.starting,
    };
    int64_t room = host.room + (int64_t)pool_count(fleet->pool).memory;
    vitals.memory_used = MAX(vitals.memory_limit - room, 0);
    for (enum residency each = 0; each < RESIDENCY_ENDED; each++)
        vitals.sandboxes += census.count[each];
    for (enum rank rank = 0; rank < RANK_COUNT; rank++)
        vitals.starting += queue.waiting[rank];
    vitals.runnable = MIN(host.runnable, vitals.running * MIN(host.cpus, USUAL_VCPUS));
    return vitals;
}
