/*
 * Tells tenants' own servers of events, by signed POSTs that are tried until they are taken. Each
 * webhook has its own queue, in the catalog, and its own thread. Safe from any thread.
 */
#pragma once

#include "catalog/webhooks.h"

#define WEBHOOK_LIMIT 16                 /* for each tenant */
#define WEBHOOK_BACKLOG_LIMIT (16 * MiB) /* for each webhook; past it new events are dropped */

enum webhook_event {
    WEBHOOK_SANDBOX_CREATED,
    WEBHOOK_SANDBOX_UPDATED,
    WEBHOOK_SANDBOX_PAUSED,
    WEBHOOK_SANDBOX_RESUMED,
    WEBHOOK_SANDBOX_CHECKPOINTED,
    WEBHOOK_SANDBOX_ROLLED_BACK,
    WEBHOOK_SANDBOX_KILLED,
    WEBHOOK_APPROVAL_REQUESTED,
    WEBHOOK_APPROVAL_DECIDED, /* approved, denied or expired */
    WEBHOOK_POLICY_UPDATED,
    WEBHOOK_TEST, /* only webhooks_test() sends it, and nobody subscribes */
};

struct commons;
struct webhooks;

/* Goes on with what the last server had not delivered. An event is given up after retry_for. */
struct webhooks *webhooks_open(struct catalog *catalog, int64_t retry_for, struct error *err);
void webhooks_close(struct webhooks *webhooks);

/* Makes them the cluster's, before the commons start. Each node still sends its own events. */
void webhooks_share(struct webhooks *webhooks, struct commons *commons);

/*
 * Queues an event for those of a tenant's webhooks that take it. That costs a write to the catalog
 * for each, and never waits for a receiver. Takes the reference to data, an object, which becomes
 * the payload's `event_data`; its "sandboxID", if any, is repeated as `sandbox_id`. With webhooks
 * NULL, nobody is told.
 */
void webhooks_send(struct webhooks *webhooks, const char *tenant, enum webhook_event event,
                   json_t *data);

/* The same for what has happened to a sandbox. */
void webhooks_send_about(struct webhooks *webhooks, enum webhook_event event,
                         const struct sandbox_record *sandbox);

/* What a client chooses. What is NULL stays as it is. */
struct webhook_settings {
    const char *name;
    const char *url;
    const char *secret;
    const json_t *events; /* an array of strings; an empty one for all */
    const json_t *enabled;
};

/* A new one's record: it has an id and a secret, and takes all events. */
void webhook_record_init(struct webhook_record *record, const char *tenant);

/* What is not valid is ERROR_INVALID, with the field's name. */
int webhook_record_change(struct webhook_record *record, const struct webhook_settings *settings,
                          struct error *err);

/* A new array of the names of the events that it takes. */
json_t *webhook_record_events(const struct webhook_record *record);

/* These three return once the change would survive power loss. */
int webhooks_add(struct webhooks *webhooks, const struct webhook_record *record, struct error *err);
int webhooks_replace(struct webhooks *webhooks, const struct webhook_record *record,
                     struct error *err);
int webhooks_remove(struct webhooks *webhooks, const char *id, struct error *err);

/* Queues a WEBHOOK_TEST for one. */
int webhooks_test(struct webhooks *webhooks, const char *id, struct error *err);

struct webhook_status {
    struct webhook_record record;
    struct webhook_backlog backlog;

    /* Since this server started. */
    int64_t delivered;
    int64_t dropped;
    int64_t attempted_at; /* 0 for never */
    char failure[256];    /* of that attempt; empty if there was none */
};

/* With tenant NULL, any tenant's. */
int webhooks_get(struct webhooks *webhooks, const char *tenant, const char *id,
                 struct webhook_status *out, struct error *err);

/* Appends a struct webhook_status for each, by tenant and then by age. */
void webhooks_list(struct webhooks *webhooks, const char *tenant, struct buffer *out);
