#include "api/proxy.h"

#include "api/access.h"
#include "base/memory.h"
#include "http/relay.h"
#include "service/ports.h"

#define TRAFFIC_TOKEN "E2b-Traffic-Access-Token"
#define API_KEY "X-API-Key"
#define ACCESS_TOKEN "X-Access-Token"

static char *fill_mask(const char *mask, unsigned port)
{
    static const char slot[] = "${PORT}";
    AUTO_BUFFER struct buffer host = { 0 };
    for (const char *found; (found = strstr(mask, slot)); mask = found + strlen(slot))
        buffer_printf(&host, "%.*s%u", (int)(found - mask), mask, port);
    return xasprintf("%s%s", buffer_text(&host), mask);
}

bool proxy_mask_is_valid(const char *mask)
{
    AUTO_FREE char *host = fill_mask(mask, 1);
    return url_is_host(host);
}

/* A guest's own server may have keys of its own under that name. */
static bool holds_api_key(const struct api *api, const struct http_request *request)
{
    /* With no connection, which must stay tethered to the key of the traffic token. */
    struct caller caller = { http_header(request, API_KEY), -1 };
    struct error err;
    return caller.api_key && (service_authorize(api->service, &caller, MAY_VIEW, NULL, &err) == 0 ||
                              err.kind != ERROR_UNAUTHENTICATED);
}

static int relay(const struct api *api, struct http_request *request, struct port_visit *visit,
                 uint16_t port, struct error *err)
{
    const char *host = http_header(request, "Host") ?: "localhost";
    AUTO_FREE char *masked = fill_mask(visit->host_mask, port);
    struct http_header edits[9] = {
        { "Host", *masked ? masked : host },
        { "E2b-Sandbox-Id" },
        { "E2b-Sandbox-Port" },
        { TRAFFIC_TOKEN },
    };
    struct http_header *next = &edits[4];
    if (visit->holds_token)
        *next++ = (struct http_header){ ACCESS_TOKEN };
    if (holds_api_key(api, request))
        *next++ = (struct http_header){ API_KEY };
    if (*masked)
        *next++ = (struct http_header){ "X-Forwarded-Host", host };
    if (api->tls)
        *next = (struct http_header){ "X-Forwarded-Proto", "https" };
    http_spare(request);
    return http_relay(request, &visit->port.transport, edits, err);
}

/* SDKs look for these words. */
static void reply_port_closed(struct http_request *request, const struct destination *to)
{
    json_t *body = api_error_body(502, "The sandbox is running but port is not open");
    json_object_set_new(body, "sandboxId", json_text(to->sandbox_id));
    json_object_set_new(body, "port", json_integer(to->port));
    api_reply_json(request, 502, body);
}

void proxy_handle(struct api *api, struct http_request *request, const struct destination *to)
{
    access_route(PLANE_PORT, "/*");
    access_sandbox(to->sandbox_id);
    const struct visitor visitor = {
        .sandbox_id = to->sandbox_id,
        .token = http_header(request, ACCESS_TOKEN),
        .client_fd = http_descriptor(request),
    };
    __attribute__((cleanup(port_visit_end))) struct port_visit visit = { 0 };
    struct error err;
    /* Headers can ask for a guest's page at the console's origin. No browser may keep it as ours.
     */
    if (http_header(request, "E2b-Sandbox-Id"))
        http_add_header(request, "Vary", "E2b-Sandbox-Id");
    if (service_dial(api->service, &visitor, http_header(request, TRAFFIC_TOKEN), to->port, &visit,
                     &err) == 0 &&
        relay(api, request, &visit, to->port, &err) == 0)
        return;

    if (err.kind == ERROR_SANDBOX_GONE)
        api_reply_sandbox_gone(request, to->sandbox_id);
    else if (err.kind == ERROR_PORT_CLOSED)
        reply_port_closed(request, to);
    else if (err.kind == ERROR_DISCONNECTED) /* the guest's program or the client: nothing to log */
        api_reply_message(request, 502, err.message);
    else
        api_reply_error(request, &err);
}
