#include "service/policy.h"

#include "govern/policies.h"
#include "govern/webhooks.h"
#include "service/internal.h"
#include "service/warden.h"

json_t *service_get_policy(struct service *service, const struct caller *caller, const char *tenant,
                           struct error *err)
{
    struct principal who;
    if (service_authorize(service, caller, MAY_VIEW, &who, err) < 0 ||
        principal_reach(&who, tenant, err) < 0)
        return NULL;
    AUTO_RULEBOOK struct rulebook *book = policies_find(service->policies, tenant);
    return rulebook_rules(book);
}

int service_put_policy(struct service *service, const struct caller *caller, const char *tenant,
                       json_t *rules, struct error *err)
{
    struct principal who;
    if (service_authorize(service, caller, MAY_ADMINISTER, &who, err) < 0 ||
        principal_reach(&who, tenant, err) < 0)
        return -1;
    AUTO_RULEBOOK struct rulebook *book = rulebook_parse(rules, err);
    if (!book || policies_put(service->policies, &who, tenant, book, err) < 0)
        return -1;
    webhooks_send(service->webhooks, tenant, WEBHOOK_POLICY_UPDATED,
                  json_pack("{ss ss sO}", "tenant", tenant, "keyID", who.key_id, "rules", rules));
    return 0;
}

int service_list_approvals(struct service *service, const struct caller *caller,
                           struct approval_query query, catalog_approval_fn *visit, void *context,
                           struct error *err)
{
    struct principal who;
    if (service_authorize(service, caller, MAY_VIEW, &who, err) < 0 ||
        principal_scope(&who, &query.tenant, err) < 0)
        return -1;
    return approvals_list(service->approvals, &query, visit, context, err);
}

static int find(struct service *service, const struct principal *who, const char *id,
                struct approval_record *out, struct error *err)
{
    int result = approvals_get(service->approvals, id, out, err);
    if (result < 0 ? err->kind == ERROR_NOT_FOUND : !principal_sees(who, out->tenant))
        return error_set(err, ERROR_NOT_FOUND, "approval \"%.100s\" was not found", id);
    return result;
}

int service_get_approval(struct service *service, const struct caller *caller, const char *id,
                         struct approval_record *out, struct error *err)
{
    struct principal who;
    if (service_authorize(service, caller, MAY_VIEW, &who, err) < 0)
        return -1;
    return find(service, &who, id, out, err);
}

/* No request of a guest's passes the gate, so the snapshot is taken as its host is opened. */
static int prepare_pass(struct service *service, const struct approval_record *approval,
                        char snapshot[APPROVAL_SNAPSHOT_SIZE], struct error *err)
{
    if (approval->action != ACTION_EGRESS || approval->state != APPROVAL_PENDING)
        return 0;
    AUTO_SANDBOX struct sandbox *sandbox = fleet_find(service->fleet, approval->sandbox_id);
    return sandbox ? warden_take_snapshot(service, sandbox, snapshot, err) : 0;
}

int service_decide(struct service *service, const struct caller *caller, const char *id,
                   bool approve, const char *reason, struct approval_record *out, struct error *err)
{
    struct principal who;
    AUTO_APPROVAL struct approval_record before = { 0 };
    char snapshot[APPROVAL_SNAPSHOT_SIZE] = "";
    if (service_authorize(service, caller, MAY_APPROVE, &who, err) < 0 ||
        find(service, &who, id, &before, err) < 0 ||
        (approve && prepare_pass(service, &before, snapshot, err) < 0) ||
        approvals_decide(service->approvals, &who, id,
                         &(struct decision){ approve, reason, snapshot }, err) < 0)
        return -1;
    return approvals_get(service->approvals, id, out, err);
}
