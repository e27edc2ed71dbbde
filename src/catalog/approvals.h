/* What the catalog keeps of policies, and of the approvals that they ask for. */
#pragma once

#include "catalog/catalog.h"

struct policy_record {
    char tenant[TENANT_SIZE];
    json_t *rules;
};

/* The callbacks must not use the catalog, and what they are given lasts for the call. */
typedef void catalog_policy_fn(void *context, const struct policy_record *record);

int catalog_put_policy(struct catalog *catalog, const struct policy_record *record,
                       struct error *err);
int catalog_each_policy(struct catalog *catalog, catalog_policy_fn *visit, void *context,
                        struct error *err);

/* The numbers are stored. */
enum approval_state {
    APPROVAL_PENDING = 0,
    APPROVAL_APPROVED = 1,
    APPROVAL_DENIED = 2,
    APPROVAL_ANY, /* in a query */
};

#define APPROVAL_DIGEST_SIZE 65
#define APPROVAL_SNAPSHOT_SIZE 32
#define APPROVAL_REASON_LIMIT 500

struct approval_record {
    char id[ID_SIZE];
    char tenant[TENANT_SIZE];
    char sandbox_id[ID_SIZE]; /* empty for a create */
    char key_id[ID_SIZE];     /* that asked; empty if the guest did */
    unsigned action;          /* an enum action_kind */
    char *detail;
    json_t *context; /* an object with more for the approver to know, or NULL; never changed */
    unsigned rule;
    char digest[APPROVAL_DIGEST_SIZE]; /* the same for identical requests */

    enum approval_state state;
    bool open; /* it is pending, or its decision has yet to answer a request */
    char reason[APPROVAL_REASON_LIMIT + 1];
    char decided_by[ID_SIZE];              /* a key; empty if Ramet denied it */
    char snapshot[APPROVAL_SNAPSHOT_SIZE]; /* taken before the action, or empty */
    int64_t created_at;
    int64_t expires_at;
    int64_t decided_at; /* both 0 until then */
    int64_t used_at;
};

void approval_record_copy(struct approval_record *to, const struct approval_record *from);
void approval_record_free(struct approval_record *record);

#define AUTO_APPROVAL __attribute__((cleanup(approval_record_free)))

/* Oldest first. */
struct approval_query {
    const char *tenant;     /* NULL for all */
    const char *sandbox_id; /* likewise */
    enum approval_state state;
    int64_t after_time; /* with the next, the last of the page before */
    const char *after_id;
    size_t limit;
};

typedef void catalog_approval_fn(void *context, const struct approval_record *record);

int catalog_put_approval(struct catalog *catalog, const struct approval_record *record,
                         struct error *err);
int catalog_get_approval(struct catalog *catalog, const char *id, struct approval_record *out,
                         struct error *err);
int catalog_each_approval(struct catalog *catalog, const struct approval_query *wanted,
                          catalog_approval_fn *visit, void *context, struct error *err);
int catalog_each_open_approval(struct catalog *catalog, catalog_approval_fn *visit, void *context,
                               struct error *err);

/* Forgets those that were asked for before a time, and are no longer open. */
int catalog_prune_approvals(struct catalog *catalog, int64_t before, struct error *err);
