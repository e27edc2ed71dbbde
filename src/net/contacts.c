#include "net/contacts.h"

#include "base/clock.h"
#include "base/memory.h"
#include "base/thread.h"
#include "net/plan.h"

/* Each contact has a thread. */
static const struct {
    unsigned for_link;
    unsigned for_all;
} limits[CONTACT_KIND_COUNT] = {
    [CONTACT_DNS] = { 64, 1024 },
    [CONTACT_WEB] = { 256, 8192 },
};

/* One link's share. */
struct line {
    struct policy policy;
    LIST_HEAD(, contact) contacts;
    unsigned counts[CONTACT_KIND_COUNT];
};

struct contacts {
    pthread_mutex_t lock; /* guards all of this, and the table's fields of every contact */
    pthread_cond_t one_ended;
    unsigned counts[CONTACT_KIND_COUNT];
    struct line lines[LINK_LIMIT];
};

struct contacts *contacts_new(void)
{
    return xcalloc(1, sizeof(struct contacts));
}

static void end_all(struct contacts *contacts)
{
    LOCK(&contacts->lock);
    for (size_t link = 0; link < LINK_LIMIT; link++) {
        policy_free(&contacts->lines[link].policy);
        struct contact *contact;
        LIST_FOREACH (contact, &contacts->lines[link].contacts, siblings)
            contact_cut(contact);
    }
    /* Whatever a contact waits for has a deadline of its own, or has just been cut. */
    while (contacts->counts[CONTACT_DNS] > 0 || contacts->counts[CONTACT_WEB] > 0)
        condition_wait(&contacts->one_ended, &contacts->lock, NEVER);
}

void contacts_free(struct contacts *contacts)
{
    end_all(contacts);
    free(contacts);
}

void contacts_set_policy(struct contacts *contacts, unsigned link, struct policy *policy)
{
    LOCK(&contacts->lock);
    struct line *line = &contacts->lines[link];
    policy_free(&line->policy);
    line->policy = *policy;
    *policy = (struct policy){ 0 };

    struct contact *contact;
    LIST_FOREACH (contact, &line->contacts, siblings)
        if (contact->name[0] && !policy_admits(&line->policy, contact->name, contact->address))
            contact_cut(contact);
}

bool contact_begin(struct contacts *contacts, struct contact *contact)
{
    if (contact->link >= LINK_LIMIT)
        return false;
    LOCK(&contacts->lock);
    struct line *line = &contacts->lines[contact->link];
    if (line->counts[contact->kind] == limits[contact->kind].for_link ||
        contacts->counts[contact->kind] == limits[contact->kind].for_all)
        return false;
    line->counts[contact->kind]++;
    contacts->counts[contact->kind]++;
    contact->contacts = contacts;
    LIST_INSERT_HEAD(&line->contacts, contact, siblings);
    return true;
}

void contact_end(struct contact *contact)
{
    struct contacts *contacts = contact->contacts;
    LOCK(&contacts->lock);
    LIST_REMOVE(contact, siblings);
    contacts->lines[contact->link].counts[contact->kind]--;
    contacts->counts[contact->kind]--;
    pthread_cond_signal(&contacts->one_ended);
}

bool contact_may_resolve(struct contact *contact, const char *name)
{
    LOCK(&contact->contacts->lock);
    return policy_resolves(&contact->contacts->lines[contact->link].policy, name);
}

bool contact_may_connect(struct contact *contact, const char *name, uint32_t address)
{
    LOCK(&contact->contacts->lock);
    if (!policy_admits(&contact->contacts->lines[contact->link].policy, name, address))
        return false;
    TEXT_COPY(contact->name, name);
    contact->address = address;
    return true;
}

/* A plain close would let a reply that was cut short pass for a whole one. */
void contact_cut(const struct contact *contact)
{
    struct sockaddr nobody = { .sa_family = AF_UNSPEC };
    if (contact->fd >= 0 && connect(contact->fd, &nobody, sizeof(nobody)) < 0)
        shutdown(contact->fd, SHUT_RDWR);
}
