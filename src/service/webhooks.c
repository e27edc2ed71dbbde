#include "service/webhooks.h"

#include "base/memory.h"
#include "govern/audit.h"
#include "http/fetch.h"
#include "service/internal.h"

void service_announce(void *webhooks, const struct sandbox_event *event)
{
    static const struct {
        enum happening kind;
        enum webhook_event event;
    } announced[] = {
        { HAPPENED_CREATE, WEBHOOK_SANDBOX_CREATED },
        { HAPPENED_TIMEOUT, WEBHOOK_SANDBOX_UPDATED },
        { HAPPENED_PAUSE, WEBHOOK_SANDBOX_PAUSED },
        { HAPPENED_RESUME, WEBHOOK_SANDBOX_RESUMED },
        { HAPPENED_SNAPSHOT, WEBHOOK_SANDBOX_CHECKPOINTED },
        { HAPPENED_ROLLBACK, WEBHOOK_SANDBOX_ROLLED_BACK },
        { HAPPENED_END, WEBHOOK_SANDBOX_KILLED },
    };
    for (size_t i = 0; i < ARRAY_LEN(announced); i++) {
        if (announced[i].kind == event->kind)
            webhooks_send_about(webhooks, announced[i].event, event->record);
    }
}

/* Of the URL only the host is recorded: the rest often is a secret. */
static int record_change(struct service *service, const struct principal *who, const char *verb,
                         const struct webhook_record *record, struct error *err)
{
    AUTO_FREE char *action = xasprintf("webhook.%s", verb);
    AUTO_FREE char *host = fetch_host_of(record->url);
    AUTO_FREE char *text = xasprintf("%s the webhook %s to %s", verb, record->id, host);
    AUTO_JSON json_t *input = json_pack("{so ss so so sb}", "text", json_text(text), "webhookID",
                                        record->id, "host", json_text(host), "events",
                                        webhook_record_events(record), "enabled", record->enabled);
    struct audit_entry entry = { .tenant = record->tenant,
                                 .who = who,
                                 .action = action,
                                 .input = input,
                                 .unrefusable = text_equal(verb, "delete") };
    return audit_append(service->audit, &entry, err);
}

int service_create_webhook(struct service *service, const struct caller *caller, const char *tenant,
                           const struct webhook_settings *settings, struct webhook_status *out,
                           struct error *err)
{
    struct principal who;
    if (service_authorize(service, caller, MAY_ADMINISTER, &who, err) < 0 ||
        (tenant && principal_reach(&who, tenant, err) < 0))
        return -1;
    *out = (struct webhook_status){ 0 };
    webhook_record_init(&out->record, tenant ?: who.tenant);
    if (webhook_record_change(&out->record, settings, err) < 0 ||
        record_change(service, &who, "create", &out->record, err) < 0)
        return -1;
    return webhooks_add(service->webhooks, &out->record, err);
}

int service_list_webhooks(struct service *service, const struct caller *caller, const char *tenant,
                          struct buffer *out, struct error *err)
{
    struct principal who;
    if (service_authorize(service, caller, MAY_ADMINISTER, &who, err) < 0 ||
        principal_scope(&who, &tenant, err) < 0)
        return -1;
    webhooks_list(service->webhooks, tenant, out);
    return 0;
}

static int find_webhook(struct service *service, const struct caller *caller, const char *id,
                        struct principal *who, struct webhook_status *out, struct error *err)
{
    const char *tenant = NULL;
    if (service_authorize(service, caller, MAY_ADMINISTER, who, err) < 0 ||
        principal_scope(who, &tenant, err) < 0)
        return -1;
    return webhooks_get(service->webhooks, tenant, id, out, err);
}

int service_get_webhook(struct service *service, const struct caller *caller, const char *id,
                        struct webhook_status *out, struct error *err)
{
    struct principal who;
    return find_webhook(service, caller, id, &who, out, err);
}

int service_change_webhook(struct service *service, const struct caller *caller, const char *id,
                           const struct webhook_settings *settings, struct webhook_status *out,
                           struct error *err)
{
    struct principal who;
    if (find_webhook(service, caller, id, &who, out, err) < 0 ||
        webhook_record_change(&out->record, settings, err) < 0 ||
        record_change(service, &who, "change", &out->record, err) < 0)
        return -1;
    return webhooks_replace(service->webhooks, &out->record, err);
}

int service_delete_webhook(struct service *service, const struct caller *caller, const char *id,
                           struct error *err)
{
    struct principal who;
    struct webhook_status status;
    if (find_webhook(service, caller, id, &who, &status, err) < 0 ||
        record_change(service, &who, "delete", &status.record, err) < 0)
        return -1;
    return webhooks_remove(service->webhooks, id, err);
}

int service_test_webhook(struct service *service, const struct caller *caller, const char *id,
                         struct error *err)
{
    struct webhook_status status;
    if (service_get_webhook(service, caller, id, &status, err) < 0)
        return -1;
    return webhooks_test(service->webhooks, id, err);
}
