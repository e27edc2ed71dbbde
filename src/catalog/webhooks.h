/* Webhooks, and the events that wait to be delivered to them. See govern/webhooks.h. */
#pragma once

#include "catalog/catalog.h"

#define WEBHOOK_NAME_LIMIT 128
#define WEBHOOK_URL_LIMIT 2048
#define WEBHOOK_SECRET_LIMIT 256

struct webhook_record {
    char id[ID_SIZE];
    char tenant[TENANT_SIZE];
    char name[WEBHOOK_NAME_LIMIT + 1];
    char url[WEBHOOK_URL_LIMIT + 1];
    char secret[WEBHOOK_SECRET_LIMIT + 1];
    char events[1024]; /* the types that it takes, apart by blanks; empty for all */
    bool enabled;
    int64_t created_at;
};

struct webhook_backlog {
    int64_t events;
    int64_t bytes; /* of their bodies */
};

struct delivery_record {
    int64_t sequence; /* the catalog chooses it */
    char webhook_id[ID_SIZE];
    char event_id[UUID_SIZE];
    int64_t created_at;
    int64_t due_at; /* 0 until it has failed */
    unsigned attempts;
    char *body;
};

int catalog_put_webhook(struct catalog *catalog, const struct webhook_record *record,
                        struct error *err);

/* A record as a new object, and back. */
json_t *catalog_export_webhook(const struct webhook_record *record);
void catalog_import_webhook(const json_t *object, struct webhook_record *out);

/* Its deliveries go with it. */
int catalog_delete_webhook(struct catalog *catalog, const char *id, struct error *err);

/* Appends every record to out, the oldest first. */
int catalog_list_webhooks(struct catalog *catalog, struct buffer *out, struct error *err);
int catalog_get_backlog(struct catalog *catalog, const char *webhook_id,
                        struct webhook_backlog *out, struct error *err);

int catalog_add_delivery(struct catalog *catalog, const struct delivery_record *record,
                         struct error *err);

/* Gives 1 and the one that is due first, whose body the caller frees; or 0. */
int catalog_next_delivery(struct catalog *catalog, const char *webhook_id,
                          struct delivery_record *out, struct error *err);

/* Writes its attempts, and when it is due. */
int catalog_defer_delivery(struct catalog *catalog, const struct delivery_record *record,
                           struct error *err);
int catalog_delete_delivery(struct catalog *catalog, const struct delivery_record *record,
                            struct error *err);
