/*
 * The questions that a policy's `ask` puts to people. Every change is in the audit record before it
 * is made, and in the catalog when it returns. Safe from any thread.
 *
 *   pending -> approved -> claimed -> spent      Each may expire instead, and a pending one is then
 *           -> denied -> told to a client        denied.
 *
 * An approval of egress is never spent: it is a pass for its sandbox and host until it expires.
 */
#pragma once

#include "catalog/approvals.h"
#include "govern/action.h"
#include "govern/principal.h"

/* Of pending approvals. Those for egress, which the guest causes, are counted apart. */
#define APPROVALS_FOR_SANDBOX 16
#define APPROVALS_FOR_TENANT 1000

#define APPROVAL_DETAIL_LIMIT (64 * KiB)

struct approvals;

struct approvals_config {
    struct catalog *catalog;
    struct network *network;
    struct audit *audit;
    int64_t expire_after; /* how long it waits for a decision, and a decision for its request */
};

/* Gives the network the passes that still hold, so it comes before any link is adopted. */
struct approvals *approvals_open(const struct approvals_config *config, struct error *err);
void approvals_close(struct approvals *approvals);

enum approval_news {
    APPROVAL_FOUND, /* open, from an earlier server */
    APPROVAL_REQUESTED,
    APPROVAL_DECIDED,
};

/* Runs on the thread that made the change, afterwards, with no lock held. */
typedef void approval_news_fn(void *context, enum approval_news news,
                              const struct approval_record *record);

/* Between these two, approvals expire and tell() is called. */
int approvals_start(struct approvals *approvals, approval_news_fn *tell, void *context,
                    struct error *err);
void approvals_stop(struct approvals *approvals);

struct approval_request {
    const char *tenant;
    const struct principal *who; /* NULL if the guest asks */
    const char *sandbox_id;      /* empty for a create */
    const struct action *action;
    const json_t *input; /* what else an identical request has, or NULL */
    int rule;
    const json_t
        *variables; /* whose values the audit trail must not get, as for redact(); or NULL */
};

/* The member of a record's context that has what the audit trail gets in place of its texts. */
#define APPROVAL_REDACTED "redacted"

/*
 * Copies the open approval of an identical request, in whatever state, or else a new one. If too
 * many are pending, that is ERROR_EXHAUSTED.
 */
int approvals_request(struct approvals *approvals, const struct approval_request *request,
                      struct approval_record *out, struct error *err);

/* False if it is still pending at the deadline. */
bool approvals_await(struct approvals *approvals, const char *id, int64_t deadline);

struct decision {
    bool approve;
    const char *reason;
    const char *snapshot; /* that was taken for it already, or empty */
};

/* One that is not pending is ERROR_CONFLICT. */
int approvals_decide(struct approvals *approvals, const struct principal *who, const char *id,
                     const struct decision *decision, struct error *err);

/* Reserves an approved one for one request, which must spend it or give it back. */
bool approvals_claim(struct approvals *approvals, const char *id);
void approvals_give_back(struct approvals *approvals, const char *id);

/* Closes a claimed one, or a denied one whose client has been told. snapshot may be empty. */
int approvals_spend(struct approvals *approvals, const char *id, const char *snapshot,
                    struct error *err);

/* Has those of a sandbox that has ended expire soon. It waits for nothing but the lock. */
void approvals_abandon(struct approvals *approvals, const char *sandbox_id);

/* When the last of those that hold up a sandbox's clients expires, on the wall clock; or 0. */
int64_t approvals_held_until(struct approvals *approvals, const char *sandbox_id);

/* Of any tenant, and for a week after they were asked for. */
int approvals_get(struct approvals *approvals, const char *id, struct approval_record *out,
                  struct error *err);
int approvals_list(struct approvals *approvals, const struct approval_query *query,
                   catalog_approval_fn *visit, void *context, struct error *err);

/* The public names. That of APPROVAL_ANY is "all". */
const char *approval_state_name(enum approval_state state);

/* A new object, as the API and the webhooks show it. */
json_t *approval_view(const struct approval_record *record);
