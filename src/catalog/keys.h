/* What the catalog keeps of API keys, and of the tokens that they have obtained. */
#pragma once

#include "catalog/catalog.h"

#define KEY_NAME_SIZE 129
#define KEY_DIGEST_SIZE 65

struct key_record {
    char id[ID_SIZE];
    char tenant[TENANT_SIZE];
    enum key_role role;
    char name[KEY_NAME_SIZE];     /* for people; may be empty */
    char digest[KEY_DIGEST_SIZE]; /* SHA-256 of the key, which itself is kept nowhere */
    int64_t created_at;
    int64_t expires_at; /* 0 for never */
    int64_t revoked_at; /* likewise */
};

typedef void catalog_key_fn(void *context, const struct key_record *record);

int catalog_put_key(struct catalog *catalog, const struct key_record *record, struct error *err);
int catalog_delete_key(struct catalog *catalog, const char *id, struct error *err);

/* Visits up to limit of one tenant's, or with NULL of all, in the order of their making. */
int catalog_each_key(struct catalog *catalog, const char *tenant, struct list_cursor after,
                     int64_t limit, catalog_key_fn *visit, void *context, struct error *err);

/* A record as a new object, and back. */
json_t *catalog_export_key(const struct key_record *record);
void catalog_import_key(const json_t *object, struct key_record *out);

/* A key has been given a token for a sandbox that another key started. See govern/tokens.h. */
struct loan_record {
    char sandbox_id[ID_SIZE];
    char key_id[ID_SIZE];
};

int catalog_put_loan(struct catalog *catalog, const struct loan_record *record, struct error *err);

/* Reads up to limit of those that follow one, by sandbox and then key, and gives their count. */
int catalog_read_loans(struct catalog *catalog, struct loan_record after, struct loan_record *out,
                       int limit, struct error *err);
