/*
 * Time is a count of sandboxes for each residency, multiplied out whenever that changes, so a
 * stored sandbox costs nothing here. CPU is read from each machine when it stops, and every few
 * seconds while it runs. How much of each machine is counted already is written with the totals, so
 * the next server counts exactly the rest.
 *
 * A tenant's totals are written as soon as they change, but at most once in SAVE_INTERVAL. What is
 * not written is guessed after a crash, from where its sandboxes are found.
 */
#include "sandbox/meter.h"

#include "base/agenda.h"
#include "base/clock.h"
#include "base/map.h"
#include "base/memory.h"
#include "base/thread.h"
#include "sandbox/events.h"

#define SAVE_INTERVAL (10 * SECOND)

/* A sandbox that has a machine. */
struct lodger {
    char id[ID_SIZE];
    json_t *machine;
    int64_t counted; /* of its CPU */
    bool runs;
};

struct ledger {
    struct meter_reading reading; /* its machines are those of the last server */
    struct map lodgers;
    int64_t saved_at;
};

struct meter {
    struct catalog *catalog;
    struct agenda *saves; /* by tenant */

    pthread_mutex_t lock; /* all below */
    struct map ledgers;
    bool watching; /* until then, it is told of the sandboxes that the last server left */
};

static const char *name_of(const json_t *machine)
{
    return json_get_text(machine, "name", "");
}

/* With the lock held. */
static struct ledger *ledger_of(struct meter *meter, const char *tenant)
{
    struct ledger *ledger = map_get(&meter->ledgers, tenant);
    if (ledger)
        return ledger;
    ledger = xcalloc(1, sizeof(*ledger));
    struct meter_record *totals = &ledger->reading.totals;
    TEXT_COPY(totals->tenant, tenant);
    totals->since = totals->until = clock_wall();
    map_put(&meter->ledgers, totals->tenant, ledger);
    return ledger;
}

static int64_t milliseconds_between(int64_t earlier, int64_t later)
{
    return MAX(later / MILLISECOND - earlier / MILLISECOND, 0);
}

static void count_time(struct meter_reading *reading)
{
    int64_t now = clock_wall();
    for (enum residency each = 0; each < RESIDENCY_ENDED; each++)
        reading->totals.resided[each] +=
            reading->count[each] * milliseconds_between(reading->totals.until, now);
    reading->totals.until = now;
}

static void count_cpu(struct ledger *ledger, struct lodger *lodger)
{
    int64_t used = MAX(runtime_cpu_time(lodger->machine) / MILLISECOND, lodger->counted);
    ledger->reading.totals.cpu += used - lodger->counted;
    lodger->counted = used;
}

/* With the lock held. Fills machines, unless it is NULL, with how much of each is counted. */
static void catch_up(struct ledger *ledger, json_t *machines)
{
    count_time(&ledger->reading);
    AUTO_FREE void **lodgers = map_values(&ledger->lodgers);
    for (size_t i = 0; i < ledger->lodgers.count; i++) {
        struct lodger *lodger = lodgers[i];
        if (lodger->runs)
            count_cpu(ledger, lodger);
        if (machines)
            json_object_set_new(machines, name_of(lodger->machine), json_integer(lodger->counted));
    }
}

static void save(void *context, const char *tenant);

static void save_soon(struct meter *meter, const struct ledger *ledger)
{
    agenda_add(meter->saves, ledger->reading.totals.tenant, save, ledger->saved_at + SAVE_INTERVAL);
}

static void save(void *context, const char *tenant)
{
    struct meter *meter = context;
    AUTO_JSON json_t *machines = json_object();
    struct meter_record totals;
    {
        LOCK(&meter->lock);
        struct ledger *ledger = ledger_of(meter, tenant);
        catch_up(ledger, machines);
        totals = ledger->reading.totals;
        ledger->saved_at = clock_now();
        if (ledger->reading.count[RESIDENCY_RUNNING] > 0)
            save_soon(meter, ledger);
    }
    totals.machines = machines;
    struct error err;
    if (catalog_put_meter(meter->catalog, &totals, &err) < 0)
        log_warn("the usage of tenant %s is not recorded: %s", tenant, err.message);
}

