/*
 * One thread keeps the guests within node.memory. It reads the gauge, tells the queue what there
 * is, and frees what is lacking: from the pools, then from sandboxes in the order of `standing`.
 *
 * A guest that is stored in the middle of its work is *displaced*. It queues to come back, and may
 * then displace another that has had its slice of time, so they take turns. Storing also turns a
 * guest's own pages into a file's, which the kernel can drop, so even one that is larger than the
 * host goes on.
 *
 * Guests grow between readings, so the readings come faster as the host's spare memory shrinks, and
 * in an emergency every guest that may be growing is stopped at once, each by a thread of its own.
 */
#include "sandbox/pressure.h"

#include "base/log.h"
#include "base/memory.h"
#include "sandbox/internal.h"
#include "sandbox/pool.h"

/* Of the host's memory, what node.memory leaves by default. */
#define RESERVE(limit) MIN((limit) / 4, 8 * GiB)

/* With less than this to spare, it is an emergency. Half as much again is not given out. */
#define BRINK(limit) ((int64_t)MIN((limit) / 8, 512 * MiB))

/* Room that is kept by storing idle sandboxes, so that a wake seldom has to wait for that. */
#define CUSHION(budget) MIN(2 * START_COST, (budget) / 8)

#define GROWTH_PER_CPU_SECOND (1 * GiB)
#define SHORTEST_INTERVAL (10 * MILLISECOND)
#define BUSY_INTERVAL (50 * MILLISECOND)
#define LONGEST_INTERVAL (1 * SECOND)

#define SLICE (3 * SECOND)
#define SLICE_WHILE_CLIENTS_WAIT (1 * SECOND)
#define RETRY_DELAY (10 * SECOND)

/* A restore is mostly CPU, with short waits for the store between. */
#define STARTS_PER_CPU 2

struct pressure {
    struct fleet *fleet;
    struct agenda *returns;
    pthread_t thread;
    bool started;
    _Atomic int64_t budget;
    double load; /* the host's runnable threads, smoothed */

    pthread_mutex_t lock; /* all below, and each sandbox's place among the residents */
    pthread_cond_t one_evicted;
    LIST_HEAD(, sandbox) residents; /* those with a VM */
    struct pressure_reading latest;
    unsigned evictions; /* in progress */
};

/* Who gives up its memory first. */
enum standing {
    STANDING_PARKED,
    STANDING_DROWSY,    /* awake, and may yet agree to sleep */
    STANDING_CONNECTED, /* parked, with connections to lose */
    STANDING_BUSY,
    STANDING_NEEDED, /* by a client that is waiting, or by its rule */
    STANDING_EXEMPT, /* changing state, or already on its way out */
};

struct resident {
    struct sandbox *sandbox;
    char machine[ID_SIZE];
    enum standing standing;
    int64_t since; /* idle since, if parked or drowsy; else awake since */
    bool awake;
    bool stages_capture;
    int64_t leaving; /* what it is about to free */
};

static void describe_resident(struct resident *resident)
{
    struct sandbox *sandbox = resident->sandbox;
    const struct idleness *idle = &sandbox->idle;
    LOCK(&sandbox->lock);
    resident->awake = sandbox->record.residency == RESIDENCY_RUNNING;
    resident->leaving = sandbox->tenancy.leaving ? sandbox->tenancy.size : 0;
    if (!sandbox->vm || sandbox->busy || sandbox->tenancy.leaving ||
        clock_now() < sandbox->tenancy.retry_at)
        resident->standing = STANDING_EXEMPT;
    else if (!resident->awake)
        resident->standing =
            idle->connected && !sandbox->record.paused ? STANDING_CONNECTED : STANDING_PARKED;
    else if (idle->callers || idle_rule_of(&sandbox->record) == IDLE_NEVER)
        resident->standing = STANDING_NEEDED;
    else
        resident->standing = idle->vigil.reason ? STANDING_BUSY : STANDING_DROWSY;
    resident->since = resident->standing < STANDING_BUSY ? idle->stirred_at : sandbox->moved_at;
    resident->stages_capture = sandbox->vm && sandbox->vm->machine->ops->stages_capture;
    TEXT_COPY(resident->machine, sandbox->vm ? sandbox->vm->name : "");
}

static int compare_residents(const void *first, const void *second)
{
    const struct resident *a = first;
    const struct resident *b = second;
    if (a->standing != b->standing)
        return (int)a->standing - (int)b->standing;
    return (a->since > b->since) - (a->since < b->since);
}

