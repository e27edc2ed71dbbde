/* Reading and checking the audit trail. With it off, both are ERROR_CONFLICT. */
#pragma once

#include "govern/audit.h"
#include "service/service.h"

/* As audit_list(), within what the caller may see. */
json_t *service_list_audit(struct service *service, const struct caller *caller,
                           const struct audit_query *query, uint64_t *next, struct error *err);

/* As audit_verify(). The chain runs through every tenant's records, so it is the operator's. */
json_t *service_verify_audit(struct service *service, const struct caller *caller,
                             const struct audit_doubt *doubt, struct error *err);
