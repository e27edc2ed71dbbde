#include "service/remote_store.h"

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
    if (service_authorize(service, caller, MAY_OPERATE, NULL, err) < 0)
        return -1;
    return fleet_recover(service->fleet, id, err);
}