static void list_residents(struct pressure *pressure, struct buffer *out)
{
    {
        LOCK(&pressure->lock);
        struct sandbox *sandbox;
        LIST_FOREACH (sandbox, &pressure->residents, tenancy.link)
            buffer_append(out, &(struct resident){ sandbox_hold(sandbox) },
                          sizeof(struct resident));
    }
    BUFFER_FOREACH (struct resident, resident, out)
        describe_resident(resident);
    if (out->len > 0)
        qsort(out->data, out->len / sizeof(struct resident), sizeof(struct resident),
              compare_residents);
}

static void release_residents(struct buffer *residents)
{
    BUFFER_FOREACH (struct resident, resident, residents)
        sandbox_release(resident->sandbox);
    buffer_free(residents);
}

#define AUTO_RESIDENTS __attribute__((cleanup(release_residents)))

/* Evicting */

static int store_away(struct sandbox *sandbox, bool displace, struct error *err)
{
    AUTO_TURN struct sandbox *turn = turn_take(sandbox, err);
    if (!turn)
        return -1;
    if (sandbox->record.residency == RESIDENCY_RUNNING) {
        if (!displace)
            return 0; /* it has been woken meanwhile */
        log_debug("sandbox %s is stored to make room, and will go on later", sandbox->record.id);
        if (lifecycle_sleep(sandbox, true, err) < 0)
            return -1;
    }
    return lifecycle_move(sandbox, RESIDENCY_STORED, err) < 0 ? -1 : lifecycle_save(sandbox, err);
}

static void finish_eviction(struct sandbox *sandbox, const struct error *failure)
{
    struct pressure *pressure = sandbox->fleet->pressure;
    if (failure && failure->kind != ERROR_NOT_FOUND && !sandbox->fleet->halted)
        log_warn("store sandbox %s to make room: %s", sandbox->record.id, failure->message);
    {
        LOCK(&sandbox->lock);
        sandbox->tenancy.leaving = false;
        sandbox->tenancy.retry_at = failure ? deadline_in(RETRY_DELAY) : 0;
    }
    sandbox_release(sandbox);
    /* The reading that the nudge brings must not count this one any more. */
    LOCK(&pressure->lock);
    pressure->evictions--;
    admission_nudge(pressure->fleet->admission);
    pthread_cond_signal(&pressure->one_evicted);
}

static void run_eviction(void *pointer)
{
    struct sandbox *sandbox = pointer;
    struct error err;
    bool failed = store_away(sandbox, sandbox->tenancy.even_if_awake, &err) < 0;
    finish_eviction(sandbox, failed ? &err : NULL);
}

/* A capture that takes memory before it frees any must not be made by many at once. */
static bool must_wait_its_turn(struct pressure *pressure, const struct resident *resident)
{
    LOCK(&pressure->lock);
    return resident->awake && pressure->evictions > 0 && resident->stages_capture;
}

static void evict(struct pressure *pressure, struct resident *resident, int64_t size)
{
    if (must_wait_its_turn(pressure, resident))
        return;
    struct sandbox *sandbox = sandbox_hold(resident->sandbox);
    {
        LOCK(&sandbox->lock);
        sandbox->tenancy.leaving = true;
        sandbox->tenancy.even_if_awake = resident->awake;
        sandbox->tenancy.size = size;
    }
    {
        LOCK(&pressure->lock);
        pressure->evictions++;
    }
    resident->standing = STANDING_EXEMPT;
    struct error err;
    if (thread_start(NULL, "evict", run_eviction, sandbox, &err) < 0)
        finish_eviction(sandbox, &err);
}

static int64_t size_of(const struct pressure *pressure, const struct resident *resident)
{
    struct machine_memory memory = gauge_machine(pressure->fleet->gauge, resident->machine);
    return (int64_t)(memory.own + memory.mapped);
}

static bool has_had_slice(const struct resident *resident, int64_t slice)
{
    LOCK(&resident->sandbox->lock);
    return clock_now() - resident->sandbox->moved_at >= slice;
}

/* One that has only just started is spared unless it has grown, or none would ever get on. */
static void stop_growth(struct pressure *pressure, const struct buffer *residents)
{
    BUFFER_FOREACH (struct resident, resident, residents) {
        if (resident->standing == STANDING_EXEMPT || !resident->awake)
            continue;
        if (has_had_slice(resident, SLICE) ||
            (int64_t)gauge_machine(pressure->fleet->gauge, resident->machine).own > START_COST)
            evict(pressure, resident, size_of(pressure, resident));
    }
}

