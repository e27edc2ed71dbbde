#include "base/memory.h"
#include "service/internal.h"

struct service *service_new(struct fleet *fleet, struct templates *templates, struct images *images,
                            struct builds *builds, const char *api_key)
{
    struct service *service = xmalloc(sizeof(*service));
    *service = (struct service){ fleet, templates, images, builds, xstrdup(api_key) };
    return service;
}

void service_free(struct service *service)
{
    free(service->api_key);
    free(service);
}

int service_authenticate(struct service *service, const struct caller *caller, struct error *err)
{
    if (!caller->api_key)
        return error_set(err, ERROR_UNAUTHENTICATED, "no API key: send one as X-API-Key");
    if (!text_equal_secret(caller->api_key, service->api_key))
        return error_set(err, ERROR_UNAUTHENTICATED, "invalid API key");
    return 0;
}

struct sandbox *service_find(struct service *service, const struct caller *caller, const char *id,
                             struct error *err)
{
    if (service_authenticate(service, caller, err) < 0)
        return NULL;
    struct sandbox *sandbox = fleet_find(service->fleet, id);
    if (!sandbox)
        error_set(err, ERROR_NOT_FOUND, "sandbox \"%s\" was not found", id);
    return sandbox;
}

struct sandbox *service_find_host(struct service *service, const struct visitor *visitor,
                                  struct error *err)
{
    AUTO_SANDBOX struct sandbox *sandbox = fleet_find(service->fleet, visitor->sandbox_id);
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

int service_enter(struct service *service, const struct visitor *visitor, struct visit *out,
                  struct error *err)
{
    AUTO_SANDBOX struct sandbox *sandbox = service_find_host(service, visitor, err);
    return sandbox ? sandbox_visit(sandbox, out, err) : -1;
}

bool service_sandbox_is_running(struct service *service, const char *sandbox_id)
{
    AUTO_SANDBOX struct sandbox *sandbox = fleet_find(service->fleet, sandbox_id);
    return sandbox && sandbox_is_running(sandbox);
}
