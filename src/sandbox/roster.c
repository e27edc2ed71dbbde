#include "sandbox/roster.h"

#include "base/memory.h"
#include "sandbox/internal.h"

/* It exists while it has a member. */
struct team {
    char tenant[TENANT_SIZE];
    struct buffer members;
};

static struct sandbox **members_of(const struct buffer *list)
{
    return (struct sandbox **)list->data;
}

static size_t count_of(const struct buffer *list)
{
    return list->len / sizeof(struct sandbox *);
}

static struct fleet_place place_of(const struct sandbox *sandbox)
{
    return (struct fleet_place){ sandbox->record.started_at, sandbox->record.id };
}

/* How many sandboxes come before a place, or with `including` before it and at it. */
static size_t rank_of(const struct buffer *list, struct fleet_place place, bool including)
{
    size_t low = 0;
    for (size_t high = count_of(list); low < high;) {
        size_t middle = (low + high) / 2;
        struct fleet_place other = place_of(members_of(list)[middle]);
        if (other.started_at != place.started_at ? other.started_at < place.started_at
                                                 : strcmp(other.id, place.id) < including)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static void insert(struct buffer *list, struct sandbox *sandbox)
{
    size_t at = rank_of(list, place_of(sandbox), false), after = count_of(list) - at;
    buffer_append(list, &sandbox, sizeof(struct sandbox *));
    memmove(members_of(list) + at + 1, members_of(list) + at, after * sizeof(struct sandbox *));
    members_of(list)[at] = sandbox;
}

static void withdraw(struct buffer *list, const struct sandbox *sandbox)
{
    size_t at = rank_of(list, place_of(sandbox), false), after = count_of(list) - at - 1;
    memmove(members_of(list) + at, members_of(list) + at + 1, after * sizeof(struct sandbox *));
    list->len -= sizeof(struct sandbox *);
    if (list->len == 0)
        buffer_free(list);
}

void roster_add(struct roster *roster, struct sandbox *sandbox)
{
    struct team *team = map_get(&roster->tenants, sandbox->record.tenant);
    if (!team) {
        team = xcalloc(1, sizeof(*team));
        TEXT_COPY(team->tenant, sandbox->record.tenant);
        map_put(&roster->tenants, team->tenant, team);
    }
    insert(&roster->all, sandbox);
    insert(&team->members, sandbox);
}

void roster_remove(struct roster *roster, struct sandbox *sandbox)
{
    struct team *team = map_get(&roster->tenants, sandbox->record.tenant);
    withdraw(&roster->all, sandbox);
    withdraw(&team->members, sandbox);
    if (team->members.len == 0)
        free(map_remove(&roster->tenants, team->tenant));
}

size_t roster_page(const struct roster *roster, const char *tenant, struct fleet_place from,
                   bool forwards, struct sandbox **out, size_t limit)
{
    const struct team *team = tenant ? map_get(&roster->tenants, tenant) : NULL;
    if (tenant && !team)
        return 0;
    const struct buffer *list = team ? &team->members : &roster->all;
    size_t all = count_of(list);
    size_t at = *from.id ? rank_of(list, from, forwards) : forwards ? 0 : all;
    size_t count = MIN(limit, forwards ? all - at : at);
    for (size_t i = 0; i < count; i++)
        out[i] = sandbox_hold(members_of(list)[forwards ? at + i : at - 1 - i]);
    return count;
}

void roster_list(const struct roster *roster, const char *tenant, struct buffer *out)
{
    const struct team *team = map_get(&roster->tenants, tenant);
    for (size_t i = 0; team && i < count_of(&team->members); i++) {
        struct sandbox *held = sandbox_hold(members_of(&team->members)[i]);
        buffer_append(out, &held, sizeof(struct sandbox *));
    }
}
