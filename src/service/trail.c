#include "service/trail.h"

#include "service/recorder_internal.h"

json_t *service_list_audit(struct service *service, const struct caller *caller,
                           const struct audit_query *query, uint64_t *next, struct error *err)
{
    struct principal who;
    struct audit_query scoped = *query;
    if (service_authorize(service, caller, MAY_VIEW, &who, err) < 0 ||
        principal_scope(&who, &scoped.tenant, err) < 0 || service_require_audit(service, err) < 0)
        return NULL;
    return audit_list(service->audit, &scoped, next, err);
}

json_t *service_verify_audit(struct service *service, const struct caller *caller,
                             const struct audit_doubt *doubt, struct error *err)
{
    if (service_authorize(service, caller, MAY_OPERATE, NULL, err) < 0 ||
        service_require_audit(service, err) < 0)
        return NULL;
    return audit_verify_own(service->audit, doubt, err);
}
