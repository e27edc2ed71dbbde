#include "service/remote_store.h"

#include "govern/audit.h"
#include "service/internal.h"

json_t *service_store_status(struct service *service, const struct caller *caller,
                             struct error *err)
{
    if (service_authorize(service, caller, MAY_OPERATE, NULL, err) < 0)
        return NULL;
    return fleet_store_status(service->fleet, err);
}

int service_recover(struct service *service, const struct caller *caller, const char *id,
                    struct error *err)
{
    struct principal who;
    AUTO_RECORD struct sandbox_record record = { 0 };
    if (service_authorize(service, caller, MAY_OPERATE, &who, err) < 0 ||
        audit_check_room(service->audit, err) < 0 || fleet_recover(service->fleet, id, err) < 0 ||
        fleet_recall(service->fleet, id, &record, err) < 0)
        return -1;
    /* Only now is its tenant known. */
    AUTO_JSON json_t *input = json_pack("{ss}", "text", "take over from the remote store");
    struct audit_entry entry = { record.tenant, &who, record.id,          "sandbox.recover",
                                 input,         "ok", .unrefusable = true };
    return audit_append(service->audit, &entry, err);
}