static void make_room(struct pressure *pressure, const struct buffer *residents,
                      struct shortage shortage)
{
    int64_t slice = shortage.has_wakes ? SLICE_WHILE_CLIENTS_WAIT : SLICE;
    int64_t freeing = 0;
    size_t awake = 0;
    BUFFER_FOREACH (struct resident, resident, residents) {
        freeing += resident->leaving;
        awake += resident->awake && !resident->leaving;
    }
    BUFFER_FOREACH (struct resident, resident, residents) {
        enum standing standing = resident->standing;
        if (freeing >= shortage.total || standing == STANDING_EXEMPT)
            return;
        if (resident->awake)
            idle_hurry(resident->sandbox);
        /* The last that is awake would make way for nobody but itself. */
        bool is_alone = awake == 1 && !shortage.has_queue;
        if (standing >= STANDING_CONNECTED &&
            (freeing >= shortage.firm ||
             (resident->awake && (is_alone || !has_had_slice(resident, slice)))))
            continue;
        int64_t size = size_of(pressure, resident);
        freeing += size;
        if (standing != STANDING_DROWSY) {
            awake -= resident->awake;
            evict(pressure, resident, size);
        }
    }
}

/* Watching */

/* Whatever else the host runs does not count against more vCPUs than are awake. */
static bool is_overloaded(struct pressure *pressure, const struct gauge_reading *reading)
{
    double limit = (double)pressure->fleet->config.load * reading->cpus;
    pressure->load += (reading->runnable - 1.0 - pressure->load) / 4;
    if (pressure->load <= limit)
        return false;
    AUTO_RESIDENTS struct buffer residents = { 0 };
    list_residents(pressure, &residents);
    double vcpus = 0;
    BUFFER_FOREACH (struct resident, resident, &residents)
        vcpus += resident->awake ? resident->sandbox->record.shape.cpus : 0;
    return vcpus > limit;
}

static bool is_vacant(struct pressure *pressure)
{
    LOCK(&pressure->lock);
    return LIST_EMPTY(&pressure->residents) && pressure->evictions == 0;
}

/* Gives the time until the next reading is due. */
static int64_t regulate(struct pressure *pressure, struct error *err)
{
    struct fleet *fleet = pressure->fleet;
    struct gauge_reading reading;
    if (gauge_read(fleet->gauge, &reading, err) < 0)
        return error_wrap(err, "measure the memory in use");
    int64_t budget = (int64_t)(fleet->config.memory ?: reading.limit - RESERVE(reading.limit));
    int64_t margin = (int64_t)reading.spare - BRINK(reading.limit);
    struct capacity capacity = {
        .room = MIN(budget - (int64_t)reading.guests, margin - BRINK(reading.limit) / 2),
        .starts = STARTS_PER_CPU * reading.cpus,
        .overloaded = is_overloaded(pressure, &reading),
        .vacant = is_vacant(pressure),
    };
    pressure->budget = budget;
    {
        LOCK(&pressure->lock);
        pressure->latest =
            (struct pressure_reading){ capacity.room, reading.cpus, MAX(pressure->load, 0) + 0.5 };
    }
    struct shortage shortage = admission_update(fleet->admission, &capacity);
    pool_set_room(fleet->pool, capacity.overloaded ? 0 : -shortage.total, budget / 4);

    shortage.total += CUSHION(budget);
    if (shortage.total > 0 && margin >= 0 && pool_shed(fleet->pool, capacity.room < 0))
        return 0;
    if (shortage.total > 0) {
        AUTO_RESIDENTS struct buffer residents = { 0 };
        list_residents(pressure, &residents);
        make_room(pressure, &residents, shortage);
        if (margin < 0)
            stop_growth(pressure, &residents);
    }
    if (margin < 0 && pool_shed(fleet->pool, true))
        return 0;

    double seconds = (double)margin / (double)(GROWTH_PER_CPU_SECOND * reading.cpus);
    bool urgent = shortage.has_queue || (shortage.total > 0 && !capacity.vacant);
    return MIN(MAX((int64_t)(seconds * SECOND), SHORTEST_INTERVAL),
               urgent ? BUSY_INTERVAL : LONGEST_INTERVAL);
}

