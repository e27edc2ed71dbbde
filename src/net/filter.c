#include "net/filter.h"

#include "base/file.h"
#include "base/memory.h"
#include "base/thread.h"
#include "net/namespace.h"
#include "net/nftables.h"
#include "net/plan.h"
#include "net/ruleset.h"

/* What the sets hold for one link. It is in SET_RULED if it has either. */
struct entry {
    struct ruling *rulings;
    size_t count;
    bool named;
};

struct filter {
    pthread_mutex_t socket_lock; /* the kernel takes one transaction at a time in any case */
    int socket;
    struct entry entries[LINK_LIMIT];
};

static void learn_ruling(void *context, const struct element *element)
{
    struct filter *filter = context;
    unsigned link = LINK_NUMBER(element->key[0]);
    if (link >= LINK_LIMIT)
        return;
    struct entry *entry = &filter->entries[link];
    entry->rulings = xreallocarray(entry->rulings, entry->count + 1, sizeof(struct ruling));
    entry->rulings[entry->count++] =
        (struct ruling){ { element->key[1], element->key[2] }, element->value };
}

static void learn_named(void *context, const struct element *element)
{
    struct filter *filter = context;
    unsigned link = LINK_NUMBER(element->key[0]);
    if (link < LINK_LIMIT)
        filter->entries[link].named = true;
}

static int open_and_learn(struct filter *filter, int hub, struct error *err)
{
    AUTO_RETURN int home = namespace_enter(hub, err);
    if (home < 0 || (filter->socket = netlink_open(NETLINK_NETFILTER, err)) < 0 ||
        nftables_list_elements(filter->socket, SET_RULINGS, learn_ruling, filter, err) < 0)
        return -1;
    return nftables_list_elements(filter->socket, SET_NAMED, learn_named, filter, err);
}

struct filter *filter_open(int hub, struct error *err)
{
    struct filter *filter = xcalloc(1, sizeof(*filter));
    filter->socket = -1;
    if (open_and_learn(filter, hub, err) == 0)
        return filter;
    filter_close(filter);
    return NULL;
}

void filter_close(struct filter *filter)
{
    if (!filter)
        return;
    for (size_t i = 0; i < LINK_LIMIT; i++)
        free(filter->entries[i].rulings);
    close_fd(&filter->socket);
    free(filter);
}

static bool is_ruled(const struct entry *entry)
{
    return entry->count > 0 || entry->named;
}

bool filter_has_rules(const struct filter *filter, unsigned link)
{
    return is_ruled(&filter->entries[link]);
}

static bool entries_equal(const struct entry *a, const struct entry *b)
{
    return a->named == b->named && a->count == b->count &&
           (a->count == 0 || memcmp(a->rulings, b->rulings, a->count * sizeof(*a->rulings)) == 0);
}

static void request_each(struct batch *batch, element_request *request, unsigned link,
                         const struct entry *entry)
{
    struct element member = { .key = { LINK_ADDRESS(link) }, .key_len = 1 };
    if (is_ruled(entry))
        request(batch, SET_RULED, &member);
    if (entry->named)
        request(batch, SET_NAMED, &member);
    for (size_t i = 0; i < entry->count; i++) {
        const struct ruling *ruling = &entry->rulings[i];
        struct element element = {
            .key = { LINK_ADDRESS(link), ruling->range.first, ruling->range.last },
            .key_len = 3,
            .value = ruling->verdict,
        };
        request(batch, SET_RULINGS, &element);
    }
}

static int commit(struct filter *filter, struct batch *batch, struct error *err)
{
    LOCK(&filter->socket_lock);
    return nftables_commit(filter->socket, batch, err);
}

int filter_set(struct filter *filter, unsigned link, const struct policy *policy, struct error *err)
{
    struct entry *entry = &filter->entries[link];
    AUTO_BUFFER struct buffer rulings = { 0 };
    policy_write_rulings(policy, &rulings);
    struct entry wanted = { (struct ruling *)rulings.data, rulings.len / sizeof(struct ruling),
                            policy_has_names(policy) };
    if (entries_equal(entry, &wanted))
        return 0;

    AUTO_BATCH struct batch batch = { 0 };
    nftables_begin(&batch);
    request_each(&batch, nftables_delete_element, link, entry);
    request_each(&batch, nftables_add_element, link, &wanted);
    if (commit(filter, &batch, err) < 0)
        return error_wrap(err, "set a sandbox's network rules");

    free(entry->rulings);
    *entry = (struct entry){ .count = wanted.count, .named = wanted.named };
    if (wanted.count > 0)
        entry->rulings = memcpy(xcalloc(wanted.count, sizeof(struct ruling)), wanted.rulings,
                                wanted.count * sizeof(struct ruling));
    return 0;
}
