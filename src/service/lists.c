/* Filtering and paging. */
#include "base/memory.h"
#include "service/internal.h"
#include "service/sandboxes.h"

/* How many sandboxes are taken from the fleet at a time. */
#define BATCH 128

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

/* Adds a sandbox to the page if it matches, and says whether those after it matter. */
static bool consider_sandbox(const struct sandbox_query *query, struct sandbox *sandbox,
                             struct list_cursor *place, struct sandbox_page *page)
{
    AUTO_RECORD struct sandbox_record record = { 0 };
    sandbox_describe(sandbox, &record);
    *place = list_cursor_at(record.started_at, record.id);
    if (!sandbox_matches(query, &record))
        return query->oldest_first || record.started_at >= query->started_after;
    if (page->count < query->limit) {
        sandbox_record_copy(&page->records[page->count++], &record);
        return true;
    }
    const struct sandbox_record *last = &page->records[page->count - 1];
    page->next = list_cursor_at(last->started_at, last->id);
    return false;
}

int service_list(struct service *service, const struct caller *caller,
                 const struct sandbox_query *query, struct sandbox_page *out, struct error *err)
{
    struct principal who;
    const char *tenant = caller->tenant;
    if (service_authorize(service, caller, MAY_VIEW, &who, err) < 0 ||
        principal_scope(&who, &tenant, err) < 0)
        return -1;
    *out = (struct sandbox_page){ .records = xcalloc(query->limit, sizeof(*out->records)) };
    struct list_cursor place = query->after;
    for (bool more = true; more;) {
        struct sandbox *batch[BATCH];
        size_t count =
            fleet_page(service->fleet, tenant, (struct fleet_place){ place.time, place.id },
                       query->oldest_first, batch, BATCH);
        for (size_t i = 0; i < count; i++) {
            more = more && consider_sandbox(query, batch[i], &place, out);
            sandbox_release(batch[i]);
        }
        more &= count == BATCH;
    }
    return 0;
}

void sandbox_page_free(struct sandbox_page *page)
{
    for (size_t i = 0; i < page->count; i++)
        sandbox_record_free(&page->records[i]);
    free(page->records);
}

struct listing {
    const struct snapshot_query *query;
    struct snapshot_page *page; /* keeps only the newest limit + 1 records that it has met */
};

static bool is_newer(int64_t time, const char *id, const struct template_record *than)
{
    return time != than->created_at ? time > than->created_at : strcmp(id, than->id) > 0;
}

static void consider_template(void *context, const struct template_record *record)
{
    const struct snapshot_query *query = ((struct listing *)context)->query;
    struct snapshot_page *page = ((struct listing *)context)->page;
    if (!*record->sandbox_id ||
        (query->sandbox_id && !text_equal(query->sandbox_id, record->sandbox_id)) ||
        (query->name && !template_matches(record, query->name)) ||
        (*query->after.id && !is_newer(query->after.time, query->after.id, record)))
        return;
    size_t at = page->count;
    while (at > 0 && is_newer(record->created_at, record->id, &page->records[at - 1]))
        at--;
    if (at > query->limit)
        return;
    if (page->count > query->limit)
        template_record_free(&page->records[--page->count]);
    memmove(&page->records[at + 1], &page->records[at], (page->count++ - at) * sizeof(*record));
    template_record_copy(&page->records[at], record);
}

int service_list_snapshots(struct service *service, const struct caller *caller,
                           const struct snapshot_query *query, struct snapshot_page *out,
                           struct error *err)
{
    AUTO_TENANT struct tenant_record tenant = { 0 };
    if (service_choose_tenant(service, caller, MAY_VIEW, &tenant, err) < 0)
        return -1;
    *out = (struct snapshot_page){ .records = xcalloc(query->limit + 1, sizeof(*out->records)) };
    templates_each(service->templates, tenant.name, consider_template,
                   &(struct listing){ query, out });
    if (out->count > query->limit) {
        template_record_free(&out->records[--out->count]);
        const struct template_record *last = &out->records[out->count - 1];
        out->next = list_cursor_at(last->created_at, last->id);
    }
    return 0;
}

void snapshot_page_free(struct snapshot_page *page)
{
    for (size_t i = 0; i < page->count; i++)
        template_record_free(&page->records[i]);
    free(page->records);
}
