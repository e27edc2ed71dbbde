/* The routes about the remote store and the cache. */
#include "service/remote_store.h"
#include "api/control.h"

int control_store_status(struct call *call, struct error *err)
{
    json_t *status = service_store_status(call->service, &call->caller, err);
    return status ? call_reply(call, 200, status) : -1;
}

const struct field recover_fields[] = { { 0 } };

int control_recover(struct call *call, struct error *err)
{
    if (service_recover(call->service, &call->caller, call->parameters[0], err) < 0)
        return -1;
    return call_reply(call, 204, NULL);
}
