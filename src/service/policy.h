/* The actions on policies and approvals. */
#pragma once

#include "govern/approvals.h"
#include "govern/rulebook.h"
#include "service/service.h"

/* Gives a new reference to the array of rules, which is empty if there is no policy. */
json_t *service_get_policy(struct service *service, const struct caller *caller, const char *tenant,
                           struct error *err);

/* A fault in any rule leaves the old policy as it is. */
int service_put_policy(struct service *service, const struct caller *caller, const char *tenant,
                       json_t *rules, struct error *err);

/* With no tenant in the query, those of all that the caller may see. */
int service_list_approvals(struct service *service, const struct caller *caller,
                           struct approval_query query, catalog_approval_fn *visit, void *context,
                           struct error *err);
int service_get_approval(struct service *service, const struct caller *caller, const char *id,
                         struct approval_record *out, struct error *err);

/* Gives the approval as it is afterwards. */
int service_decide(struct service *service, const struct caller *caller, const char *id,
                   bool approve, const char *reason, struct approval_record *out,
                   struct error *err);
