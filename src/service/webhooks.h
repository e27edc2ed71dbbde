/* A tenant's webhooks are its admins' business. To others they do not exist. */
#pragma once

#include "govern/webhooks.h"
#include "sandbox/events.h"
#include "service/service.h"

/* An observer of the fleet, whose context is the webhooks. */
void service_announce(void *webhooks, const struct sandbox_event *event);

/* With tenant NULL, the caller's. */
int service_create_webhook(struct service *service, const struct caller *caller, const char *tenant,
                           const struct webhook_settings *settings, struct webhook_status *out,
                           struct error *err);

/* Fills out with a struct webhook_status for each. The tenant is as principal_scope() takes it. */
int service_list_webhooks(struct service *service, const struct caller *caller, const char *tenant,
                          struct buffer *out, struct error *err);

int service_get_webhook(struct service *service, const struct caller *caller, const char *id,
                        struct webhook_status *out, struct error *err);
int service_change_webhook(struct service *service, const struct caller *caller, const char *id,
                           const struct webhook_settings *settings, struct webhook_status *out,
                           struct error *err);
int service_delete_webhook(struct service *service, const struct caller *caller, const char *id,
                           struct error *err);
int service_test_webhook(struct service *service, const struct caller *caller, const char *id,
                         struct error *err);
