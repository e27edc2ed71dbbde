#include "sandbox/history.h"

#include "base/log.h"
#include "base/memory.h"
#include "sandbox/internal.h"
#include "sandbox/outputs.h"

#define SAMPLE_PATIENCE (10 * SECOND)

/* A load needs two readings, and a guest counts its time in hundredths of a second. */
#define FIRST_SAMPLE_SPAN (100 * MILLISECOND)

static void append_bounded(struct buffer *items, const void *item, size_t size, size_t limit)
{
    if (items->len == size * limit)
        buffer_consume(items, size);
    buffer_append(items, item, size);
}

void history_note(struct sandbox *sandbox, enum happening kind, int64_t value)
{
    struct history_event event = { .time = clock_wall(), .value = value, .kind = kind };
    events_tell(sandbox, kind, value);
    LOCK(&sandbox->lock);
    append_bounded(&sandbox->changes, &event, sizeof(event), HISTORY_CHANGE_LIMIT);
}

static void add_event(struct buffer *events, struct history_event event)
{
    buffer_append(events, &event, sizeof(event));
}

static void add_process(void *events, const struct command_status *status)
{
    static const enum happening ends[] = {
        [COMMAND_EXITED] = HAPPENED_PROCESS_EXIT,
        [COMMAND_KILLED] = HAPPENED_PROCESS_KILL,
        [COMMAND_LOST] = HAPPENED_PROCESS_LOSS,
    };
    add_event(events,
              (struct history_event){ status->started_at, 0, status->pid, HAPPENED_PROCESS_START });
    if (status->state != COMMAND_RUNNING && status->state < ARRAY_LEN(ends))
        add_event(events, (struct history_event){ status->ended_at, status->result, status->pid,
                                                  ends[status->state] });
}

static int add_live_events(struct sandbox *sandbox, struct buffer *out, struct error *err)
{
    AUTO_VISIT struct visit visit = { 0 };
    /* One that has ended just now shows that in its next log. */
    if (sandbox_look_in(sandbox, &visit, err) < 0)
        return err->kind == ERROR_NOT_FOUND ? 0 : -1;
    outputs_each(guest_outputs(visit.guest), add_process, out);
    LOCK(&sandbox->lock);
    BUFFER_FOREACH (struct history_event, change, &sandbox->changes)
        add_event(out, *change);
    return 0;
}

static int compare_events(const void *first, const void *second)
{
    const struct history_event *a = first;
    const struct history_event *b = second;
    return a->time != b->time ? (a->time < b->time ? -1 : 1) : (int)a->kind - (int)b->kind;
}

int history_events(struct fleet *fleet, const struct sandbox_record *record, struct buffer *out,
                   struct error *err)
{
    add_event(out, (struct history_event){ .time = record->started_at, .kind = HAPPENED_CREATE });
    AUTO_SANDBOX struct sandbox *sandbox = fleet_find(fleet, record->id);
    if (record->residency == RESIDENCY_ENDED)
        add_event(out, (struct history_event){ .time = record->end_at, .kind = HAPPENED_END });
    else if (sandbox && add_live_events(sandbox, out, err) < 0)
        return -1;
    size_t size = sizeof(struct history_event);
    qsort(out->data, out->len / size, size, compare_events);
    return 0;
}

/* Needs the lock. Zeroed if there is none. */
static struct history_sample newest_sample(const struct sandbox *sandbox)
{
    const struct history_sample *samples = (const void *)sandbox->samples.data;
    size_t count = sandbox->samples.len / sizeof(*samples);
    return count ? samples[count - 1] : (struct history_sample){ 0 };
}

static int measure(struct guest *guest, struct usage earlier, struct history_sample *out,
                   struct error *err)
{
    int64_t deadline = deadline_in(SAMPLE_PATIENCE);
    if (usage_sample(guest, deadline, &out->usage, err) < 0)
        return -1;
    /* A rollback or a boot sets the counters back. */
    if (earlier.cpu_total == 0 || out->usage.cpu_total <= earlier.cpu_total) {
        earlier = out->usage;
        clock_sleep(FIRST_SAMPLE_SPAN);
        if (usage_sample(guest, deadline, &out->usage, err) < 0)
            return -1;
    }
    out->cpu_percent = usage_cpu_percent(&earlier, &out->usage);
    return 0;
}

/* With earlier zeroed, or too old to compare with, the load is that of a short span from now. */
static int take_sample(struct sandbox *sandbox, struct usage earlier, struct history_sample *out,
                       struct error *err)
{
    *out = (struct history_sample){ .time = clock_wall() };
    AUTO_VISIT struct visit visit = { 0 };
    if (sandbox_observe(sandbox, &visit))
        return measure(visit.guest, earlier, out, err) < 0 ? -1 : 1;
    LOCK(&sandbox->lock);
    out->usage = sandbox->idle.usage;
    return out->usage.cpu_count > 0 && !sandbox->record.paused &&
           sandbox->record.residency != RESIDENCY_ENDED;
}

int history_sample_now(struct sandbox *sandbox, struct history_sample *out, struct error *err)
{
    return take_sample(sandbox, (struct usage){ 0 }, out, err);
}

static void sample_if_due(struct sandbox *sandbox)
{
    struct history_sample newest, sample;
    {
        LOCK(&sandbox->lock);
        newest = newest_sample(sandbox);
    }
    if (newest.time / SECOND == clock_wall() / SECOND)
        return;
    struct error err;
    int found = take_sample(sandbox, newest.usage, &sample, &err);
    if (found < 0)
        log_debug("sandbox %s gave no sample: %s", sandbox->record.id, err.message);
    LOCK(&sandbox->lock);
    if (found > 0 && newest_sample(sandbox).time / SECOND < sample.time / SECOND)
        append_bounded(&sandbox->samples, &sample, sizeof(sample), HISTORY_SAMPLE_LIMIT);
}

void history_samples(struct sandbox *sandbox, struct buffer *out)
{
    sample_if_due(sandbox);
    LOCK(&sandbox->lock);
    BUFFER_FOREACH (struct history_sample, sample, &sandbox->samples)
        buffer_append(out, sample, sizeof(*sample));
}
