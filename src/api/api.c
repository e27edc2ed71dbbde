#include "api/api.h"

#include "api/destination.h"
#include "api/envd.h"
#include "api/idempotency.h"
#include "api/proxy.h"
#include "api/routes.h"
#include "api/upload.h"
#include "base/memory.h"
#include "http/tls.h"

static void handle_own(struct api *api, struct http_request *request)
{
    bool reads = text_equal(request->method, "GET") || text_equal(request->method, "HEAD");
    if (reads && text_equal(request->path, "/health"))
        api_reply_json(request, 200, json_pack("{ss}", "status", "ok"));
    else if (upload_claims(request))
        upload_handle(api, request);
    else
        routes_handle(api, request);
}

static void handle(void *context, struct http_request *request)
{
    struct api *api = context;
    struct destination destination;
    struct error err;
    int to_sandbox = destination_find(request, api->domain, &destination, &err);
    if (to_sandbox < 0)
        api_reply_error(request, &err);
    else if (!to_sandbox && envd_claims(request))
        envd_handle(api, request, NULL);
    else if (!to_sandbox)
        handle_own(api, request);
    else if (destination.port == ENVD_PORT)
        envd_handle(api, request, destination.sandbox_id);
    else
        proxy_handle(api, request, &destination);
}

static void api_free(struct api *api)
{
    idempotency_free(api->idempotency);
    tls_close(api->tls);
    free(api->domain);
    free(api);
}

static int listen_as_told(struct api *api, const struct api_options *options, struct error *err)
{
    if (!options->tls_cert != !options->tls_key)
        return error_set(err, ERROR_INVALID, "TLS needs both server.tls_cert and server.tls_key");
    if (options->tls_cert && !(api->tls = tls_open(options->tls_cert, options->tls_key, err)))
        return -1;
    const struct http_server_options server = {
        .listen = options->listen,
        .handle = handle,
        .refuse = api_reply_message,
        .context = api,
        .tls = api->tls,
    };
    api->server = http_server_start(&server, err);
    return api->server ? 0 : -1;
}

struct api *api_start(struct service *service, const struct api_options *options, struct error *err)
{
    struct api *api = xmalloc(sizeof(*api));
    *api = (struct api){
        .service = service,
        .domain = options->domain ? xstrdup(options->domain) : NULL,
        .idempotency = idempotency_new(IDEMPOTENCY_BUDGET),
    };
    if (listen_as_told(api, options, err) == 0)
        return api;
    api_free(api);
    return NULL;
}

const char *api_address(const struct api *api)
{
    return http_server_address(api->server);
}

int api_reload(struct api *api, struct error *err)
{
    return api->tls ? tls_reload(api->tls, err) : 0;
}

void api_stop(struct api *api)
{
    http_server_stop(api->server);
    api_free(api);
}