static void watch_memory(void *pointer)
{
    struct pressure *pressure = pointer;
    struct error err;
    for (int64_t interval = 0;
         admission_await_news(pressure->fleet->admission, deadline_in(interval));) {
        if ((interval = regulate(pressure, &err)) >= 0)
            continue;
        log_warn("%s", err.message);
        interval = RETRY_DELAY;
    }
}

/* Returning */

/* Gives 0 unless it is waiting to come back. */
static int64_t room_to_return(struct sandbox *sandbox)
{
    LOCK(&sandbox->lock);
    if (!sandbox->record.displaced || sandbox->record.paused ||
        sandbox->record.residency == RESIDENCY_ENDED)
        return 0;
    return MAX(MIN(sandbox->tenancy.size, sandbox->fleet->pressure->budget / 2) - START_COST, 1);
}

/* It queues without the turn, so that a client's wake or a kill can overtake it. */
static void bring_back(void *pointer, const char *id)
{
    struct fleet *fleet = pointer;
    AUTO_SANDBOX struct sandbox *sandbox = fleet_find(fleet, id);
    if (!sandbox)
        return;
    struct ticket ticket = { RANK_RETURN, room_to_return(sandbox), .doomed = &sandbox->doomed };
    struct error err;
    if (ticket.size == 0 || admission_enter(fleet->admission, &ticket, &err) < 0)
        return;
    admission_leave(&ticket);
    if (room_to_return(sandbox) == 0 || sandbox_wake(sandbox, &err) == 0 || fleet->halted)
        return;
    if (err.kind != ERROR_NOT_FOUND)
        log_warn("%s", err.message);
    LOCK(&sandbox->lock);
    sandbox->tenancy.return_at = deadline_in(RETRY_DELAY);
    agenda_cancel(fleet->pressure->returns, id);
    agenda_add(fleet->pressure->returns, id, bring_back, sandbox->tenancy.return_at);
}

static void set_resident(struct pressure *pressure, struct sandbox *sandbox, bool resident)
{
    LOCK(&pressure->lock);
    if (resident && !sandbox->tenancy.listed)
        LIST_INSERT_HEAD(&pressure->residents, sandbox, tenancy.link);
    else if (!resident && sandbox->tenancy.listed)
        LIST_REMOVE(sandbox, tenancy.link);
    sandbox->tenancy.listed = resident;
}

void pressure_plan(struct pressure *pressure, struct sandbox *sandbox)
{
    set_resident(pressure, sandbox, sandbox->vm && !sandbox_is_spilled(sandbox));
    if (sandbox->record.displaced && !sandbox->record.paused)
        agenda_add(pressure->returns, sandbox->record.id, bring_back,
                   MAX(clock_now(), sandbox->tenancy.return_at));
}

void pressure_forget(struct pressure *pressure, struct sandbox *sandbox)
{
    set_resident(pressure, sandbox, false);
    agenda_cancel(pressure->returns, sandbox->record.id);
}

int64_t pressure_budget(const struct pressure *pressure)
{
    return pressure->budget;
}

struct pressure_reading pressure_read(struct pressure *pressure)
{
    LOCK(&pressure->lock);
    return pressure->latest;
}

struct pressure *pressure_new(struct fleet *fleet)
{
    struct pressure *pressure = xcalloc(1, sizeof(*pressure));
    pressure->fleet = fleet;
    pressure->returns = agenda_new(fleet);
    return pressure;
}

int pressure_start(struct pressure *pressure, struct error *err)
{
    if (regulate(pressure, err) < 0 ||
        thread_start(&pressure->thread, "pressure", watch_memory, pressure, err) < 0)
        return -1;
    pressure->started = true;
    log_info("guests may use %lld MiB of memory", (long long)(pressure->budget / MiB));
    return agenda_start(pressure->returns, "returns", 1, err);
}

void pressure_stop(struct pressure *pressure)
{
    admission_stop(pressure->fleet->admission);
    if (pressure->started)
        pthread_join(pressure->thread, NULL);
    agenda_stop(pressure->returns);
    /* Each step of an eviction has a deadline of its own. */
    LOCK(&pressure->lock);
    while (pressure->evictions > 0)
        condition_wait(&pressure->one_evicted, &pressure->lock, NEVER);
}

void pressure_free(struct pressure *pressure)
{
    agenda_free(pressure->returns);
    free(pressure);
}
