/*
 * A contact is one question or one connection that a guest has put to the hub. This table holds
 * each link's policy and its contacts in progress, bounds them, cuts those that a new policy
 * forbids, and reports what is refused. Safe from any thread.
 */
#pragma once

#include <sys/queue.h>

#include "net/refusal.h"

#define HTTP_PORT 80
#define HTTPS_PORT 443

enum contact_kind {
    CONTACT_DNS,
    CONTACT_WEB,
    CONTACT_KIND_COUNT,
};

struct contact {
    unsigned link;
    enum contact_kind kind;
    int fd; /* the guest's connection, or -1 for a datagram; close it only after contact_end() */
    uint16_t port; /* that the guest dialled */

    /* The table's own: */
    struct contacts *contacts;
    LIST_ENTRY(contact) siblings;
    char name[NAME_SIZE]; /* with address, whom it is connected to; else empty */
    uint32_t address;
    bool has_named; /* it has said whom it wants */
};

struct contacts *contacts_new(void);

/* Cuts every contact, waits until all have ended, and frees the table. */
void contacts_free(struct contacts *contacts);

/* Takes the policy over. Until a link has one, and with a zeroed one, it is refused everything. */
void contacts_set_policy(struct contacts *contacts, unsigned link, struct policy *policy);

/* Enters a contact whose first four fields are set. False if its link, or all, have too many. */
bool contact_begin(struct contacts *contacts, struct contact *contact);
void contact_end(struct contact *contact);

/* These two report a refusal. */
bool contact_may_resolve(struct contact *contact, const char *name);

/* If the policy admits this, it is checked again at each change of policy. */
bool contact_may_connect(struct contact *contact, const char *name, uint32_t address);

/* What a guest has tried, as far as it is known without a name. */
struct packet {
    const char *protocol;
    uint32_t address;
    uint16_t port;
    bool relayed; /* the relay sent it on the guest's behalf */
};

/* Finds out why it was refused, and reports that. A number that is no link's is ignored. */
void contacts_report_packet(struct contacts *contacts, unsigned link, const struct packet *packet);

/* As network_observe(). */
void contacts_observe(struct contacts *contacts, refusal_fn *observe, void *context);

/* Resets the guest's connection, which ends every wait on it. */
void contact_cut(const struct contact *contact);