static void evict(struct ledger *ledger, struct lodger *lodger)
{
    map_remove(&ledger->lodgers, lodger->id);
    json_decref(lodger->machine);
    free(lodger);
}

static void follow_machine(struct ledger *ledger, const struct sandbox_record *record)
{
    struct lodger *lodger = map_get(&ledger->lodgers, record->id);
    if (lodger)
        count_cpu(ledger, lodger);
    if (lodger && !text_equal(name_of(lodger->machine), name_of(record->machine)))
        evict(ledger, take_pointer(&lodger));
    if (!lodger && record->machine) {
        const json_t *counted =
            json_object_get(ledger->reading.totals.machines, name_of(record->machine));
        lodger = xmalloc(sizeof(*lodger));
        *lodger = (struct lodger){ .machine = json_incref(record->machine),
                                   .counted = json_integer_value(counted) };
        TEXT_COPY(lodger->id, record->id);
        map_put(&ledger->lodgers, lodger->id, lodger);
    }
    if (lodger)
        lodger->runs = record->residency == RESIDENCY_RUNNING;
}

static void observe(void *context, const struct sandbox_event *event)
{
    struct meter *meter = context;
    const struct sandbox_record *record = event->record;
    if (event->from == record->residency)
        return;
    LOCK(&meter->lock);
    struct ledger *ledger = ledger_of(meter, record->tenant);
    struct meter_reading *reading = &ledger->reading;
    if (meter->watching)
        count_time(reading);
    else /* all since the last write will be counted, and it may be younger than that */
        reading->totals.resided[record->residency] -=
            milliseconds_between(reading->totals.until, record->started_at);
    if (event->from != RESIDENCY_ENDED)
        reading->count[event->from]--;
    if (record->residency != RESIDENCY_ENDED)
        reading->count[record->residency]++;
    follow_machine(ledger, record);
    save_soon(meter, ledger);
}

static void load(void *meter, const struct meter_record *record)
{
    ledger_of(meter, record->tenant)->reading.totals = *record;
    json_incref(record->machines);
}

struct meter *meter_open(struct catalog *catalog, struct error *err)
{
    struct meter *meter = xmalloc(sizeof(*meter));
    *meter = (struct meter){ catalog, agenda_new(meter) };
    if (catalog_each_meter(catalog, load, meter, err) < 0)
        meter_close(take_pointer(&meter));
    return meter;
}

int meter_watch(struct meter *meter, struct fleet *fleet, struct error *err)
{
    fleet_observe(fleet, observe, meter);
    LOCK(&meter->lock);
    meter->watching = true;
    return agenda_start(meter->saves, "meter", 1, err);
}

static void ledger_free(struct ledger *ledger)
{
    AUTO_FREE void **lodgers = map_values(&ledger->lodgers);
    for (size_t i = ledger->lodgers.count; i-- > 0;)
        evict(ledger, lodgers[i]);
    json_decref(ledger->reading.totals.machines);
    free(ledger);
}

void meter_close(struct meter *meter)
{
    if (!meter)
        return;
    agenda_stop(meter->saves);
    AUTO_FREE void **ledgers = map_values(&meter->ledgers);
    for (size_t i = meter->ledgers.count; i-- > 0;) {
        const char *tenant = ((struct ledger *)ledgers[i])->reading.totals.tenant;
        if (meter->watching)
            save(meter, tenant);
        ledger_free(map_remove(&meter->ledgers, tenant));
    }
    agenda_free(meter->saves);
    free(meter);
}

void meter_add_machine(struct meter *meter, const char *tenant, const json_t *machine)
{
    int64_t used = runtime_cpu_time(machine) / MILLISECOND;
    LOCK(&meter->lock);
    struct ledger *ledger = ledger_of(meter, tenant);
    ledger->reading.totals.cpu += used;
    save_soon(meter, ledger);
}

struct meter_reading meter_read(struct meter *meter, const char *tenant)
{
    LOCK(&meter->lock);
    struct ledger *ledger = ledger_of(meter, tenant);
    catch_up(ledger, NULL);
    struct meter_reading reading = ledger->reading;
    reading.totals.machines = NULL;
    return reading;
}
