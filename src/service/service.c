#include "base/memory.h"
#include "service/internal.h"

struct service *service_new(const struct service *parts)
{
    struct service *service = xmalloc(sizeof(*service));
    *service = *parts;
    return service;
}

void service_free(struct service *service)
{
    free(service);
}

int service_authorize(struct service *service, const struct caller *caller,
                      enum permission permission, struct principal *who, struct error *err)
{
    who = who ?: &(struct principal){ 0 };
    if (!caller->api_key)
        return error_set(err, ERROR_UNAUTHENTICATED, "no API key: send one as X-API-Key");
    if (!text_equal_secret(caller->api_key, service->api_key))
        return error_set(err, ERROR_UNAUTHENTICATED, "invalid API key");
    *who = principal_operator;
    return principal_require(who, permission, err);
}

struct sandbox *service_find(struct service *service, const struct caller *caller,
                             enum permission permission, const char *id, struct principal *who,
                             struct error *err)
{
    who = who ?: &(struct principal){ 0 };
    if (service_authorize(service, caller, permission, who, err) < 0)
        return NULL;
    AUTO_SANDBOX struct sandbox *sandbox = fleet_find(service->fleet, id);
    if (sandbox && principal_sees(who, sandbox_tenant(sandbox)))
        return take_pointer(&sandbox);
    error_set(err, ERROR_NOT_FOUND, "sandbox \"%s\" was not found", id);
    return NULL;
}

struct sandbox *service_find_host(struct service *service, const struct visitor *visitor,
                                  struct principal *who, struct error *err)
{
    AUTO_SANDBOX struct sandbox *sandbox = fleet_find(service->fleet, visitor->sandbox_id);
    if (who)
        *who = principal_operator;
    if (!sandbox)
        error_set(err, ERROR_SANDBOX_GONE, "The sandbox was not found");
    else if (!text_equal_secret(visitor->token, sandbox_token(sandbox)))
        error_set(err, ERROR_UNAUTHENTICATED, "%s",
                  visitor->token ? "invalid access token"
                                 : "no access token: send one as X-Access-Token");
    else
        return take_pointer(&sandbox);
    return NULL;
}

bool service_sandbox_is_running(struct service *service, const char *sandbox_id)
{
    AUTO_SANDBOX struct sandbox *sandbox = fleet_find(service->fleet, sandbox_id);
    return sandbox && sandbox_is_running(sandbox);
}
