/* Filtering and paging. A page keeps only the best limit + 1 records that it has met. */
#include "base/memory.h"
#include "service/internal.h"
#include "service/sandboxes.h"

struct selection {
    struct list_cursor after;
    bool oldest_first;
    size_t limit;
    size_t record_size;
    void (*free_record)(void *record);

    struct list_cursor *places;
    char *records;
    size_t count;
};

static bool precedes(const struct selection *selection, const struct list_cursor *a,
                     const struct list_cursor *b)
{
    int order = a->time != b->time ? (a->time < b->time ? -1 : 1) : strcmp(a->id, b->id);
    return selection->oldest_first ? order < 0 : order > 0;
}

static void *record_at(const struct selection *selection, size_t index)
{
    return selection->records + index * selection->record_size;
}

static void selection_begin(struct selection *selection)
{
    selection->places = xcalloc(selection->limit + 1, sizeof(*selection->places));
    selection->records = xcalloc(selection->limit + 1, selection->record_size);
}

/* Gives the room to copy a record into, or NULL if it is not on this page. */
static void *admit(struct selection *selection, int64_t time, const char *id)
{
    struct list_cursor place = { .time = time };
    TEXT_COPY(place.id, id);
    if (*selection->after.id && !precedes(selection, &selection->after, &place))
        return NULL;
    size_t at = selection->count;
    while (at > 0 && precedes(selection, &place, &selection->places[at - 1]))
        at--;
    if (at > selection->limit)
        return NULL;

    if (selection->count > selection->limit)
        selection->free_record(record_at(selection, --selection->count));
    size_t behind = selection->count++ - at;
    memmove(&selection->places[at + 1], &selection->places[at], behind * sizeof(place));
    memmove(record_at(selection, at + 1), record_at(selection, at),
            behind * selection->record_size);
    selection->places[at] = place;
    return record_at(selection, at);
}

static void *selection_end(struct selection *selection, size_t *count, struct list_cursor *next)
{
    *next = (struct list_cursor){ 0 };
    if (selection->count > selection->limit) {
        selection->free_record(record_at(selection, --selection->count));
        *next = selection->places[selection->count - 1];
    }
    *count = selection->count;
    free(selection->places);
    return selection->records;
}

struct listing {
    const void *query;
    struct selection selection;
};

static bool sandbox_matches(const struct sandbox_query *query, const struct sandbox_record *record)
{
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)query->metadata, key, value) {
        if (!json_equal(value, json_object_get(record->options.metadata, key)))
            return false;
    }
    return record->residency != RESIDENCY_ENDED &&
           (record->paused ? query->paused : query->running) &&
           record->started_at >= query->started_after &&
           (!query->template || text_equal(query->template, record->template_id) ||
            text_equal(query->template, record->alias));
}

static void consider_sandbox(void *context, struct sandbox *sandbox)
{
    struct listing *listing = context;
    AUTO_RECORD struct sandbox_record record = { 0 };
    sandbox_describe(sandbox, &record);
    if (!sandbox_matches(listing->query, &record))
        return;
    struct sandbox_record *room = admit(&listing->selection, record.started_at, record.id);
    if (room)
        sandbox_record_copy(room, &record);
}

static void free_sandbox_record(void *record)
{
    sandbox_record_free(record);
}

int service_list(struct service *service, const struct caller *caller,
                 const struct sandbox_query *query, struct sandbox_page *out, struct error *err)
{
    if (service_authenticate(service, caller, err) < 0)
        return -1;
    struct listing listing = { query,
                               { query->after, query->oldest_first, query->limit,
                                 sizeof(struct sandbox_record), free_sandbox_record } };
    selection_begin(&listing.selection);
    fleet_each(service->fleet, 1, consider_sandbox, &listing);
    out->records = selection_end(&listing.selection, &out->count, &out->next);
    return 0;
}

void sandbox_page_free(struct sandbox_page *page)
{
    for (size_t i = 0; i < page->count; i++)
        sandbox_record_free(&page->records[i]);
    free(page->records);
}

static void consider_template(void *context, const struct template_record *record)
{
    struct listing *listing = context;
    const struct snapshot_query *query = listing->query;
    if (!*record->sandbox_id ||
        (query->sandbox_id && !text_equal(query->sandbox_id, record->sandbox_id)) ||
        (query->name && !template_matches(record, query->name)))
        return;
    struct template_record *room = admit(&listing->selection, record->created_at, record->id);
    if (room)
        template_record_copy(room, record);
}

static void free_template_record(void *record)
{
    template_record_free(record);
}

int service_list_snapshots(struct service *service, const struct caller *caller,
                           const struct snapshot_query *query, struct snapshot_page *out,
                           struct error *err)
{
    if (service_authenticate(service, caller, err) < 0)
        return -1;
    struct listing listing = { query,
                               { query->after, false, query->limit, sizeof(struct template_record),
                                 free_template_record } };
    selection_begin(&listing.selection);
    templates_each(service->templates, consider_template, &listing);
    out->records = selection_end(&listing.selection, &out->count, &out->next);
    return 0;
}

void snapshot_page_free(struct snapshot_page *page)
{
    for (size_t i = 0; i < page->count; i++)
        template_record_free(&page->records[i]);
    free(page->records);
}
