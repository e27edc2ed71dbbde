#include "service/warden.h"

#include "base/metrics.h"
#include "govern/approvals.h"
#include "govern/audit.h"
#include "govern/rulebook.h"
#include "govern/webhooks.h"
#include "service/internal.h"

static struct metric pending = { "ramet_approvals_pending", METRIC_GAUGE,
                                 "Approvals that wait for a decision." };
static struct metric outcomes = { "ramet_approvals_total",
                                  METRIC_COUNTER,
                                  "Approvals that were decided, or expired.",
                                  { "outcome" } };

void warden_observe(void *approvals, const struct sandbox_event *event)
{
    if (event->kind == HAPPENED_END || event->kind == HAPPENED_LEAVE)
        approvals_abandon(approvals, event->record->id);
}

/* Another thread may be doing the same, so it goes on until what it has set is still right. */
static void hold_deadline(struct service *service, const char *id)
{
    struct error err;
    AUTO_SANDBOX struct sandbox *sandbox = fleet_find(service->fleet, id);
    if (!sandbox) {
        approvals_abandon(service->approvals, id);
        return;
    }
    for (int64_t set = -1, due; (due = approvals_held_until(service->approvals, id)) != set;) {
        if (sandbox_hold_deadline(sandbox, set = due, &err) < 0 && err.kind != ERROR_NOT_FOUND)
            log_warn("hold the deadline of sandbox %s: %s", id, err.message);
    }
}

static void count_news(enum approval_news news, const struct approval_record *record)
{
    if (news == APPROVAL_DECIDED) {
        metric_add(&pending, NULL, -1);
        metric_add(&outcomes,
                   LABELS(*record->decided_by ? approval_state_name(record->state) : "expired"), 1);
    } else if (news == APPROVAL_REQUESTED || record->state == APPROVAL_PENDING) {
        metric_add(&pending, NULL, 1);
    }
}

static void hear_news(void *pointer, enum approval_news news, const struct approval_record *record)
{
    struct service *service = pointer;
    count_news(news, record);
    if (*record->sandbox_id && (record->action != ACTION_EGRESS || news == APPROVAL_FOUND))
        hold_deadline(service, record->sandbox_id);
    if (news == APPROVAL_FOUND)
        return;
    fleet_catalog_changed(service->fleet);
    webhooks_send(service->webhooks, record->tenant,
                  news == APPROVAL_REQUESTED ? WEBHOOK_APPROVAL_REQUESTED
                                             : WEBHOOK_APPROVAL_DECIDED,
                  approval_view(record));
}

/* A build's guest is in no fleet, and cannot wait: for it `ask` is `deny`. */
static void ask_about(struct service *service, const struct refusal *refusal,
                      struct approval_record *out)
{
    struct approval_request request = {
        .tenant = refusal->tenant,
        .sandbox_id = refusal->owner,
        .action = &(struct action){ ACTION_EGRESS, refusal->host },
        .rule = refusal->obstacle.judgement.rule,
    };
    struct error err;
    AUTO_SANDBOX struct sandbox *sandbox = fleet_find(service->fleet, refusal->owner);
    if (sandbox && approvals_request(service->approvals, &request, out, &err) < 0) {
        *out->id = '\0';
        log_debug("sandbox %s: %s", refusal->owner, err.message);
    }
}

static json_t *describe_refusal(const struct refusal *refusal)
{
    json_t *text = refusal->port ? json_sprintf("%s %s:%u", refusal->protocol, refusal->host,
                                                (unsigned)refusal->port)
                                 : json_sprintf("%s %s", refusal->protocol, refusal->host);
    return json_pack("{so ss ss so*}", "text", text, "protocol", refusal->protocol, "host",
                     refusal->host, "port", refusal->port ? json_integer(refusal->port) : NULL);
}

static void hear_refusal(void *pointer, const struct refusal *refusal)
{
    static const char *const causes[] = {
        [CAUSE_SANDBOX] = "sandbox",
        [CAUSE_WALL] = "policy",
        [CAUSE_NAMELESS] = "nameless",
        [CAUSE_PRIVATE] = "private",
    };
    struct service *service = pointer;
    struct judgement judgement = refusal->obstacle.judgement;
    AUTO_APPROVAL struct approval_record approval = { 0 };
    if (judgement.effect == EFFECT_ASK)
        ask_about(service, refusal, &approval);
    if (refusal->muted)
        return;

    AUTO_JSON json_t *input = describe_refusal(refusal);
    AUTO_JSON json_t *result =
        json_pack("{ss so* ss* so*}", "refusedBy", causes[refusal->obstacle.cause], "rule",
                  judgement.rule ? json_integer(judgement.rule) : NULL, "approvalID",
                  *approval.id ? approval.id : NULL, "unrecorded",
                  refusal->unreported ? json_integer(refusal->unreported) : NULL);
    struct audit_entry entry = { .tenant = refusal->tenant,
                                 .sandbox_id = refusal->owner,
                                 .action = "egress",
                                 .input = input,
                                 .outcome = "denied",
                                 .result = result };
    struct error err;
    if (audit_append(service->audit, &entry, &err) < 0)
        log_debug("record a refused connection: %s", err.message);
}

int warden_start(struct service *service, struct error *err)
{
    metric_add(&pending, NULL, 0);
    if (approvals_start(service->approvals, hear_news, service, err) < 0)
        return -1;
    network_observe(service->network, hear_refusal, service);
    return 0;
}

void warden_stop(struct service *service)
{
    network_observe(service->network, NULL, NULL);
    approvals_stop(service->approvals);
}

int warden_take_snapshot(struct service *service, struct sandbox *sandbox,
                         char out[APPROVAL_SNAPSHOT_SIZE], struct error *err)
{
    struct template_record wanted = { .tag = DEFAULT_TAG, .automatic = true };
    AUTO_TEMPLATE struct template_record record = { 0 };
    if (service_capture(service, sandbox, wanted, false, &record, err) < 0)
        return error_wrap(err, "take the snapshot that comes before an approved action");
    snprintf(out, APPROVAL_SNAPSHOT_SIZE, "%s:" DEFAULT_TAG, record.id);
    return 0;
}
