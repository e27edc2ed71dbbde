#include "sandbox/events.h"

#include "sandbox/internal.h"

struct observer {
    observer_fn *observe;
    void *context;
};

static void introduce(void *pointer, struct sandbox *sandbox)
{
    const struct observer *observer = pointer;
    struct sandbox_event event = { HAPPENED_FOUND, &sandbox->record, .from = RESIDENCY_ENDED };
    observer->observe(observer->context, &event);
}

void fleet_observe(struct fleet *fleet, observer_fn *observe, void *context)
{
    struct observer observer = { observe, context };
    buffer_append(&fleet->audience.observers, &observer, sizeof(observer));
    fleet_each(fleet, 1, introduce, &observer);
    BUFFER_FOREACH (struct sandbox_record, record, &fleet->audience.casualties)
        observe(context, &(struct sandbox_event){ HAPPENED_END, record, .from = RESIDENCY_ENDED });
}

static void keep_casualty(struct sandbox *sandbox)
{
    struct sandbox_record record;
    sandbox_describe(sandbox, &record);
    LOCK(&sandbox->fleet->lock);
    buffer_append(&sandbox->fleet->audience.casualties, &record, sizeof(record));
}

static void tell(const struct audience *audience, const struct sandbox_event *event)
{
    BUFFER_FOREACH (struct observer, observer, &audience->observers)
        observer->observe(observer->context, event);
}

void events_tell(struct sandbox *sandbox, enum happening kind, int64_t value)
{
    if (!sandbox->enrolled)
        return;
    AUTO_RECORD struct sandbox_record record;
    sandbox_describe(sandbox, &record);
    tell(&sandbox->fleet->audience,
         &(struct sandbox_event){ kind, &record, value, record.residency });
}

void events_tell_move(struct sandbox *sandbox, enum residency from)
{
    static const enum happening arrivals[] = {
        [RESIDENCY_RUNNING] = HAPPENED_WAKE,
        [RESIDENCY_PARKED] = HAPPENED_PARK,
        [RESIDENCY_STORED] = HAPPENED_STORE,
        [RESIDENCY_ENDED] = HAPPENED_END,
    };
    const struct audience *audience = &sandbox->fleet->audience;
    enum residency to = sandbox->record.residency;
    if (!sandbox->enrolled || from == to)
        return;
    if (to == RESIDENCY_ENDED && !audience->open)
        keep_casualty(sandbox);
    enum happening kind = sandbox->custody.left ? HAPPENED_LEAVE : arrivals[to];
    tell(audience, &(struct sandbox_event){ kind, &sandbox->record, .from = from });
}

void events_tell_distant_end(struct fleet *fleet, const struct sandbox_record *record)
{
    tell(&fleet->audience,
         &(struct sandbox_event){ HAPPENED_END, record, .from = RESIDENCY_ENDED });
}

void events_enroll(struct sandbox *sandbox, enum happening kind)
{
    /* With the turn, so that nothing can happen to it before it is known. */
    turn_seize(sandbox, "create");
    AUTO_TURN struct sandbox *turn = sandbox;
    fleet_add(sandbox->fleet, sandbox);
    tell(&sandbox->fleet->audience,
         &(struct sandbox_event){ kind, &sandbox->record, .from = RESIDENCY_ENDED });
}

void events_close(struct audience *audience)
{
    BUFFER_FOREACH (struct sandbox_record, record, &audience->casualties)
        sandbox_record_free(record);
    buffer_free(&audience->casualties);
    buffer_free(&audience->observers);
}
